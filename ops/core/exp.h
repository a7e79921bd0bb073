// An exponential that loops on the CPU can vectorise, and the fast one on a GPU.
#pragma once

#include <cstring>

#include "core/op.h"

namespace flowops {

// Exactly 1 at 0 and 0 far below it; NaN stays NaN. `x` must not exceed 88.
FLOWOPS_INLINE float Exp(float x) {
#ifdef __CUDA_ARCH__
  return __expf(x);
#else
  // x = n ln 2 + r. Adding kRounder leaves n, plus a float's exponent bias, in the low bits.
  constexpr float kRounder = 0x1.8p23f + 127;
  const float shifted = x * 1.44269504f + kRounder, n = shifted - kRounder;
  const float r = x - n * 0.693145752f - n * 1.42860682e-6f;
  const float tail = 1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720)));
  uint32_t bits;
  std::memcpy(&bits, &shifted, sizeof bits);
  bits <<= 23;
  float power;
  std::memcpy(&power, &bits, sizeof power);
  return x < -87 ? 0 : power * (1 + r * (1 + r * (0.5f + r * tail)));
#endif
}

}  // namespace flowops
