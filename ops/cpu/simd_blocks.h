// Loops over channels that keep several vectors of sums in registers, for a CPU kernel.
#pragma once

#include <algorithm>
#include <type_traits>

#include "cpu/simd.h"

namespace flowops::FLOWOPS_TARGET {

// Calls `body(channel, vectors, load, store)` for blocks of several vectors, then for single ones.
template <class Body>
FLOWOPS_INLINE void ForEachBlock(int channels, Body body) {
  constexpr int kVectors = 4;
  int first = 0;
  for (; channels - first >= kVectors * kLanes; first += kVectors * kLanes) {
    body(
        first, std::integral_constant<int, kVectors>{},
        [](const float* from) { return Load(from); },
        [](float* to, Vec value) { Store(to, value); });
  }
  for (; first < channels; first += kLanes) {
    const int count = std::min(kLanes, channels - first);
    body(
        first, std::integral_constant<int, 1>{},
        [count](const float* from) { return LoadFirst(from, count); },
        [count](float* to, Vec value) { StoreFirst(to, value, count); });
  }
}

}  // namespace flowops::FLOWOPS_TARGET
