"""Writes a draft with random weights for a GGUF model, to time what a useless drafter costs.

write_draft.py DESIGN MODEL FILE, with llama.cpp's gguf-py on PYTHONPATH. DESIGN is dflash2, dspark or assistant.
Like the published ones, the first two have a tenth as many layers as their target, and an assistant has four.
"""

import sys

import gguf
from gguf import GGMLQuantizationType as Type
from write_gguf import finish

RANK = 256


def dense_layer(width, queries, head_size, ffn):
    yield "attn_norm.weight", Type.F32, (width,)
    yield "attn_q.weight", Type.Q4_K, (queries, width)
    yield "attn_q_norm.weight", Type.F32, (head_size,)
    yield "attn_output.weight", Type.Q4_K, (width, queries)
    yield "ffn_norm.weight", Type.F32, (width,)
    yield "ffn_gate.weight", Type.Q4_K, (ffn, width)
    yield "ffn_up.weight", Type.Q4_K, (ffn, width)
    yield "ffn_down.weight", Type.Q4_K, (width, ffn)


def block_draft(design, target, vocabulary):
    width, ffn = target["embedding_length"], target["feed_forward_length"]
    layers = max(2, round(target["block_count"] / 10))
    keys = {
        "block_count": layers,
        "embedding_length": width,
        "feed_forward_length": ffn,
        "attention.head_count": width // 128,
        "attention.head_count_kv": width // 512,
        "attention.key_length": 128,
        "block_size": 8,
        "target_layers": [2 + layer * (target["block_count"] - 4) // (layers - 1) for layer in range(layers)],
    }
    layer = [*dense_layer(width, width, 128, ffn), ("attn_k_norm.weight", Type.F32, (128,))]
    layer += [(f"attn_{part}.weight", Type.Q4_K, (width // 4, width)) for part in "kv"]
    tensors = [("fc.weight", Type.Q4_K, (width, layers * width))]
    tensors += [(f"{name}.weight", Type.F32, (width,)) for name in ("enc.output_norm", "output_norm")]
    if design == "dflash2":
        keys |= {"conv_kernel_size": 2, "conv_group_size": 16, "selector_rank": RANK, "selector_top_k": 16}
        keys |= {"attention.sliding_window": 2048, "attention.sliding_window_pattern": [True] * layers}
        for half in ("attn", "ffn"):
            layer.append((f"{half}_conv_base", Type.F32, (2, 2, width)))
            layer.append((f"{half}_conv_proj.weight", Type.Q4_K, (width // 4, width)))
        tensors += [(f"selector_{name}.weight", Type.Q4_K, (vocabulary, RANK)) for name in ("predecessor", "successor")]
        tensors.append(("selector_hidden.weight", Type.Q4_K, (RANK, width)))
    else:
        tensors += [(f"markov_w{index}.weight", Type.Q4_K, (vocabulary, RANK)) for index in (1, 2)]
        tensors.append(("conf_proj.weight", Type.F32, (1, width + RANK)))
    return "dflash", keys, tensors + [(f"blk.{index}.{name}", *rest) for index in range(layers) for name, *rest in layer]


def assistant(target, vocabulary):
    width, ffn, backbone = 256, 2048, target["embedding_length"]
    slides = [True, True, True, False]
    kv_heads = target["attention.head_count_kv"]
    keys = {key: value for key, value in target.items() if key.startswith(("attention.", "rope."))} | {
        "block_count": len(slides),
        "embedding_length": width,
        "embedding_length_out": backbone,
        "feed_forward_length": ffn,
        "attention.head_count_kv": [kv_heads[0]] * 3 + kv_heads[-1:] if isinstance(kv_heads, list) else kv_heads,
        "attention.sliding_window_pattern": slides,
        "attention.shared_kv_layers": len(slides),
    }
    tensors = [
        ("token_embd.weight", Type.Q6_K, (vocabulary, width)),
        ("output_norm.weight", Type.F32, (width,)),
        ("nextn.pre_projection.weight", Type.Q4_K, (width, 2 * backbone)),
        ("nextn.post_projection.weight", Type.Q4_K, (backbone, width)),
    ]
    for index, is_local in enumerate(slides):
        head_size = target["attention.key_length_swa" if is_local else "attention.key_length"]
        layer = list(dense_layer(width, target["attention.head_count"] * head_size, head_size, ffn))
        layer += [(f"{name}.weight", Type.F32, (width,)) for name in ("post_attention_norm", "post_ffw_norm")]
        tensors += [(f"blk.{index}.{name}", *rest) for name, *rest in layer]
    return "gemma4-assistant", keys, tensors


def write(design, model, path):
    reader = gguf.GGUFReader(model)
    prefix = reader.fields["general.architecture"].contents() + "."
    target = {key.removeprefix(prefix): field.contents() for key, field in reader.fields.items() if key.startswith(prefix)}
    vocabulary = len(reader.fields["tokenizer.ggml.tokens"].data)
    architecture, keys, tensors = (
        assistant(target, vocabulary) if design == "assistant" else block_draft(design, target, vocabulary)
    )
    keys |= {key: target[key] for key in ("context_length", "attention.layer_norm_rms_epsilon")}
    writer = gguf.GGUFWriter(path, architecture)
    adders = {float: writer.add_float32, int: writer.add_uint32, list: writer.add_array}
    for key, value in keys.items():
        adders[type(value)](f"{architecture}.{key}", value)
    writer.add_mask_token_id(0)
    finish(writer, tensors)


if __name__ == "__main__":
    if len(sys.argv) != 4 or sys.argv[1] not in ("dflash2", "dspark", "assistant"):
        sys.exit(__doc__)
    write(*sys.argv[1:])
