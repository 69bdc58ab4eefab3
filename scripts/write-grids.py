"""Prints native/device/weights/grids.h from the `gguf` package. Pass the result through clang-format."""

from gguf import quants

HEADER = """// The grids of ggml's IQ types. scripts/write-grids.py writes this file.
// A row has a few bits for each of its elements, which are an index into the type's table of values.
//
// The grids are data from llama.cpp's `gguf` package, under this licence:
//
// MIT License. Copyright (c) 2023 Georgi Gerganov
//
// Permission is hereby granted, free of charge, to any person obtaining a copy of this software and associated
// documentation files (the "Software"), to deal in the Software without restriction, including without limitation the
// rights to use, copy, modify, merge, publish, distribute, sublicense, and/or sell copies of the Software, and to permit
// persons to whom the Software is furnished to do so, subject to the following conditions:
//
// The above copyright notice and this permission notice shall be included in all copies or substantial portions of the
// Software.
//
// THE SOFTWARE IS PROVIDED "AS IS", WITHOUT WARRANTY OF ANY KIND, EXPRESS OR IMPLIED, INCLUDING BUT NOT LIMITED TO THE
// WARRANTIES OF MERCHANTABILITY, FITNESS FOR A PARTICULAR PURPOSE AND NONINFRINGEMENT. IN NO EVENT SHALL THE AUTHORS OR
// COPYRIGHT HOLDERS BE LIABLE FOR ANY CLAIM, DAMAGES OR OTHER LIABILITY, WHETHER IN AN ACTION OF CONTRACT, TORT OR
// OTHERWISE, ARISING FROM, OUT OF OR IN CONNECTION WITH THE SOFTWARE OR THE USE OR OTHER DEALINGS IN THE SOFTWARE.
#pragma once
#include <array>
#include <cstdint>

namespace rekindle {
"""

print(HEADER)
for name in ("IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "IQ1_S"):
    kind = getattr(quants, name)
    kind.init_grid()
    grid = kind.grid.reshape(kind.grid_shape).astype(int).tolist()
    values, bits = sorted({value for row in grid for value in row}), 16 // len(grid[0])
    rows = [sum(values.index(value) << bits * at for at, value in enumerate(row)) for row in grid]
    label = name.title().replace("_", "")
    print(f"inline constexpr std::array<int8_t, {len(values)}> k{label}Elements{{{', '.join(map(str, values))}}};")
    print(f"inline constexpr std::array<uint16_t, {len(rows)}> k{label}Rows{{{', '.join(map(str, rows))}}};\n")
print("}  // namespace rekindle")
