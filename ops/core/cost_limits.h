// Limits on what one call may cost, for attributes that make small tensors expensive.
#pragma once

#include <cmath>
#include <initializer_list>

#include "core/shape.h"

namespace flowops {

// Refuses windows of `kernel_size` that have more than 2^38 taps between them. The number of
// windows is the product of `counts`, of which an unknown one counts as 0.
inline void CheckTaps(int kernel_height, int kernel_width, std::initializer_list<int64_t> counts) {
  double taps = 1.0 * kernel_height * kernel_width;
  for (int64_t count : counts) taps *= count == kUnknown ? 0 : count;
  if (taps > 0x1p38) {
    Refuse("one call may visit at most 2^38 taps, but with kernel_size ",
           Shape{kernel_height, kernel_width}, " these sizes take 2^", std::ilogb(taps),
           " or more");
  }
}

inline int64_t CheckedScratch(int64_t bytes) {
  if (bytes > int64_t{32} << 30) {
    Refuse("one call may take at most 32 GiB of scratch memory, but this one needs ", bytes >> 30,
           " GiB");
  }
  return bytes;
}

}  // namespace flowops
