"""Reads a list of texts on standard input, and writes their ids by the tokenizer.json of the named hub repository."""

import json
import sys

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

tokenizer = Tokenizer.from_file(hf_hub_download(sys.argv[1], "tokenizer.json"))
encodings = tokenizer.encode_batch(json.load(sys.stdin), add_special_tokens=False)
json.dump([" ".join(map(str, encoding.ids)) for encoding in encodings], sys.stdout)
