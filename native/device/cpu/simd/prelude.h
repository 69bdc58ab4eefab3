// Comes before an instruction set is switched on. Shared inline functions must not be compiled for it, or the linker
// could hand their copy to code that runs on other CPUs.
#pragma once
#if !defined(__clang__)
// GCC 12 raises these from inside its own intrinsics.
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#include "device/cpu/kernels.h"
#include "device/cpu/tiles.h"
#include "device/weights/convert.h"

#define REKINDLE_PRAGMA(text) _Pragma(#text)
#if defined(__clang__)
#define REKINDLE_TARGET_BEGIN(features) \
  REKINDLE_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define REKINDLE_TARGET_END REKINDLE_PRAGMA(clang attribute pop)
#else
#define REKINDLE_TARGET_BEGIN(features) REKINDLE_PRAGMA(GCC push_options) REKINDLE_PRAGMA(GCC target(features))
#define REKINDLE_TARGET_END REKINDLE_PRAGMA(GCC pop_options)
#endif

#define SIMD_INLINE __attribute__((always_inline)) inline
// Unrolled loops turn small arrays into registers and indices into constants.
#define UNROLLED REKINDLE_PRAGMA(GCC unroll 32)
