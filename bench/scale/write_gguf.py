"""Writes a GGUF with a large model's real shapes and Q4_K_M types, and random weights.

write_gguf.py [--sparse] MODEL FILE [LAYERS], with llama.cpp's gguf-py on PYTHONPATH.
MODEL is muse-glimmer-30b, qwen3-coder-30b, qwen3.5-4b, qwen3.5-27b, qwen3.5-35b, gemma4-e4b, gemma4-26b or
gpt-oss-120b, which has MXFP4 and Q8_0. With --sparse the weights are zeros that take no room, for "rekindle fit".
MODEL may also be smollm3-ninth, which has a ninth of the layers and of the vocabulary of SmolLM3-3B.
"""

import itertools
import os
import string
import sys

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

# Tensors repeat this many blocks. It is prime, so that no two nearby rows or experts are the same.
POOL_BLOCKS = 65521
# Where a block's scale lies, the deviation of a weight when that is 1, and the factor of the offset that centres it.
SCALES = {Type.Q4_K: (0, 260, 7.5), Type.Q5_K: (0, 530, 15.5), Type.Q6_K: (208, 1370, None)}
SCALES |= {Type.Q5_0: (0, 9.2, None), Type.Q8_0: (0, 74, None)}
# What llama.cpp's quantiser takes for rows that are not whole blocks of a K-quant.
FALLBACKS = {Type.Q4_K: Type.Q5_0, Type.Q6_K: Type.Q8_0}
random = np.random.default_rng(1)


def finer_or_usual(layer, layers):
    eighth = layers // 8
    return Type.Q6_K if layer < eighth or layer >= 7 * layers // 8 or (layer - eighth) % 3 == 2 else Type.Q4_K


def attention(width, kv_heads, varied):
    yield "attn_norm", Type.F32, (width,)
    yield "attn_q", Type.Q4_K, (4096, width)
    yield "attn_k", Type.Q4_K, (128 * kv_heads, width)
    yield "attn_v", varied, (128 * kv_heads, width)
    yield "attn_q_norm", Type.F32, (128,)
    yield "attn_k_norm", Type.F32, (128,)
    yield "attn_output", Type.Q4_K, (width, 4096)
    yield "ffn_norm", Type.F32, (width,)


def muse_layer(_layer, varied):
    yield from attention(6656, 2, varied)
    yield "attn_gate", Type.Q4_K, (4096, 6656)
    yield "post_attention_norm", Type.F32, (6656,)
    yield "post_ffw_norm", Type.F32, (6656,)
    yield "ffn_gate", Type.Q4_K, (19968, 6656)
    yield "ffn_up", Type.Q4_K, (19968, 6656)
    yield "ffn_down", varied, (6656, 19968)


def qwen_layer(_layer, varied):
    yield from attention(2048, 4, varied)
    yield "ffn_gate_inp", Type.F32, (128, 2048)
    yield "ffn_gate_exps", Type.Q4_K, (128, 768, 2048)
    yield "ffn_up_exps", Type.Q4_K, (128, 768, 2048)
    yield "ffn_down_exps", varied, (128, 2048, 768)


def gpt_oss_layer(_layer, _varied):
    yield "attn_norm", Type.F32, (2880,)
    yield "post_attention_norm", Type.F32, (2880,)
    yield "attn_sinks", Type.F32, (64,)
    matrices = [("attn_q", Type.Q8_0, (4096, 2880)), ("attn_output", Type.Q8_0, (2880, 4096))]
    matrices += [(f"attn_{part}", Type.Q8_0, (512, 2880)) for part in "kv"]
    matrices += [(f"ffn_{part}_exps", Type.MXFP4, (128, 2880, 2880)) for part in ("gate", "up", "down")]
    for name, kind, shape in [*matrices, ("ffn_gate_inp", Type.F32, (128, 2880))]:
        yield name, kind, shape
        yield f"{name}.bias", Type.F32, shape[:-1]


def smollm3_layer(_layer, varied):
    yield "attn_norm", Type.F32, (2048,)
    yield "attn_q", Type.Q4_K, (2048, 2048)
    yield "attn_k", Type.Q4_K, (512, 2048)
    yield "attn_v", varied, (512, 2048)
    yield "attn_output", Type.Q4_K, (2048, 2048)
    yield "ffn_norm", Type.F32, (2048,)
    yield "ffn_gate", Type.Q4_K, (11008, 2048)
    yield "ffn_up", Type.Q4_K, (11008, 2048)
    yield "ffn_down", varied, (2048, 11008)


