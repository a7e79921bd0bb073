// What the kernels on tensor cores share: split floats, and a pipeline through shared memory.
#pragma once

#include "cuda/cuda.h"

namespace flowops {

constexpr int kTensorCoreArchitecture = 80;

// What TF32 drops from a float. Adding the products with each operand's remainder leaves an error
// near 2^-21. Tensor cores truncate their sums, so keep runs into one sum short.
__device__ __forceinline__ uint32_t Remainder(uint32_t word) {
  return __float_as_uint(__uint_as_float(word) - __uint_as_float(word & 0xffffe000));
}

// Fills 16 bytes of shared memory with the first `count` values of `from`, then zeros.
// `aligned` promises that `from` is, and that `count` is not positive or fills them all.
template <class T>
__device__ __forceinline__ void Stage(void* to, const T* from, int count, bool aligned) {
  if (aligned) return CopyAsync(to, from, count > 0);
  Pack<T, kWidest<T>> pack;
#pragma unroll
  for (int i = 0; i < kWidest<T>; ++i) pack[i] = i < count ? from[i] : T(0.0f);
  *static_cast<Pack<T, kWidest<T>>*>(to) = pack;
}

// Calls `use(i)` for each i < count, once what `load(i)` copied has arrived. Loads run
// kStages - 1 ahead, and may overwrite what use(i - kStages) read. The whole block must call it.
template <int kStages, class Load, class Use>
__device__ __forceinline__ void Pipeline(int count, Load load, Use use) {
#pragma unroll 1
  for (int i = 1 - kStages; i < count; ++i) {
    if (i >= 0) {
      WaitForCopies<kStages - 2>();
      __syncthreads();
    }
    if (i + kStages - 1 < count) load(i + kStages - 1);
    CommitCopies();
    if (i >= 0) use(i);
  }
}

}  // namespace flowops
