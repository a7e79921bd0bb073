// Adds a weighted pixel to the image's gradient.
#pragma once

#include "cpu/simd.h"

namespace flowops::FLOWOPS_TARGET {

// to[i] += weight * from[i] from `done` on, for as many whole V as there are.
template <class V>
FLOWOPS_INLINE int AddWhole(float* to, const float* from, float weight, int done, int count) {
  for (; done + kLanesOf<V> <= count; done += kLanesOf<V>)
    Store(to + done, Load<V>(to + done) + weight * Load<V>(from + done));
  return done;
}

// Without partial stores, which the next pixel's loads would have to wait for.
FLOWOPS_INLINE void AddTap(float* to, const float* from, float weight, int count) {
  using Pair = float __attribute__((vector_size(2 * sizeof(float))));
  int done = AddWhole<Vec>(to, from, weight, 0, count);
  if (done == count) return;
  if (kLanes > 8) done = AddWhole<Octet>(to, from, weight, done, count);
  done = AddWhole<Quad>(to, from, weight, done, count);
  if (count & 2) Store(to + done, Load<Pair>(to + done) + weight * Load<Pair>(from + done));
  if (count & 1) to[count - 1] += weight * from[count - 1];
}

}  // namespace flowops::FLOWOPS_TARGET
