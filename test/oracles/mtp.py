"""Expected logits of an MTP head. transformers skips the head's tensors, so its own layer and norms are wired up here.

Reads a JSON list of jobs on standard input and writes a JSON object with an entry for each. A job has a `name`, a
`folder`, the `stride` of the ids to report, and `drafts`: a `text`, and the `tokens` that were drafted behind it.
"""

import copy
import json
import sys

import torch
from logits import load
from safetensors.torch import load_file


def head_of(text_model, folder):
    attending = next(layer for layer in text_model.layers if hasattr(layer, "self_attn"))
    width = text_model.config.hidden_size
    norms = {name: copy.deepcopy(text_model.norm) for name in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")}
    layers = torch.nn.ModuleList([copy.deepcopy(attending)])
    head = torch.nn.ModuleDict(norms | {"fc": torch.nn.Linear(2 * width, width, bias=False), "layers": layers})
    tensors = load_file(f"{folder}/model.safetensors")
    head.load_state_dict({name[4:]: tensor.float() for name, tensor in tensors.items() if name.startswith("mtp.")})
    return head


def run_head(head, text_model, tokens, previous):
    embeddings = head["pre_fc_norm_embedding"](text_model.embed_tokens(torch.tensor([tokens])))
    rows = head["fc"](torch.cat([embeddings, head["pre_fc_norm_hidden"](previous)], -1))
    count = len(tokens)
    rotation = text_model.rotary_emb(rows, torch.arange(count).expand(3, 1, -1))
    mask = torch.full((count, count), -torch.inf).triu(1)[None, None]
    return head["norm"](head["layers"][0](rows, position_embeddings=rotation, attention_mask=mask))[:, -1:]


def run(job):
    model = load(job["folder"])
    text_model = model.model.language_model
    head, rows = head_of(text_model, job["folder"]), []
    for draft in job["drafts"]:
        hidden = text_model(torch.tensor([draft["text"][:-1]])).last_hidden_state
        previous = torch.cat([torch.zeros_like(hidden[:, :1]), hidden], 1)
        for drafted in range(len(draft["tokens"])):
            own = run_head(head, text_model, draft["text"] + draft["tokens"][:drafted], previous)
            rows.append([round(value, 4) for value in model.lm_head(own)[0, 0, :: job["stride"]].tolist()])
            previous = torch.cat([previous, own], 1)
    return rows


torch.set_num_threads(1)
with torch.no_grad():
    json.dump({job["name"]: run(job) for job in json.load(sys.stdin)}, sys.stdout)
