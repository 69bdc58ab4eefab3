"""Expected drafts of DFlash2 and DSpark, from their publishers' code in float32: block_drafts.py FOLDER.

The folder holds z-lab's `dflash` package and DeepSeek's `deepspec`. The script reads a JSON list of jobs on standard
input and writes a JSON object with an entry for each. test/speculation/oracle.full.test.ts runs it, and keeps the
result in test/fixtures/numerics/block-drafts.json.

A job has a `name`, a `target` and a `draft` folder, a `prompt`, the `lengths` of the greedy reply after which to draft,
the vocabulary's `tokenCount` and the `stride` of the ids to report. A row of the result is a draft token, its
confidence and then its logits.
"""

import json
import sys
from pathlib import Path

import torch
from logits import load as load_target
from logits import rounded
from safetensors.torch import load_file
from transformers import Qwen3Config

sys.path.insert(0, sys.argv[1])

from deepspec.modeling.dspark.qwen3 import Qwen3DSparkModel  # noqa: E402
from dflash.model import DFlash2DraftModel  # noqa: E402


def features_of(target, text, taps):
    streams = []
    hooks = [layer.register_forward_hook(lambda _0, _1, out: streams.append(out)) for layer in target.model.layers]
    target(torch.tensor([text[:-1]]))
    for hook in hooks:
        hook.remove()
    return torch.cat([streams[tap] for tap in taps], -1)


def block_inputs(target, draft, text):
    block = torch.tensor([text[-1:] + [draft.mask_token_id] * (draft.block_size - 1)])
    positions = torch.arange(len(text) - 1 + draft.block_size)[None]
    return target.model.embed_tokens(block), positions, features_of(target, text, draft.target_layer_ids)


def dflash2(job, target, text):
    draft, loading = DFlash2DraftModel.from_pretrained(job["draft"], dtype=torch.float32, output_loading_info=True)
    assert not any(loading.values()), loading
    rows, positions, features = block_inputs(target, draft, text)
    rows = rows * draft.config.dflash_config["input_embedding_scale"]
    hidden = draft(position_ids=positions, noise_embedding=rows, target_hidden=features)[:, 1:]
    logits = draft.compute_logits(hidden, target.lm_head)
    known = logits[..., : job["tokenCount"]]
    tokens = draft.candidate_selector.select(hidden, known, torch.tensor(text[-1:]), 0)[0][0]
    # The selector returns its softmax only when it samples, so each row is drawn once more behind the greedy path.
    previous = torch.cat([torch.tensor(text[-1:]), tokens[:-1]])
    chances = draft.candidate_selector.select(hidden.transpose(0, 1), known.transpose(0, 1), previous, 1)[2]
    return tokens, chances.amax(-1)[:, 0], logits[0]


def load_dspark(folder, config):
    """The speculators library saves the same network with other keys, and may give it a smaller head."""
    tensors = load_file(f"{folder}/model.safetensors")
    if "transformer_layer_config" in config:
        taps = [layer - 1 for layer in config["aux_hidden_state_layer_ids"]]
        config = {**config.pop("transformer_layer_config"), **config, "target_layer_ids": taps}
        config |= {"num_anchors": 1, "enable_confidence_head": False}
    draft = Qwen3DSparkModel(Qwen3Config(**config, attn_implementation="eager")).eval()
    ids = None
    if "d2t" in tensors:
        del tensors["t2d"]
        offsets = tensors.pop("d2t")
        ids = offsets + torch.arange(len(offsets))
        for name in ["lm_head.weight", "markov_head.markov_w2.weight"]:
            tensors[name] = torch.zeros(config["vocab_size"], tensors[name].shape[1]).index_copy(0, ids, tensors[name])
    draft.load_state_dict(tensors)
    return draft, ids


def dspark(job, target, text, config):
    draft, ids = load_dspark(job["draft"], config)
    rows, positions, features = block_inputs(target, draft, text)
    hidden = draft._forward_backbone(position_ids=positions, noise_embedding=rows, target_hidden_states=features)
    hidden = hidden if ids is None else hidden[:, 1:]
    base = (target if ids is None else draft).lm_head(hidden)
    allowed = torch.arange(job["tokenCount"]) if ids is None else ids
    barred = torch.full([base.shape[-1]], -torch.inf).index_fill(0, allowed, 0)
    anchor = torch.tensor(text[-1:])
    tokens, _ = draft.sample_draft_tokens(base + barred, first_prev_token_ids=anchor, hidden_states=hidden)
    previous = torch.cat([anchor[None], tokens[:, :-1]], 1)
    logits = draft.markov_head.apply_block_logits(base, token_ids=previous, hidden_states=hidden)[0]
    if ids is not None:
        return tokens[0], logits[:, ids].softmax(-1).amax(-1), logits[:, ids]
    return tokens[0], draft.predict_confidence_step(hidden, previous).sigmoid().flatten(), logits


def run(job):
    target, text, rows = load_target(job["target"]), list(job["prompt"]), []
    for length in range(1, max(job["lengths"]) + 1):
        text.append(target(torch.tensor([text])).logits[0, -1, : job["tokenCount"]].argmax().item())
        if length not in job["lengths"]:
            continue
        config = json.loads(Path(job["draft"], "config.json").read_text())
        drafted = dflash2(job, target, text) if "dflash_config" in config else dspark(job, target, text, config)
        for token, confidence, logits in zip(*drafted, strict=True):
            rows.append([token.item(), *rounded(torch.cat([confidence[None], logits[:: job["stride"]]]))])
    return rows


torch.set_num_threads(1)
with torch.no_grad():
    json.dump({job["name"]: run(job) for job in json.load(sys.stdin)}, sys.stdout)
