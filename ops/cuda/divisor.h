// Division by a multiplication. A true division takes some twenty instructions, and a thread
// may make half a dozen before its first load.
#pragma once

#include "cuda/cuda.h"

namespace flowops {

struct Divisor {
  explicit Divisor(int divisor) : value(divisor) {
    while ((int64_t{1} << shift) < divisor) ++shift;
    multiplier = (((uint64_t{1} << shift) - value) << 32) / value + 1;
  }

  __device__ __forceinline__ int Divide(unsigned number) const {
    return ((uint64_t{number} * multiplier >> 32) + number) >> shift;
  }

  // As TakeCoordinate.
  __device__ __forceinline__ int Take(unsigned& index) const {
    const unsigned whole = index;
    index = Divide(whole);
    return whole - index * value;
  }

  unsigned value, multiplier, shift = 0;
};

}  // namespace flowops
