"""Prints a digest of what the `gguf` package makes of seeded bytes, for each type that is named, as JSON.

native/test/weight_types_test.cpp draws the same bytes, and holds the digests.
"""

import json
import sys

import gguf
import numpy

BLOCKS = 600


def digest_of(name):
    kind = gguf.GGMLQuantizationType[name]
    state, digest, drawn = 1, 2166136261, []
    for _ in range(BLOCKS * gguf.GGML_QUANT_SIZES[kind][1]):
        state = (state * 1664525 + 1013904223) % 2**32
        drawn.append(state >> 24)
    values = gguf.dequantize(numpy.array(drawn, numpy.uint8), kind).astype(numpy.float32)
    for bits in numpy.where(numpy.isnan(values), 1, values.view(numpy.uint32)).tolist():
        digest = (digest ^ bits) * 16777619 % 2**32
        digest ^= digest >> 15
    return f"0x{digest:08x}"


numpy.seterr(all="ignore")
json.dump({name: digest_of(name) for name in sys.argv[1:]}, sys.stdout)
