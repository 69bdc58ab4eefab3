"""Replays a model's routing over a conversation through the expert cache's rule, which needs no GPU.

python hit_rate.py MODEL MESSAGES.json

MODEL is a checkpoint with experts that transformers runs, and the file holds a list of chat messages. The assistant's
tokens count as decoded, one to a step. The others are prompts, which leave the cache alone.
"""

import json
import sys
from collections import OrderedDict
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def tokenize(tokenizer, messages: list[dict]) -> tuple[list[int], list[int]]:
    """Returns the conversation's tokens, and the positions of the assistant's."""

    def tokens_of(count: int, opens_reply: bool = False) -> list[int]:
        return tokenizer.apply_chat_template(messages[:count], add_generation_prompt=opens_reply, return_dict=False)

    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    decoded = [at for index in replies for at in range(len(tokens_of(index, True)), len(tokens_of(index + 1)))]
    return tokens_of(len(messages)), decoded


def record_scores(model, tokens: list[int]) -> list[torch.Tensor]:
    """Returns each layer's router scores, as rows by experts."""
    scores = []

    def keep(router, inputs, _output) -> None:
        weight = next(router.parameters())
        scores.append(inputs[0].reshape(len(tokens), -1).float() @ weight.float().T)

    for name, module in model.named_modules():
        if name.endswith((".router", ".mlp.gate")):
            module.register_forward_hook(keep)
    with torch.inference_mode():
        model.base_model(torch.tensor([tokens]), use_cache=False)
    if not scores:
        sys.exit("the model has no routers")
    return scores


def count_hits(steps: list[list[int]], frames: int) -> int:
    cache = OrderedDict.fromkeys(range(frames))
    hits = 0
    for experts in steps:
        found = [expert for expert in experts if expert in cache]
        missed = [expert for expert in experts if expert not in cache]
        for expert in found:
            cache.move_to_end(expert)
        for expert in missed[: frames - len(found)]:
            cache.popitem(last=False)
            cache[expert] = None
        hits += len(found)
    return hits


def main(name: str, path: str) -> None:
    tokens, decoded = tokenize(AutoTokenizer.from_pretrained(name), json.loads(Path(path).read_bytes()))
    model = AutoModelForCausalLM.from_pretrained(name)
    scores = record_scores(model, tokens)
    experts, used = scores[0].shape[1], model.config.num_experts_per_tok
    layers = [layer[decoded].topk(used).indices.sort().values.tolist() for layer in scores]
    print(f"{len(decoded)} decoded tokens of {len(tokens)}, in {len(layers)} layers that use {used} of {experts}")
    for frames in range(experts // 8, experts, experts // 8):
        hits = sum(count_hits(steps, frames) for steps in layers)
        print(f"{frames} cached: {hits / (len(layers) * len(decoded) * used):.0%} hits")


if __name__ == "__main__":
    main(*sys.argv[1:])
