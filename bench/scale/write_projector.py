"""Writes a projector with Muse Glimmer 30B's real shapes and Q4_K_M types, and random weights.

write_projector.py FOLDER, with llama.cpp's gguf-py on PYTHONPATH. Beside it goes a text model of the real width that is
otherwise as small as can be, so that reading an image costs little but the tower's work.
"""

import pathlib
import sys

import gguf
from write_gguf import Type, add_tokenizer, finer_or_usual, finish

LAYERS, WIDTH, FFN, TEXT_WIDTH, VOCABULARY = 50, 1536, 8960, 6656, 512


def projector_tensors():
    def with_bias(name, kind, shape):
        return [(f"{name}.weight", kind, shape), (f"{name}.bias", Type.F32, shape[:1])]

    yield "v.patch_embd.weight", Type.F32, (WIDTH, 3, 14, 14)
    yield "v.position_embd.weight", Type.F32, (1024, WIDTH)
    for name in ["v.pre_ln", "v.post_ln", *(f"v.blk.{layer}.ln{n}" for layer in range(LAYERS) for n in (1, 2))]:
        yield from with_bias(name, Type.F32, (WIDTH,))
    for layer in range(LAYERS):
        varied = finer_or_usual(layer, LAYERS)
        for name in ("attn_q", "attn_k", "attn_v", "attn_out"):
            yield from with_bias(f"v.blk.{layer}.{name}", varied if name == "attn_v" else Type.Q4_K, (WIDTH, WIDTH))
        yield from with_bias(f"v.blk.{layer}.ffn_up", Type.Q4_K, (FFN, WIDTH))
        yield from with_bias(f"v.blk.{layer}.ffn_down", varied, (WIDTH, FFN))
    for index, shape in enumerate([(4096, 4 * WIDTH), (4096, 4096), (TEXT_WIDTH, 4096)]):
        yield f"mm.{index}.weight", Type.Q4_K, shape


def text_tensors():
    yield "token_embd.weight", Type.Q4_K, (VOCABULARY, TEXT_WIDTH)
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        yield f"{name}.weight", Type.F32, (TEXT_WIDTH,)
    for name in ("attn_q", "attn_k", "attn_v", "ffn_gate", "ffn_up"):
        yield f"blk.0.{name}.weight", Type.Q4_K, (256, TEXT_WIDTH)
    for name in ("attn_output", "ffn_down"):
        yield f"blk.0.{name}.weight", Type.Q4_K, (TEXT_WIDTH, 256)


if len(sys.argv) != 2:
    sys.exit(__doc__)
folder = pathlib.Path(sys.argv[1])
folder.mkdir(exist_ok=True)

projector = gguf.GGUFWriter(folder / "mmproj-Q4_K_M.gguf", "clip")
projector.add_string("clip.projector_type", "muse-glimmer")
projector.add_vision_block_count(LAYERS)
projector.add_vision_embedding_length(WIDTH)
projector.add_vision_feed_forward_length(FFN)
projector.add_vision_head_count(16)
projector.add_vision_patch_size(14)
projector.add_vision_attention_layernorm_eps(1e-5)
finish(projector, list(projector_tensors()))

text = gguf.GGUFWriter(folder / "stand-in-Q4_K_M.gguf", "llama")
text.add_block_count(1)
text.add_embedding_length(TEXT_WIDTH)
text.add_feed_forward_length(256)
text.add_context_length(8192)
text.add_head_count(2)
text.add_key_length(128)
text.add_layer_norm_rms_eps(1e-5)
add_tokenizer(text, VOCABULARY - 3, "llama4")
text.kv_data[0]["tokenizer.ggml.tokens"].value += ["<|patch|>", "<|image_start|>", "<|image_end|>"]
text.kv_data[0]["tokenizer.ggml.token_type"].value += [gguf.TokenType.CONTROL] * 3
finish(text, list(text_tensors()))
