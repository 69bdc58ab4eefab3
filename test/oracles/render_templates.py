"""Reads [{template, request, tokenizer?}] on standard input, and writes what transformers makes of each.

A request is the JSON text of a Chat Completions body. With a tokenizer's folder the result is ids, else text.
"""

import json
import sys
from datetime import datetime
from types import SimpleNamespace

from transformers import PreTrainedTokenizerFast
from transformers.utils import chat_template_utils

chat_template_utils.datetime = SimpleNamespace(now=lambda: datetime(2026, 1, 5))


def render(case):
    request = json.loads(case["request"])
    for message in request["messages"]:
        for call in message.get("tool_calls", []):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    if "tokenizer" in case:
        tokenizer = PreTrainedTokenizerFast.from_pretrained(case["tokenizer"])
        return tokenizer.apply_chat_template(request["messages"], add_generation_prompt=True, return_dict=False)
    texts, _ = chat_template_utils.render_jinja_template(
        [request["messages"]],
        tools=request.get("tools"),
        chat_template=case["template"],
        add_generation_prompt=True,
        bos_token="<s>",
        eos_token="</s>",
        **request.get("chat_template_kwargs", {}),
    )
    return texts[0]


json.dump([render(case) for case in json.load(sys.stdin)], sys.stdout)
