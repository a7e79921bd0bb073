// TF32, the part of a float that tensor cores multiply.
#pragma once

#include <cstring>

#include "core/op.h"

namespace flowops {

struct Tf32Parts {
  uint32_t high, low;  // floats' bits; those of `high` that TF32 drops mean nothing
};

constexpr uint32_t kTf32Bits = 0xffffe000;

template <class To, class From>
FLOWOPS_INLINE To SameBits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// A tensor core truncates the high part, which `rounds` turns into rounding.
FLOWOPS_INLINE Tf32Parts SplitForTf32(uint32_t word, bool rounds) {
  constexpr uint32_t kHalfOfLastBit = 0x1000;
  const uint32_t high = rounds ? word + kHalfOfLastBit : word;
  return {high, SameBits<uint32_t>(SameBits<float>(word) - SameBits<float>(high & kTf32Bits))};
}

}  // namespace flowops
