"""Expected logits of a DFlash draft, from transformers in float32.

Reads a JSON list of jobs on standard input and writes a JSON object with an entry for each.
test/speculation/oracle.full.test.ts runs it, and keeps the result in test/fixtures/numerics/dflash.json.

A job has a `name`, a `target` folder, a `draft` folder in Meta's layout, a `block` length, the `stride` of the ids to
report, and `texts`: lists of tokens, each ending in the anchor of one block.
"""

import json
import sys

import torch
from logits import load as load_target
from transformers import MuseGlimmerAssistantModel
from transformers.cache_utils import DFlashCache


def load(kind, folder):
    model, loading = kind.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(loading.values()), loading
    return model


def draft_block(target, draft, text, block):
    streams = []
    layers = getattr(target.model, "language_model", target.model).layers
    hooks = [layer.register_forward_hook(lambda _0, _1, out: streams.append(out)) for layer in layers]
    target(torch.tensor([text[:-1]]))
    for hook in hooks:
        hook.remove()
    features = torch.cat([streams[tap] for tap in draft.config.target_layer_ids], -1)
    rows = target.get_input_embeddings().weight[torch.tensor([text[-1:] + [draft.config.mask_token_id] * (block - 1)])]
    cache = DFlashCache(config=draft.config)
    cache.set_previous_accepted_tokens(len(text) - 1)
    return target.lm_head(draft(rows, features, cache=cache).last_hidden_state)[0, 1:]


def run(job):
    target, draft = load_target(job["target"]), load(MuseGlimmerAssistantModel, job["draft"])
    rows = torch.cat([draft_block(target, draft, text, job["block"]) for text in job["texts"]])
    return [[round(value, 4) for value in row] for row in rows[:, :: job["stride"]].tolist()]


torch.set_num_threads(1)
with torch.no_grad():
    json.dump({job["name"]: run(job) for job in json.load(sys.stdin)}, sys.stdout)