def hybrid(layers, width, ffn, heads, kv_heads, value_heads, experts=0, tied=False):
    values, channels = 128 * value_heads, 128 * (32 + value_heads)

    def tensors(layer, varied):
        yield "attn_norm", Type.F32, (width,)
        yield "post_attention_norm", Type.F32, (width,)
        if layer % 4 == 3:
            yield "attn_q", Type.Q4_K, (512 * heads, width)
            yield "attn_k", Type.Q4_K, (256 * kv_heads, width)
            yield "attn_v", varied, (256 * kv_heads, width)
            yield "attn_q_norm", Type.F32, (256,)
            yield "attn_k_norm", Type.F32, (256,)
            yield "attn_output", Type.Q4_K, (width, 256 * heads)
        else:
            yield "attn_qkv", varied, (channels, width)
            yield "attn_gate", Type.Q4_K, (values, width)
            yield "ssm_alpha", Type.Q4_K, (value_heads, width)
            yield "ssm_beta", Type.Q4_K, (value_heads, width)
            yield "ssm_conv1d", Type.F32, (channels, 4)
            yield "ssm_a", Type.F32, (value_heads,)
            yield "ssm_dt.bias", Type.F32, (value_heads,)
            yield "ssm_norm", Type.F32, (128,)
            yield "ssm_out", Type.Q4_K, (width, values)
        for suffix, count in {"_exps": (experts,), "_shexp": ()}.items() if experts else [("", ())]:
            yield f"ffn_gate{suffix}", Type.Q4_K, (*count, ffn, width)
            yield f"ffn_up{suffix}", Type.Q4_K, (*count, ffn, width)
            yield f"ffn_down{suffix}", varied, (*count, width, ffn)
        if experts:
            yield "ffn_gate_inp", Type.F32, (experts, width)
            yield "ffn_gate_inp_shexp", Type.F32, (width,)

    keys = {
        "block_count": layers,
        "embedding_length": width,
        "feed_forward_length": ffn,
        "context_length": 262144,
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": 256,
        "attention.value_length": 256,
        "rope.freq_base": 1e7,
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
        "ssm.conv_kernel": 4,
        "ssm.state_size": 128,
        "ssm.group_count": 16,
        "ssm.time_step_rank": value_heads,
        "ssm.inner_size": values,
    }
    if experts:
        widths = {"expert_feed_forward_length": ffn, "expert_shared_feed_forward_length": ffn}
        keys |= widths | {"expert_count": experts, "expert_used_count": 8}
    return {
        "architecture": "qwen35moe" if experts else "qwen35",
        "layer": tensors,
        "vocabulary": 248320,
        "head": None if tied else Type.Q6_K,
        "split": "qwen35",
        "keys": keys,
    }


def gemma(layers, width, ffn, heads, kv_heads, window, shared=0, input_width=0, expert_width=0):
    """Every sixth layer is global. With experts, its keys are also its values."""

    def tensors(layer, varied):
        size, kv = (512, 2) if layer % 6 == 5 else (256, kv_heads)
        norms = ["attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"]
        yield "attn_q", Type.Q4_K, (size * heads, width)
        yield "attn_q_norm", Type.F32, (size,)
        yield "attn_output", Type.Q4_K, (width, size * heads)
        if layer < layers - shared:
            yield "attn_k", Type.Q4_K, (size * kv, width)
            yield "attn_k_norm", Type.F32, (size,)
            if size == 256 or not expert_width:
                yield "attn_v", varied, (size * kv, width)
        yield "ffn_gate", Type.Q4_K, (ffn, width)
        yield "ffn_up", Type.Q4_K, (ffn, width)
        yield "ffn_down", FALLBACKS[varied] if ffn % 256 else varied, (width, ffn)
        yield "layer_output_scale", Type.F32, (1,)
        if input_width:
            norms.append("post_norm")
            yield "inp_gate", Type.Q4_K, (input_width, width)
            yield "proj", Type.Q4_K, (width, input_width)
        if expert_width:
            norms += ["pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2", "ffn_gate_inp.scale"]
            yield "ffn_gate_inp", Type.F32, (128, width)
            yield "ffn_gate_up_exps", Type.Q4_K, (128, 2 * expert_width, width)
            yield "ffn_down_exps", FALLBACKS[varied], (128, width, expert_width)
            yield "ffn_down_exps.scale", Type.F32, (128,)
        yield from ((name, Type.F32, (width,)) for name in norms)

    def outside(count):
        yield "rope_freqs", Type.F32, (256,)
        if input_width:
            yield "per_layer_token_embd", Type.Q6_K, (262144, count * input_width)
            yield "per_layer_model_proj", Type.BF16, (count * input_width, width)
            yield "per_layer_proj_norm", Type.F32, (input_width,)

    keys = {
        "block_count": layers,
        "embedding_length": width,
        "feed_forward_length": ffn,
        "context_length": 131072,
        "attention.head_count": heads,
        "attention.sliding_window": window,
        "attention.shared_kv_layers": shared,
        "embedding_length_per_layer_input": input_width,
        "rope.freq_base": 1e6,
        "rope.freq_base_swa": 1e4,
        "final_logit_softcapping": 30.0,
    }
    for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        keys |= {key: 512, f"{key}_swa": 256}
    if expert_width:
        keys |= {"expert_count": 128, "expert_used_count": 8, "expert_feed_forward_length": expert_width}
    layer_keys = {
        "attention.sliding_window_pattern": lambda layer: layer % 6 != 5,
        "attention.head_count_kv": lambda layer: 2 if layer % 6 == 5 else kv_heads,
    }
    parts = {"layer": tensors, "outside": outside, "keys": keys, "layer keys": layer_keys}
    return parts | {"architecture": "gemma4", "vocabulary": 262144, "head": None, "split": "qwen2"}


