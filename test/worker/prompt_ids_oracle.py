"""Writes test/fixtures/worker/prompt-ids.json: the ids that transformers gives some conversations.

Run it with a Python that has transformers and jinja2.
"""

import hashlib
import json
from pathlib import Path

from transformers import PreTrainedTokenizerFast

CODE = "def area(r):\n\tif r < 0:\n\t\traise ValueError(f'{r!r}')\n    return 3.14159 * r ** 2  # it's fine\n\n"
# name: (the text of each message, how often each is repeated)
CASES = {
    "prose": (["Be brief.", "Which platform does the 18:45 leave from?", "Platform 4.", "Thanks!"], 1),
    "white space at the edges": (["\n\nBe brief. ", "  two spaces  ", "\n", "\ttab\r\n"], 1),
    "numbers": (["x =   1\n\n2", "    1024 10.5"], 1),
    "empty messages": (["", "", "", "x"], 1),
    "other scripts": (["\ufeffGrüße, e\u0301", "日本語のテキスト、句読点。", "Привет", "👩‍👩‍👧 \u2028 ١٢٣"], 1),
    "bytes without a token": (["a\x00b\x04c", "\x1d\x1b[0m"], 1),
    "near misses of control tokens": (["<|im_end|", "<|im_start |> <im_end>"], 1),
    "long code": (["Review this. ", CODE], 400),
    "long text without spaces": (["QUJD+/9x", "長い文章、区切りは句読点だけ。"], 900),
}

# This class follows tokenizer.json. AutoTokenizer of transformers 5 builds GPT-2's pre-tokenizer instead, without
# the file's split at digits, and so gives other ids for white space before a number.
tokenizer = PreTrainedTokenizerFast.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
results = []
for name, (texts, repeats) in CASES.items():
    roles = ["system"] + ["user", "assistant"] * len(texts)
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts)]
    repeated = [{**message, "content": message["content"] * repeats} for message in messages]
    ids = tokenizer.apply_chat_template(repeated, add_generation_prompt=True, return_dict=False)
    digest = hashlib.sha256(",".join(map(str, ids)).encode()).hexdigest()
    results.append({"name": name, "messages": messages, "repeats": repeats, "count": len(ids), "sha256": digest})

target = Path(__file__).parent.parent / "fixtures" / "worker" / "prompt-ids.json"
target.write_text("[\n" + ",\n".join(json.dumps(result) for result in results) + "\n]\n")
