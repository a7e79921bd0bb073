// Everything that only nvcc can compile. The tests' CUDA emulator replaces this one header.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <type_traits>

namespace flowops {

template <class... Parameters, class... Arguments>
void StartKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, int shared_bytes,
                 cudaStream_t stream, Arguments... arguments) {
  kernel<<<grid, block, shared_bytes, stream>>>(arguments...);
}

template <class T>
__device__ __forceinline__ T* DynamicShared() {
  extern __shared__ uint4 dynamic_shared[];
  return reinterpret_cast<T*>(dynamic_shared);
}

// 2^x in one instruction. A result below 2^-126 becomes 0.
__device__ __forceinline__ float Exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Loads 16 bytes that no thread writes, and brings the 256 around them into the L2 cache.
__device__ __forceinline__ uint4 LoadAndFetchNext(const void* from) {
#if __CUDA_ARCH__ >= 800
  uint4 words;
  asm("ld.global.nc.L2::256B.v4.u32 {%0,%1,%2,%3}, [%4];"
      : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
      : "l"(from));
  return words;
#else
  return *static_cast<const uint4*>(from);
#endif
}

// A float's bits, rounded to those that a tensor core multiplies. Before sm_80 all of them count.
__device__ __forceinline__ uint32_t RoundToTf32(uint32_t word) {
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
#elif __CUDA_ARCH__ >= 800
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
#endif
  return word;
}

// Two floats, rounded to a half-precision type, in one word.
template <class T>
__device__ __forceinline__ uint32_t PackHalves(float low, float high) {
  if constexpr (std::is_same_v<T, __half>) {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  } else {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  }
}

// The whole warp must call it.
__device__ __forceinline__ int LeastInWarp(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_min_sync(0xffffffff, value);
#else
  for (int distance = 16; distance > 0; distance /= 2) {
    value = min(value, __shfl_xor_sync(0xffffffff, value, distance));
  }
  return value;
#endif
}

// Adds N floats (1, 2 or 4), aligned to their joint size, to global memory.
template <int N>
__device__ __forceinline__ void AtomicAddVector(float* to, const float* values) {
#if __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12010
  if constexpr (N == 4) {
    atomicAdd(reinterpret_cast<float4*>(to), {values[0], values[1], values[2], values[3]});
  } else if constexpr (N == 2) {
    atomicAdd(reinterpret_cast<float2*>(to), {values[0], values[1]});
  } else {
    atomicAdd(to, values[0]);
  }
#else
  for (int i = 0; i < N; ++i) atomicAdd(to + i, values[i]);
#endif
}

// Starts copying 16 bytes from global to shared memory, or zeros if not `valid`. They have arrived
// after CommitCopies, a WaitForCopies that covers that commit, and a barrier.
__device__ __forceinline__ void CopyAsync(void* to, const void* from, bool valid) {
#if __CUDA_ARCH__ >= 800
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(to));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
               "r"(valid ? 16 : 0));
#else
  *static_cast<uint4*>(to) = valid ? *static_cast<const uint4*>(from) : uint4{};
#endif
}

// The same for 4 bytes.
__device__ __forceinline__ void CopyWordAsync(void* to, const void* from, bool valid) {
#if __CUDA_ARCH__ >= 800
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(to));
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(address), "l"(from),
               "r"(valid ? 4 : 0));
#else
  *static_cast<uint32_t*>(to) = valid ? *static_cast<const uint32_t*>(from) : 0;
#endif
}

__device__ __forceinline__ void CommitCopies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;");
#endif
}

// Waits until at most the latest `kPending` commits are under way.
template <int kPending>
__device__ __forceinline__ void WaitForCopies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

// c[16 x 8] += a[16 x 8 words] * b[8 words x 8] on a warp's tensor cores; sm_80 and later only.
// A word is two halves, or a float of which only the top 19 bits count (TF32).
// Lane 4g + t holds a[g][t], a[g+8][t], a[g][t+4], a[g+8][t+4]; b[t][g], b[t+4][g];
// and c[g][2t], c[g][2t+1], c[g+8][2t], c[g+8][2t+1].
template <class T>
__device__ __forceinline__ void Mma(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
#if __CUDA_ARCH__ >= 800
#define FLOWOPS_MMA(shape, type)                                   \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type      \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])             \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (std::is_same_v<T, float>) {
    FLOWOPS_MMA("m16n8k8", "tf32");
  } else if constexpr (std::is_same_v<T, __half>) {
    FLOWOPS_MMA("m16n8k16", "f16");
  } else {
    FLOWOPS_MMA("m16n8k16", "bf16");
  }
#undef FLOWOPS_MMA
#else
  __trap();
#endif
}

}  // namespace flowops
