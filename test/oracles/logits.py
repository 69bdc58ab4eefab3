"""Expected logits, from transformers in float32.

Reads a JSON list of jobs on standard input and writes a JSON object with an entry for each.
test/numerics/oracle.full.test.ts runs it, and keeps the result in test/fixtures/numerics/.

A job has a `name`, a model `folder`, `tokens`, the vocabulary's `tokenCount`, the prompt `lengths` after which to
report logits and the `stride` of the ids to report. With `gguf`, that file gives the weights, as gguf-py dequantises
them. With `quantize`, the matrices first pass through gguf-py's quantiser. With `hasTower`, the folder holds its
vision tower.
"""

import json
import sys

import gguf
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

# Between the scores of the last expert that a token uses and the first that it does not.
LEAST_GAP = 0.004
TOWER_NAMES = ("model.vision_", "model.visual.", "model.multi_modal_projector.")


def load_gguf_weights(model, path):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, model.config.num_hidden_layers)
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    for name, parameter in model.named_parameters():
        tensor = tensors.pop(names.get_name(name, try_suffixes=(".weight", ".bias")))
        parameter.copy_(torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type)))
    assert not tensors, list(tensors)


def quantize_weights(model, layer_type):
    for name, parameter in model.named_parameters():
        if parameter.dim() == 2:
            kind = gguf.GGMLQuantizationType[layer_type.upper() if ".layers." in name else "Q8_0"]
            parameter.copy_(torch.tensor(gguf.dequantize(gguf.quantize(parameter.detach().numpy(), kind), kind)))


def rounded(values):
    return [round(value, 4) for value in values.tolist()]


def unpacked(tensors):
    for name in [name.removesuffix("_blocks") for name in tensors if name.endswith("_blocks")]:
        blocks, scales = tensors.pop(f"{name}_blocks"), tensors.pop(f"{name}_scales")
        tensors[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    return tensors


def load(folder, has_tower=False):
    settings = {"dtype": torch.float32, "attn_implementation": "eager"}
    config = AutoConfig.from_pretrained(folder)
    if hasattr(config, "quantization_config"):
        del config.quantization_config
        model = AutoModelForCausalLM.from_config(config, **settings).eval()
        model.load_state_dict(unpacked(load_file(f"{folder}/model.safetensors")))
        return model
    kind = AutoModelForCausalLM
    if hasattr(config, "vision_config") and has_tower:
        kind = AutoModelForImageTextToText
    elif hasattr(config, "vision_config"):
        # The folder has no tower, and the default one is huge.
        config.vision_config.update({"num_hidden_layers": 0, "layer_types": [], "hidden_size": 64, "depth": 0})
        config.update({"out_hidden_size": 8, "projector_hidden_size": 8})
        kind = AutoModelForImageTextToText
    model, loading = kind.from_pretrained(folder, config=config, output_loading_info=True, **settings)
    loading["missing_keys"] = [key for key in loading["missing_keys"] if not key.startswith(TOWER_NAMES)]
    assert not any(loading.values()), loading
    return model


def least_gap(model, tokens):
    used = model.config.num_experts_per_tok
    scores = torch.cat(model(tokens[None], output_router_logits=True).router_logits).sort(descending=True).values
    return (scores[:, used - 1] - scores[:, used]).min().item()


def run(job):
    model = load(job["folder"], job.get("hasTower", False))
    if "gguf" in job:
        load_gguf_weights(model, job["gguf"])
    if "quantize" in job:
        quantize_weights(model, job["quantize"])
    tokens = torch.tensor(job["tokens"])
    if getattr(model.config, "num_experts_per_tok", 0):
        assert least_gap(model, tokens) > LEAST_GAP, f"{job['name']}: two experts nearly tie, so take another seed"
    logits = model(tokens[None]).logits[0, :, : job["tokenCount"]]
    return {
        "logits": [rounded(logits[length - 1, :: job["stride"]]) for length in job["lengths"]],
        "logprobs": rounded(logits[:-1].log_softmax(-1).gather(1, tokens[1:, None])[:, 0]),
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    with torch.no_grad():
        json.dump({job["name"]: run(job) for job in json.load(sys.stdin)}, sys.stdout)
