// Running sums across a warp, and across a block of kBlockThreads.
#pragma once

#include "cuda/cuda.h"

namespace flowops {

// The sum over this lane and those before it. The whole warp must call it.
__device__ __forceinline__ int RunningSum(int value) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int earlier = __shfl_up_sync(kWholeWarp, value, distance);
    if (threadIdx.x % kWarp >= distance) value += earlier;
  }
  return value;
}

struct BlockSums {
  int before;  // over the threads before this one
  int total;
};

// The whole block must call it, with a barrier between two calls.
__device__ __forceinline__ BlockSums ScanBlock(int value) {
  __shared__ int warp_totals[kBlockThreads / kWarp];
  const int running = RunningSum(value), own_warp = threadIdx.x / kWarp;
  if (threadIdx.x % kWarp == kWarp - 1) warp_totals[own_warp] = running;
  __syncthreads();
  BlockSums sums{running - value, 0};
#pragma unroll
  for (int warp = 0; warp < kBlockThreads / kWarp; ++warp) {
    sums.total += warp_totals[warp];
    if (warp < own_warp) sums.before += warp_totals[warp];
  }
  return sums;
}

}  // namespace flowops
