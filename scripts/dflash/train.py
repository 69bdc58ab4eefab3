"""Trains a small DFlash draft on a target's own greedy replies, on the CPU. It needs torch and transformers.

    python scripts/dflash/train.py HuggingFaceTB/SmolLM2-135M-Instruct FOLDER

FOLDER gets the draft in z-lab's layout, and prompts.json with the prompts that it saw and some that it did not.
With --seconds the run stops after that long, and the same command goes on where it stopped.
"""

import argparse
import json
import math
import time
from pathlib import Path

import torch
from network import Draft
from prompts import fresh_prompts, training_prompts
from safetensors.torch import save_file
from torch.nn import functional
from transformers import AutoModelForCausalLM, AutoTokenizer

BLOCK, LOSS_DECAY = 8, 4
SEQUENCES_IN_A_STEP, ANCHORS = 4, 24


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", help="a Hugging Face folder or hub name")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--prompts", type=int, default=240, help="how many to train on")
    parser.add_argument("--reply-tokens", type=int, default=40)
    parser.add_argument("--steps", type=int, default=1500, help="0 writes an untrained draft")
    parser.add_argument("--learning-rate", type=float, default=2e-3)
    parser.add_argument("--seconds", type=float, default=math.inf)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    return parser.parse_args()


def draft_config(target, tokenizer):
    layers = target.num_hidden_layers
    unused = set(tokenizer.added_tokens_decoder) - set(tokenizer.all_special_ids)
    return {
        "architectures": ["DFlashDraftModel"],
        "model_type": "qwen3",
        "num_hidden_layers": 2,
        "num_target_layers": layers,
        "hidden_size": target.hidden_size,
        "intermediate_size": 1536,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "head_dim": 64,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000.0,
        "max_position_embeddings": target.max_position_embeddings,
        "block_size": BLOCK,
        "dflash_config": {"target_layer_ids": [1, layers // 2 - 1, layers - 3], "mask_token_id": max(unused)},
    }


@torch.no_grad()
def make_examples(target, tokenizer, prompts, reply_tokens, taps):
    """For each prompt: its tokens with the reply's, where the reply starts, and every position's features."""
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    inputs = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
    streams = {tap: [] for tap in taps}
    hooks = [
        target.model.layers[tap].register_forward_hook(lambda _layer, _inputs, out, tap=tap: streams[tap].append(out))
        for tap in taps
    ]
    sequences = target.generate(**inputs, max_new_tokens=reply_tokens, do_sample=False)
    for hook in hooks:
        hook.remove()
    features = torch.cat([torch.cat(streams[tap], 1) for tap in taps], -1).bfloat16()
    examples, width = [], inputs["input_ids"].shape[1]
    for tokens, rows, length in zip(sequences, features, inputs["attention_mask"].sum(1).tolist()):
        reply = tokens[width:].tolist() + [tokenizer.eos_token_id]
        first, end = width - length, width + reply.index(tokenizer.eos_token_id) + 1
        examples.append({"tokens": tokens[first:end].clone(), "start": length, "features": rows[first:end].clone()})
    return [example for example in examples if len(example["tokens"]) - example["start"] > 1]


def loss_of(draft, examples, embedding, head, mask_id, classes):
    """`classes` are the ids that the softmax runs over, ascending."""
    pad = torch.nn.utils.rnn.pad_sequence
    tokens = functional.pad(pad([example["tokens"] for example in examples], True, -1), (0, BLOCK), value=-1)
    spans = [range(example["start"], len(example["tokens"]) - 1) for example in examples]
    anchors = pad([span.start + torch.randperm(len(span))[:ANCHORS] for span in spans], True, 0)
    labels = tokens.gather(1, (anchors[..., None] + torch.arange(BLOCK)).flatten(1)).unflatten(1, (-1, BLOCK))
    inputs = torch.where(torch.arange(BLOCK) == 0, labels, mask_id)
    weights = torch.exp(-(torch.arange(BLOCK) - 1) / LOSS_DECAY) * (torch.arange(BLOCK) > 0)
    weights = weights * (labels >= 0) * (anchors[..., None] > 0)
    with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
        features = pad([example["features"] for example in examples], True).float()
        rows = draft(features, embedding[inputs], anchors)[weights > 0]
        logits = rows @ head[classes].T
    losses = functional.cross_entropy(logits.float(), torch.searchsorted(classes, labels[weights > 0]), reduction="none")
    return (losses * weights[weights > 0]).sum() / weights.sum(), rows.detach()


def train(draft, state, target, config, arguments, deadline):
    embedding, head = target.get_input_embeddings().weight.detach(), target.get_output_embeddings().weight.detach()
    optimiser = torch.optim.AdamW(draft.parameters(), betas=(0.9, 0.95), weight_decay=0, fused=True)
    if "optimiser" in state:
        optimiser.load_state_dict(state["optimiser"])
    examples, mask_id = state["examples"], config["dflash_config"]["mask_token_id"]
    # The whole head would cost more than the draft. The softmax takes the ids of the data, and those that a look at
    # the whole head has lately shown to compete with them.
    known = rivals = torch.cat([example["tokens"] for example in examples]).unique()
    while state["step"] < arguments.steps and time.monotonic() < deadline:
        step = state["step"] = state["step"] + 1
        torch.manual_seed(step)
        share = step / arguments.steps
        for group in optimiser.param_groups:
            group["lr"] = arguments.learning_rate * min(share / 0.04, (1 + math.cos(math.pi * share)) / 2)
        chosen = [examples[index] for index in torch.randperm(len(examples))[:SEQUENCES_IN_A_STEP]]
        loss, rows = loss_of(draft, chosen, embedding, head, mask_id, torch.cat([known, rivals]).unique())
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(draft.parameters(), 1)
        optimiser.step()
        if step % 10 == 0:
            rivals = (rows[::10] @ head.T).topk(20).indices.flatten()
        if step % 50 == 0:
            print(f"step {step} of {arguments.steps}: loss {loss.item():.2f}", flush=True)
    state["optimiser"] = optimiser.state_dict()


def main():
    arguments = parse_arguments()
    deadline = time.monotonic() + arguments.seconds
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(arguments.target, padding_side="left")
    target = AutoModelForCausalLM.from_pretrained(arguments.target, dtype=torch.float32 if arguments.steps else "auto")
    config = draft_config(target.config, tokenizer)
    draft, prompts = Draft(config), training_prompts()[: arguments.prompts if arguments.steps else 0]

    arguments.folder.mkdir(parents=True, exist_ok=True)
    saved = arguments.folder / "training.pt"
    state = torch.load(saved) if saved.exists() else {"examples": [], "prompts": 0, "step": 0}
    draft.load_state_dict(state.get("draft", draft.state_dict()))
    while state["prompts"] < len(prompts) and time.monotonic() < deadline:
        some = prompts[state["prompts"] : state["prompts"] + 80]
        taps = config["dflash_config"]["target_layer_ids"]
        state["examples"] += make_examples(target, tokenizer, some, arguments.reply_tokens, taps)
        state["prompts"] += len(some)
        print(f"{state['prompts']} of {len(prompts)} replies", flush=True)
    if prompts and state["prompts"] >= len(prompts):
        train(draft, state, target, config, arguments, deadline)
    torch.save({**state, "draft": draft.state_dict()}, saved.with_suffix(".new"))
    saved.with_suffix(".new").replace(saved)

    weights = {name: tensor.bfloat16() for name, tensor in draft.state_dict().items()}
    save_file(weights, arguments.folder / "model.safetensors")
    (arguments.folder / "config.json").write_text(json.dumps(config, indent=2))
    listed = {"replyTokens": arguments.reply_tokens, "training": prompts, "fresh": fresh_prompts()}
    (arguments.folder / "prompts.json").write_text(json.dumps(listed, indent=2))
    print("done" if state["step"] >= arguments.steps else "not done yet: run it again")


if __name__ == "__main__":
    main()
