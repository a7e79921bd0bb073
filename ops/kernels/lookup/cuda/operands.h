// The lookup's operands for tensor cores.
#pragma once

#include "cuda/portable_mma.h"

namespace flowops {

constexpr int kWarpRows = 16;  // of a product

// A lane's place in Mma's operands.
struct MmaLane {
  const int index = threadIdx.x % kWarp, g = index / 4, t = index % 4;
};

// The shuffle tells the compiler that the whole warp branches alike on it.
__device__ __forceinline__ int WarpInBlock() {
  return __shfl_sync(kWholeWarp, threadIdx.x / kWarp, 0);
}

// A float as two TF32 parts. `rounds` turns Mma's truncation into rounding.
template <class T>
struct SplitWord {
  __device__ __forceinline__ SplitWord(uint32_t word, bool rounds) {
    high = kSplitsFloats<T> && rounds ? word + 0x1000 : word;
    low = __float_as_uint(__uint_as_float(word) - __uint_as_float(high & 0xffffe000));
  }

  uint32_t high, low;
};

// Mma's `a` for two products, prepared once for many a `b`.
template <class T>
struct DeepOperand {
  DeepOperand() = default;

  __device__ __forceinline__ DeepOperand(uint4 upper, uint4 lower)
      : high{{upper.x, lower.x, upper.y, lower.y}, {upper.z, lower.z, upper.w, lower.w}} {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const SplitWord<T> split(high[i / 4][i % 4], true);
      high[i / 4][i % 4] = split.high;
      low[i / 4][i % 4] = split.low;
    }
  }

  // Takes turns among the products, since each waits for the one before it in the same `c`. Tensor
  // cores truncate their sums, so keep runs into one `c` of floats short.
  template <bool kRoundsB, int kCount>
  __device__ __forceinline__ void AddProducts(float (&c)[kCount][4], const uint4* b) const {
    uint32_t b_high[kCount][2][2], b_low[kCount][2][2];
#pragma unroll
    for (int i = 0; i < 4 * kCount; ++i) {
      const uint32_t word = i % 4 == 0   ? b[i / 4].x
                            : i % 4 == 1 ? b[i / 4].y
                            : i % 4 == 2 ? b[i / 4].z
                                         : b[i / 4].w;
      const SplitWord<T> split(word, kRoundsB);
      b_high[i / 4][i / 2 % 2][i % 2] = split.high;
      b_low[i / 4][i / 2 % 2][i % 2] = split.low;
    }
    const auto add = [&](const uint32_t (&left)[2][4], const uint32_t (&right)[kCount][2][2]) {
#pragma unroll
      for (int i = 0; i < 2 * kCount; ++i)
        PortableMma<T>(c[i % kCount], left[i / kCount], right[i % kCount][i / kCount]);
    };
    if constexpr (kSplitsFloats<T>) add(low, b_high), add(high, b_low);
    add(high, b_high);
  }

  uint32_t high[2][4], low[2][4];
};

}  // namespace flowops
