"""Runs llama.cpp's own converter: convert.py LLAMA_CPP_SOURCE, with a JSON list of argument lists on standard input."""

import json
import sys

sys.path.insert(0, sys.argv[1])

import convert_hf_to_gguf  # noqa: E402
from conversion.base import TextModel  # noqa: E402

# The converter knows split patterns by a hash of real tokenizers, and refuses a made-up one.
TextModel.get_vocab_base_pre = lambda self, tokenizer: "gpt-2"

for arguments in json.load(sys.stdin):
    sys.argv = ["convert_hf_to_gguf.py", *arguments, "--outtype", "f32"]
    convert_hf_to_gguf.main()
