"""Expected rerank scores, from sentence-transformers on PyTorch weights. It also exports them to ONNX, into FOLDER.

    python test/oracles/rerank.py tiny test/fixtures/rerank/tiny > test/fixtures/rerank/tiny.json
    python test/oracles/rerank.py cross-encoder/ms-marco-MiniLM-L6-v2 FOLDER > test/fixtures/rerank/minilm.json

It needs the packages sentence-transformers and onnx. "tiny" is a BERT of one layer with random weights.
"""

import json
import pathlib
import string
import sys
import tempfile

import sentence_transformers
import torch
from sentence_transformers import CrossEncoder
from transformers import BertConfig, BertForSequenceClassification, BertTokenizer

QUERY = "How hot is tea?"
DOCUMENTS = [
    "The harbour freezes in winter.",
    "Black tea is brewed at about 95 degrees.",
    "a",
    "Größe, café, 東京 😀\ttabs\nand [SEP] lines.",
    "Green tea is less hot.",
]
# Both are past either model's limit, so they show which text of a pair is cut.
LONG_DOCUMENT = " ".join(f"Room {number} serves hot tea." for number in range(120))
LONG_QUERY = " ".join(f"Is room {number} warm?" for number in range(101))
INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


def write_tiny(folder):
    letters = string.ascii_lowercase
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "?", *letters, *(f"##{each}" for each in letters)]
    BertTokenizer(vocab={token: at for at, token in enumerate(tokens)}, model_max_length=64).save_pretrained(folder)
    torch.manual_seed(1)
    shape = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
    config = BertConfig(vocab_size=len(tokens), max_position_embeddings=64, num_labels=1, initializer_range=0.5, **shape)
    BertForSequenceClassification(config).save_pretrained(folder)
    return folder


class Logits(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, *inputs):
        return self.network(**dict(zip(INPUTS, inputs))).logits


def export(model, folder):
    network = model.model
    network.set_attn_implementation("eager")
    model.tokenizer.save_pretrained(folder)
    network.config.save_pretrained(folder)
    sample = model.tokenizer([QUERY, QUERY], DOCUMENTS[:2], padding=True, return_tensors="pt")
    torch.onnx.export(
        Logits(network).eval(),
        tuple(sample[name] for name in INPUTS),
        str(pathlib.Path(folder, "model.onnx")),
        input_names=INPUTS,
        output_names=["logits"],
        dynamic_axes={"logits": {0: "batch"}, **{name: {0: "batch", 1: "tokens"} for name in INPUTS}},
        dynamo=False,
    )


source, target = sys.argv[1:]
with tempfile.TemporaryDirectory() as scratch:
    model = CrossEncoder(write_tiny(scratch) if source == "tiny" else source, device="cpu")

    def scores(query, documents):
        pairs = [(query, document) for document in documents]
        return [float(f"{score:.7g}") for score in model.predict(pairs, activation_fn=torch.nn.Sigmoid())]

    expected = {
        "version": sentence_transformers.__version__,
        "query": QUERY,
        "documents": DOCUMENTS,
        "tokens": sum(len(model.tokenizer(QUERY, document)["input_ids"]) for document in DOCUMENTS),
        "scores": scores(QUERY, DOCUMENTS),
        "cutDocument": scores(QUERY, [LONG_DOCUMENT])[0],
        "cutBoth": scores(LONG_QUERY, [LONG_DOCUMENT])[0],
    }
    export(model, target)
json.dump(expected, sys.stdout, separators=(",", ":"))
print()
