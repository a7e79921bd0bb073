// The weights of a box's bins along one axis. They integrate each pixel's hat function piece by
// piece, and never subtract two integrals, so a tiny bin keeps its precision.
#pragma once

#include "core/bilinear.h"

namespace flowops {

FLOWOPS_INLINE float Clamp(float value, float low, float high) {
  value = value > low ? value : low;
  return value < high ? value : high;
}

struct Span {
  int first, count;  // the count is never negative
};

// From `first` to `last`, within [0, size).
FLOWOPS_INLINE Span SpanWithin(int first, int last, int size) {
  first = first < 0 ? 0 : first;
  last = last < size ? last : size - 1;
  return {first, last < first ? 0 : last - first + 1};
}

// A pixel's weight in a bin, and its slopes.
struct BinTap {
  float weight;
  float shift;    // as both edges move
  float stretch;  // as the far edge moves
};

// A bin's edges are measured from the pixel nearest to the first, where floats are finest.
class Bin {
 public:
  FLOWOPS_INLINE Bin(double begin, double end, int size) {
    constexpr float kFar = 1e37f;
    anchor_ = Locate(0, Clamp(begin, -1, size) + 0.5f).index;
    low_ = Clamp(begin - anchor_, -kFar, kFar);
    const float least_length = (low_ < 0 ? -low_ : low_) * 0x1p-22f + 1e-30f;
    high_ = Clamp(end - anchor_, low_ + least_length, 2 * kFar);
    inverse_length_ = 1 / (high_ - low_);
    pixels = SpanWithin(anchor_ - (low_ < 0), anchor_ - Locate(0, -high_).index, size);
  }

  FLOWOPS_INLINE BinTap At(int pixel) const {
    const float peak = pixel - anchor_;
    const float left = Clamp(peak - 1, low_, high_), middle = Clamp(peak, low_, high_);
    const float right = Clamp(peak + 1, low_, high_);
    // The shares of the bin under the hat's two sides, and their centres.
    const float rising = (middle - left) * inverse_length_, before = 0.5f * (left + middle);
    const float falling = (right - middle) * inverse_length_, after = 0.5f * (middle + right);
    return {rising * (before - (peak - 1)) + falling * ((peak + 1) - after), rising - falling,
            (rising * ((left - low_) + (middle - low_)) -
             falling * ((middle - low_) + (right - low_))) *
                (0.5f * inverse_length_)};
  }

  Span pixels;  // those with any weight

 private:
  int anchor_;
  float low_, high_, inverse_length_;
};

struct PoolAxis {
  int size, bins;
  double bin_share;  // 1 / bins
};

struct BoxAxis {
  FLOWOPS_INLINE Bin BinAt(int bin, const PoolAxis& axis) const {
    return {start + bin * step, start + (bin + 1) * step, axis.size};
  }

  // The bins that give weight to any of `count` pixels from `first` on.
  FLOWOPS_INLINE Span BinsOver(int first, int count, const PoolAxis& axis) const {
    if (start >= first + count || start + axis.bins * step <= first - 1) return {0, 0};
    const auto bin_at = [&](int position) {
      const double bin = (position - start) / step;
      return bin < 0 ? -1 : bin < axis.bins ? static_cast<int>(bin) : axis.bins;
    };
    return SpanWithin(bin_at(first - 1), bin_at(first + count), axis.bins);
  }

  double start, step;  // in pixels of the map
};

// The slopes of a tap's weight in the box's two corners on its axis, in pixels of the map.
struct CornerSlopes {
  FLOWOPS_INLINE CornerSlopes(const BinTap& tap, int bin, const PoolAxis& axis)
      : far((bin * tap.shift + tap.stretch) * static_cast<float>(axis.bin_share)),
        near(tap.shift - far) {}

  float far, near;
};

}  // namespace flowops