MODELS = {
    "gemma4-e4b": gemma(42, 2560, 10240, 8, 2, 512, shared=18, input_width=256),
    "gemma4-26b": gemma(30, 2816, 2112, 16, 8, 1024, expert_width=704),
    "qwen3.5-4b": hybrid(32, 2560, 9216, 16, 4, 32, tied=True),
    "qwen3.5-27b": hybrid(64, 5120, 17408, 24, 4, 48),
    "qwen3.5-35b": hybrid(40, 2048, 512, 16, 2, 32, experts=256),
    "muse-glimmer-30b": {
        "architecture": "muse-glimmer",
        "layer": muse_layer,
        "vocabulary": 202048,
        "head": Type.Q5_K,
        "split": "llama4",
        "keys": {
            "block_count": 52,
            "embedding_length": 6656,
            "feed_forward_length": 19968,
            "context_length": 131072,
            "attention.head_count_kv": 2,
            "attention.sliding_window": 2048,
            "attention.sliding_window_pattern": 4,
            "rope.freq_base": 5e5,
            "logit_scale": 26**-0.5,
            "final_logit_softcapping": 20.0,
        },
    },
    "gpt-oss-120b": {
        "architecture": "gpt-oss",
        "layer": gpt_oss_layer,
        "vocabulary": 201088,
        "embedding": Type.Q8_0,
        "head": Type.Q8_0,
        "split": "gpt-4o",
        "keys": {
            "block_count": 36,
            "embedding_length": 2880,
            "feed_forward_length": 2880,
            "context_length": 131072,
            "attention.head_count": 64,
            "attention.head_count_kv": 8,
            "attention.key_length": 64,
            "attention.value_length": 64,
            "attention.sliding_window": 128,
            "expert_count": 128,
            "expert_used_count": 4,
            "expert_feed_forward_length": 2880,
            "rope.freq_base": 1.5e5,
        },
    },
    "smollm3-ninth": {
        "architecture": "smollm3",
        "layer": smollm3_layer,
        "vocabulary": 14240,
        "head": None,
        "split": "llama-bpe",
        "keys": {
            "block_count": 4,
            "embedding_length": 2048,
            "feed_forward_length": 11008,
            "context_length": 65536,
            "attention.head_count": 16,
            "attention.head_count_kv": 4,
            "rope.freq_base": 5e6,
        },
    },
    "qwen3-coder-30b": {
        "architecture": "qwen3moe",
        "layer": qwen_layer,
        "vocabulary": 151936,
        "head": Type.Q6_K,
        "split": "qwen2",
        "keys": {
            "block_count": 48,
            "embedding_length": 2048,
            "feed_forward_length": 6144,
            "context_length": 262144,
            "attention.head_count_kv": 4,
            "expert_count": 128,
            "expert_used_count": 8,
            "expert_feed_forward_length": 768,
            "rope.freq_base": 1e7,
        },
    },
}
SHARED_KEYS = {
    "attention.head_count": 32,
    "attention.key_length": 128,
    "attention.value_length": 128,
    "attention.layer_norm_rms_epsilon": 1e-5,
}


