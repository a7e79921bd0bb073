// What the kernels on tensor cores share: a lane's place, and a shared-memory pipeline.
#pragma once

#include "core/product_sizes.h"
#include "cuda/cuda.h"

namespace flowops {

constexpr int kTensorCoreArchitecture = 80;

// A lane's place in Mma's operands.
struct MmaLane {
  const int index = threadIdx.x % kWarp, g = index / 4, t = index % 4;
};

// The shuffle tells the compiler that the whole warp branches alike on it.
__device__ __forceinline__ int WarpInBlock() {
  return __shfl_sync(kWholeWarp, threadIdx.x / kWarp, 0);
}

// Keeps a value in its register. The compiler would rather compute it anew wherever it is used.
template <class Int>
__device__ __forceinline__ Int Pinned(Int value) {
  asm volatile("" : "+r"(value));
  return value;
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
