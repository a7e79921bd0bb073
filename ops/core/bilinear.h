// The one place where a position, whatever it holds, becomes an index.
#pragma once

#include "core/op.h"

namespace flowops {

// A position between pixel `index` (weight 1 - fraction) and the next (weight fraction).
struct Cell {
  int index;
  float fraction;
};

// The cell of origin + offset. Splitting the offset alone keeps its low bits at a large origin.
// Huge offsets and infinities land far outside any image, on their own side; NaN far before it.
FLOWOPS_INLINE Cell Locate(int origin, float offset) {
  constexpr float kFar = 4.0f * kMaxSide;
  offset = offset > -kFar ? offset : -kFar;
  offset = offset < kFar ? offset : kFar;
  int whole = static_cast<int>(offset);
  whole -= offset < static_cast<float>(whole);
  return {origin + whole, offset - static_cast<float>(whole)};
}

// Tap 2j + i is the pixel at (y.index + j, x.index + i).
FLOWOPS_INLINE float TapWeight(int tap, float fraction_x, float fraction_y) {
  return (tap & 1 ? fraction_x : 1 - fraction_x) * (tap & 2 ? fraction_y : 1 - fraction_y);
}

// The value between four taps, and its slopes. V is a float or a vector of them.
template <class V>
FLOWOPS_INLINE V Blend(const V (&taps)[4], float fraction_x, float fraction_y) {
  return TapWeight(0, fraction_x, fraction_y) * taps[0] +
         TapWeight(1, fraction_x, fraction_y) * taps[1] +
         TapWeight(2, fraction_x, fraction_y) * taps[2] +
         TapWeight(3, fraction_x, fraction_y) * taps[3];
}

template <class V>
FLOWOPS_INLINE V SlopeX(const V (&taps)[4], float fraction_y) {
  return (1 - fraction_y) * (taps[1] - taps[0]) + fraction_y * (taps[3] - taps[2]);
}

template <class V>
FLOWOPS_INLINE V SlopeY(const V (&taps)[4], float fraction_x) {
  return (1 - fraction_x) * (taps[2] - taps[0]) + fraction_x * (taps[3] - taps[1]);
}

}  // namespace flowops
