// What a target pixel of a splat has gathered so far.
#pragma once

#include "core/splat_rule.h"
#include "cuda/cuda.h"

namespace flowops {

// A weighted sum of some of a target's sources, relative to the largest metric so far.
template <int K>
struct Partial {
  __device__ static Partial Empty() { return {{kNoMetric, 0}, {}}; }

  __device__ void RaiseLargest(float largest) {
    const float factor = Exp(total.largest - largest);
    total = {largest, total.weight * factor};
#pragma unroll
    for (int i = 0; i < K; ++i) sums[i] *= factor;
  }

  __device__ void Merge(Partial other) {
    const float largest = max(total.largest, other.total.largest);
    RaiseLargest(largest);
    other.RaiseLargest(largest);
    total.weight += other.total.weight;
#pragma unroll
    for (int i = 0; i < K; ++i) sums[i] += other.sums[i];
  }

  SplatTotal total;
  float sums[K];
};

}  // namespace flowops
