"""Reads {templates, requests} on standard input, and writes Jinja2's text of each pair, or null where it throws.

A request is the JSON text of a Chat Completions body. The environment is that of transformers, except that a template
may change a list, as llama.cpp allows.
"""

import json
import sys
from datetime import datetime

from jinja2.ext import Extension, loopcontrols
from jinja2.sandbox import SandboxedEnvironment


class Generation(Extension):
    tags = {"generation"}

    def parse(self, parser):
        next(parser.stream)
        return parser.parse_statements(["name:endgeneration"], drop_needle=True)


def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def raise_exception(message):
    raise ValueError(message)


environment = SandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=[Generation, loopcontrols])
environment.filters["tojson"] = tojson
environment.globals.update(raise_exception=raise_exception, strftime_now=datetime(2026, 1, 5).strftime)


def render(template, text):
    request = json.loads(text)
    for message in request["messages"]:
        for call in message.get("tool_calls", []):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    try:
        return template.render(
            messages=request["messages"],
            tools=request.get("tools"),
            add_generation_prompt=True,
            bos_token="<s>",
            eos_token="</s>",
            **request.get("chat_template_kwargs", {}),
        )
    except Exception:
        return None


job = json.load(sys.stdin)
templates = map(environment.from_string, job["templates"])
json.dump([[render(template, request) for request in job["requests"]] for template in templates], sys.stdout)
