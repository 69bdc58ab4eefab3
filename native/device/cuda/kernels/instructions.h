// All that the kernels need from the hardware beyond plain CUDA C++.
#pragma once
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>

#define DEVICE_INLINE __device__ __forceinline__

namespace rekindle::cuda {

// In every product below, lane = 4g + t. It gets c[0] and c[1] for row g, columns 2t and 2t + 1, and c[2] and c[3]
// for row g + 8. a0 and a2 hold row g, a1 and a3 row g + 8, and b0 and b1 column g. Along k, a register holds the
// t-th word of the first half (a0, a1, b0) or of the second (a2, a3, b1).
DEVICE_INLINE void mma_u8_k32(int (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0,
                              uint32_t b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

DEVICE_INLINE void mma_s8_k32(int (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0,
                              uint32_t b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

DEVICE_INLINE void mma_s8_k16(int (&c)[4], uint32_t a0, uint32_t a1, uint32_t b0) {
  asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a0), "r"(a1), "r"(b0));
}

DEVICE_INLINE void mma_f16_k16(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0,
                               uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

template <class T>
DEVICE_INLINE T shuffle_xor(T value, int mask) {
  return __shfl_xor_sync(0xffffffff, value, mask);
}

DEVICE_INLINE float from_half(uint16_t bits) { return __half2float(__ushort_as_half(bits)); }
DEVICE_INLINE uint16_t to_half(float value) { return __half_as_ushort(__float2half_rn(value)); }
DEVICE_INLINE uint32_t pack_halves(float low, float high) {
  uint32_t both;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
}
DEVICE_INLINE uint32_t subtract_halves(uint32_t a, uint32_t b) {
  uint32_t both;
  asm("sub.rn.f16x2 %0, %1, %2;" : "=r"(both) : "r"(a), "r"(b));
  return both;
}
DEVICE_INLINE uint32_t multiply_halves(uint32_t a, uint32_t b) {
  uint32_t both;
  asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(both) : "r"(a), "r"(b));
  return both;
}

// For weights only: they are read once and never written, so they need not push activations out of L1.
// It is not `ld.global.nc`, which the compiler would move behind the wait for the previous kernel.
DEVICE_INLINE uint4 load_streaming(const uint4* address) {
  uint4 v;
  asm volatile("ld.global.L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(address));
  return v;
}

// For tables that never change. A plain load would become `ld.global.nc`, which the check of the compiled code forbids.
DEVICE_INLINE uint32_t load_cached(const uint32_t* address) {
  uint32_t word;
  asm("ld.global.ca.u32 %0, [%1];" : "=r"(word) : "l"(__cvta_generic_to_global(address)));
  return word;
}

// Global to shared memory, in the background. Other threads see the bytes after the wait and a barrier.
template <class T>
DEVICE_INLINE void copy_async(T* to, const T* from) {
  const auto shared = static_cast<uint32_t>(__cvta_generic_to_shared(to));
  if constexpr (sizeof(T) == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared), "l"(from) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(shared), "l"(from), "n"(sizeof(T)) : "memory");
  }
}
DEVICE_INLINE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

DEVICE_INLINE uint4* dynamic_shared_memory() {
  extern __shared__ uint4 memory[];
  return memory;
}

// Overlapped launches. Every thread calls both, and touches nothing but weights before the wait. Even one with no
// work must wait: a kernel that ended early would let the next one overtake the one before.
DEVICE_INLINE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
DEVICE_INLINE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

}  // namespace rekindle::cuda
