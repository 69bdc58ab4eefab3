"""Expected drafts of Gemma 4's assistant, from transformers in float32.

Reads a JSON list of jobs on standard input and writes a JSON object with an entry for each.
test/speculation/oracle.full.test.ts runs it, and keeps the result in test/fixtures/numerics/assistant.json.

A job has a `name`, a `target` and a `draft` folder, a `prompt`, the `lengths` of the greedy reply after which to draft,
the `count` of tokens in a draft and the `stride` of the ids to report. A row of the result is a draft token, its
probability and then its logits.
"""

import json
import sys

import torch
from logits import load, rounded
from transformers import GenerationConfig
from transformers.generation.candidate_generator import SinglePositionMultiTokenCandidateGenerator


def draft(target, assistant, text, count):
    outputs = target(torch.tensor([text[:-1]]), output_hidden_states=True, return_shared_kv_states=True)
    # Between two steps the target's cache holds this much of a window, which is also what the next position sees of it.
    kept = target.config.get_text_config().sliding_window - 1
    shared = outputs.shared_kv_states
    shared["sliding_attention"] = tuple(part[:, :, -kept:] for part in shared["sliding_attention"])
    assistant.generation_config.num_assistant_tokens = count
    generator = SinglePositionMultiTokenCandidateGenerator(
        assistant, target.get_input_embeddings(), GenerationConfig(max_length=len(text) + count + 1)
    )
    tokens, logits = generator.get_candidates(torch.tensor([text]), {}, outputs, False, 0)
    return zip(tokens[0, len(text) :], logits[0], strict=True)


def run(job):
    target, assistant = load(job["target"]), load(job["draft"])
    text, rows = list(job["prompt"]), []
    for length in range(1, max(job["lengths"]) + 1):
        text.append(target(torch.tensor([text])).logits[0, -1].argmax().item())
        for token, logits in draft(target, assistant, text, job["count"]) if length in job["lengths"] else []:
            rows.append([token.item(), *rounded(torch.cat([logits.softmax(-1).max()[None], logits[:: job["stride"]]]))])
    return rows


torch.set_num_threads(1)
with torch.no_grad():
    json.dump({job["name"]: run(job) for job in json.load(sys.stdin)}, sys.stdout)
