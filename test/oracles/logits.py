"""Expected logits, from transformers in float32.

Reads a JSON list of jobs on standard input and writes a JSON object with an entry for each.
test/numerics/oracle.full.test.ts runs it, and keeps the result in test/fixtures/numerics/.

A job has a `name`, a model `folder`, `tokens`, the vocabulary's `tokenCount`, the prompt `lengths` after which to
report logits and the `stride` of the ids to report. With `gguf`, that file gives the weights, as gguf-py dequantises
them. With `quantize`, the matrices first pass through gguf-py's quantiser.
"""

import json
import sys

import gguf
import torch
from transformers import AutoModelForCausalLM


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


def run(job):
    model, loading = AutoModelForCausalLM.from_pretrained(
        job["folder"], dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(loading.values()), loading
    if "gguf" in job:
        load_gguf_weights(model, job["gguf"])
    if "quantize" in job:
        quantize_weights(model, job["quantize"])
    tokens = torch.tensor(job["tokens"])
    logits = model(tokens[None]).logits[0, :, : job["tokenCount"]]
    return {
        "logits": [rounded(logits[length - 1, :: job["stride"]]) for length in job["lengths"]],
        "logprobs": rounded(logits[:-1].log_softmax(-1).gather(1, tokens[1:, None])[:, 0]),
    }


torch.set_num_threads(1)
with torch.no_grad():
    json.dump({job["name"]: run(job) for job in json.load(sys.stdin)}, sys.stdout)
