// How the GPU kernels share a pixel's channels among neighbouring lanes.
#pragma once

#include "common/cuda.h"

namespace flowops {

// A run of lanes owns a pixel. In one pass each lane takes kPacks packs of N channels.
template <int N, int kPacks>
struct ChannelLanes {
  explicit ChannelLanes(int channels) {
    while (Count() < kWarp && PerPass() < channels) ++bits;
  }

  FLOWOPS_INLINE int Count() const { return 1 << bits; }
  FLOWOPS_INLINE int PerPass() const { return N * kPacks << bits; }
  __device__ int Lane() const { return threadIdx.x & (Count() - 1); }
  __device__ unsigned Channel(unsigned pass_start, int pack) const {
    return pass_start + ((pack << bits) + Lane()) * N;
  }

  int bits = 0;
};

}  // namespace flowops