def add_tokenizer(writer, size, split):
    """Words of letters, with about two merges each, as a real vocabulary has."""
    spare = itertools.count(256)
    singles = [chr(byte if 32 < byte < 127 or (byte > 160 and byte != 173) else next(spare)) for byte in range(256)]
    spelled = ("".join(word) for n in (2, 3, 4) for word in itertools.product(string.ascii_lowercase, repeat=n))
    words = list(itertools.islice(spelled, size - 257))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(split)
    writer.add_token_list([*singles, *words, "<|endoftext|>"])
    writer.add_token_types([gguf.TokenType.NORMAL] * (size - 1) + [gguf.TokenType.CONTROL])
    writer.add_token_merges([f"{word[:cut]} {word[cut:]}" for word in words for cut in sorted({1, len(word) - 1})])
    writer.add_eos_token_id(size - 1)
    writer.add_add_bos_token(False)


def byte_count(kind, shape):
    values, size = gguf.GGML_QUANT_SIZES[kind]
    return int(np.prod(shape)) // values * size


def draw(name, kind, shape):
    # The embedding outweighs what the layers add, so that different tokens go to different experts.
    deviation = 1 if name.startswith("token_embd") else 0.5 / shape[-1] ** 0.5
    if name.endswith("ssm_a"):
        return np.full(shape, -0.05, np.float32)
    if kind == Type.F32:
        return (np.ones(shape) if len(shape) == 1 else random.normal(0, deviation, shape)).astype(np.float32)
    if kind == Type.BF16:
        return gguf.quantize(random.normal(0, deviation, shape).astype(np.float32), kind).ravel()
    pool = random.integers(0, 256, (POOL_BLOCKS, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    if kind == Type.MXFP4:
        # The first byte is an exponent, and the codes have a deviation of 2.9.
        pool[:, 0] = round(127 + np.log2(deviation / 2.9))
        return np.resize(pool, byte_count(kind, shape))
    at, spread, offset = SCALES[kind]
    scales = np.array([1] if offset is None else [1, offset]) * deviation / spread
    pool[:, at : at + 2 * len(scales)] = scales.astype(np.float16).view(np.uint8)
    return np.resize(pool, byte_count(kind, shape))


def finish(writer, tensors, sparse=False):
    for name, kind, shape in tensors:
        writer.add_tensor_info(name, shape, np.float32, byte_count(kind, shape), kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for tensor in [] if sparse else tensors:
        writer.write_tensor_data(draw(*tensor))
    writer.close()
    if not sparse:
        return
    with open(writer.path, "r+b") as file:
        end = writer.ggml_pad(os.path.getsize(writer.path), writer.data_alignment)
        for name, kind, shape in tensors:
            # The rope's divisors are read with the header, and must not be zeros.
            if name == "rope_freqs.weight":
                os.pwrite(file.fileno(), draw(name, kind, shape).tobytes(), end)
            end += writer.ggml_pad(byte_count(kind, shape), writer.data_alignment)
        file.truncate(end)


def write(model, path, layers, sparse=False):
    architecture = model["architecture"]
    keys = SHARED_KEYS | model["keys"] | ({"block_count": layers} if layers else {})
    keys |= {key: [*map(value, range(keys["block_count"]))] for key, value in model.get("layer keys", {}).items()}
    table = (model["vocabulary"], keys["embedding_length"])
    embedding = model.get("embedding", Type.Q4_K if model["head"] else Type.Q6_K)
    tensors = [("token_embd", embedding, table), ("output_norm", Type.F32, table[1:])]
    if model["head"]:
        tensors.append(("output", model["head"], table))
    if "outside" in model:
        tensors += model["outside"](keys["block_count"])
    for layer in range(keys["block_count"]):
        parts = model["layer"](layer, finer_or_usual(layer, keys["block_count"]))
        tensors += [(f"blk.{layer}.{name}", kind, shape) for name, kind, shape in parts]

    writer = gguf.GGUFWriter(path, architecture)
    for key, value in keys.items():
        {float: writer.add_float32, int: writer.add_uint32, list: writer.add_array}[type(value)](f"{architecture}.{key}", value)
    add_tokenizer(writer, model["vocabulary"], model["split"])
    finish(writer, [(name + ("" if name.endswith(("ssm_a", ".bias", ".scale")) else ".weight"), *rest) for name, *rest in tensors], sparse)


if __name__ == "__main__":
    arguments = [word for word in sys.argv[1:] if word != "--sparse"]
    if len(arguments) not in (2, 3) or arguments[0] not in MODELS:
        sys.exit(__doc__)
    write(MODELS[arguments[0]], arguments[1], int(arguments[2]) if len(arguments) == 3 else None, "--sparse" in sys.argv)
