// The lookup's operands for tensor cores.
#pragma once

#include "cuda/split_products.h"

namespace flowops {

// Mma's `a` for two products, prepared once for many a `b`.
template <class T, bool kExact>
struct DeepOperand {
  __device__ __forceinline__ DeepOperand(uint4 upper, uint4 lower) {
    const uint32_t words[8] = {upper.x, lower.x, upper.y, lower.y,
                               upper.z, lower.z, upper.w, lower.w};
#pragma unroll
    for (int i = 0; i < 8; ++i) a[i / 4].Set(i % 4, Rounded<kExact>(words[i]), true);
  }

  // Takes turns among the products, since each waits for the one before it in the same `c`. Tensor
  // cores truncate their sums, so keep runs into one `c` of split floats short. Rounding also moves
  // the words of `b` to neighbouring registers, where Mma needs them.
  template <int kCount>
  __device__ __forceinline__ void AddProducts(float (*c)[4], const uint4* columns) const {
    SplitWords<T, 2, kExact> b[kCount][2];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const uint32_t words[4] = {columns[i].x, columns[i].y, columns[i].z, columns[i].w};
#pragma unroll
      for (int k = 0; k < 4; ++k) b[i][k / 2].Set(k % 2, Rounded<kExact>(words[k]), true);
    }
#pragma unroll
    for (int term = SplitWords<T, 4, kExact>::kIsSplit ? 0 : 2; term < 3; ++term) {
#pragma unroll
      for (int i = 0; i < 2 * kCount; ++i) {
        const int n = i % kCount, k = i / kCount;
        PortableMma<T>(c[n], term == 0 ? a[k].low : a[k].high,
                       term == 1 ? b[n][k].low : b[n][k].high);
      }
    }
  }

  SplitWords<T, 4, kExact> a[2];
};

}  // namespace flowops
