// Which sets of kernels a build has. scripts/kernel-sets.mjs leaves one out by defining its macro as 0.
#pragma once

#if defined(__x86_64__) && !defined(REKINDLE_PORTABLE)
#define REKINDLE_X86 1
#else
#define REKINDLE_X86 0
#endif

// Before version 16, Clang cannot switch on Arm's extensions for a part of a file.
#if defined(__aarch64__) && defined(__linux__) && !defined(REKINDLE_PORTABLE) && \
    (!defined(__clang__) || __clang_major__ >= 16)
#define REKINDLE_ARM 1
#else
#define REKINDLE_ARM 0
#endif

#ifndef REKINDLE_AVX512
#define REKINDLE_AVX512 REKINDLE_X86
#endif

#ifndef REKINDLE_AVX_VNNI
#define REKINDLE_AVX_VNNI REKINDLE_X86
#endif

#ifndef REKINDLE_AVX2
#define REKINDLE_AVX2 REKINDLE_X86
#endif

#ifndef REKINDLE_NEON_I8MM
#define REKINDLE_NEON_I8MM REKINDLE_ARM
#endif

#ifndef REKINDLE_NEON_DOTPROD
#define REKINDLE_NEON_DOTPROD REKINDLE_ARM
#endif
