"""Expected embeddings, from sentence-transformers on the PyTorch weights of all-MiniLM-L6-v2.

    python test/oracles/embeddings.py > test/fixtures/embeddings/minilm.json
"""

import json
import sys

import sentence_transformers
from sentence_transformers import SentenceTransformer

TEXTS = [
    "The kettle is on.",
    "a",
    "  Größe, naïve café, 東京 😀\ttabs\nand [SEP] lines. ",
    "function add(a, b) { return a + b; } // adds",
    # Longer than the 128 tokens at which the model's tokenizer.json cuts.
    " ".join(f"Room {number} looks out on the harbour." for number in range(25)),
]
POOLINGS = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
STRIDE = 16


def rounded(vector):
    return [round(float(value), 6) for value in vector]


model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
transformer, pooling = model[0], model[1]
every_pooling = SentenceTransformer(modules=[transformer, type(pooling)(384, pooling_mode=POOLINGS)], device="cpu")
json.dump(
    {
        "version": sentence_transformers.__version__,
        "texts": TEXTS,
        "tokens": sum(len(model.tokenizer(text)["input_ids"]) for text in TEXTS),
        "vectors": [rounded(vector) for vector in model.encode(TEXTS)],
        "stride": STRIDE,
        "everyPooling": [rounded(vector[::STRIDE]) for vector in every_pooling.encode(TEXTS)],
    },
    sys.stdout,
    separators=(",", ":"),
)
print()
