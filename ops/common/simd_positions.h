// Positions a vector at a time, for a *_cpu.cc. Compilers do not vectorise Locate by themselves.
#pragma once

#include <algorithm>

#include "common/bilinear.h"
#include "common/simd.h"

namespace flowops::FLOWOPS_TARGET {

FLOWOPS_INLINE void Store(int* to, IntVec value) { std::memcpy(to, &value, sizeof value); }

FLOWOPS_INLINE IntVec LaneNumbers() {
  IntVec numbers{};
  FLOWOPS_UNROLL for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

// Splits up to a vector of (x, y) pairs. Lanes past `count` are 0.
FLOWOPS_INLINE void LoadPairs(const float* pairs, int count, Vec& x, Vec& y) {
  const int floats = 2 * std::min(count, kLanes);
  const Vec low = LoadFirst(pairs, std::min(floats, kLanes));
  const Vec high = LoadFirst(pairs + kLanes, std::max(floats - kLanes, 0));
#ifdef __clang__
  FLOWOPS_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
    x[lane] = (2 * lane < kLanes ? low : high)[2 * lane % kLanes];
    y[lane] = (2 * lane < kLanes ? low : high)[2 * lane % kLanes + 1];
  }
#else
  x = __builtin_shuffle(low, high, 2 * LaneNumbers());
  y = __builtin_shuffle(low, high, 2 * LaneNumbers() + 1);
#endif
}

struct Cells {
  IntVec index;
  Vec fraction;
};

// Locate, lane by lane.
FLOWOPS_INLINE Cells Locate(IntVec origin, Vec offset) {
  const Vec far = Vec{} + 4.0f * kMaxSide;
  offset = offset > -far ? offset : -far;
  offset = offset < far ? offset : far;
  IntVec whole = __builtin_convertvector(offset, IntVec);
  whole += offset < __builtin_convertvector(whole, Vec);  // true is -1
  return {origin + whole, offset - __builtin_convertvector(whole, Vec)};
}

// The nearest indices in [0, size).
FLOWOPS_INLINE IntVec Nearest(IntVec index, int size) {
  const IntVec last = IntVec{} + (size - 1);
  index = index > 0 ? index : IntVec{};
  return index < last ? index : last;
}

}  // namespace flowops::FLOWOPS_TARGET
