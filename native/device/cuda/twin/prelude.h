// What strips.h needs from outside. It comes before an instruction set is switched on, as the CPU's own prelude does.
#pragma once
#include "device/cpu/simd/prelude.h"
#include "device/cuda/kernels/shared_arithmetic.h"
#include "device/cuda/twin/kernels.h"
