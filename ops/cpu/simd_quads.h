// For a CPU kernel: pixels of up to four channels, as the quads of a vector.
#pragma once

#include <algorithm>

#include "cpu/simd_positions.h"
#include "cpu/simd_streams.h"

namespace flowops::FLOWOPS_TARGET {

constexpr int kQuads = kLanes / 4;

// Lane i is value[picks[i]].
FLOWOPS_INLINE Vec Permute(Vec value, IntVec picks) { return Permute(value, value, picks); }

// Quad q is the four floats at `address(q)`.
template <class Address>
FLOWOPS_INLINE Vec GatherQuads(Address address) {
#if defined(__AVX512VL__)
  Vec quads = _mm512_castps128_ps512(Load<Quad>(address(0)));
  quads = _mm512_insertf32x4(quads, Load<Quad>(address(1)), 1);
  quads = _mm512_insertf32x4(quads, Load<Quad>(address(2)), 2);
  return _mm512_insertf32x4(quads, Load<Quad>(address(3)), 3);
#elif defined(__AVX2__)
  return _mm256_loadu2_m128(address(1), address(0));
#else
  return Load(address(0));
#endif
}

// Quad q is four times values[q]. Reads a whole Quad.
FLOWOPS_INLINE Vec Spread(const float* values) {
#if defined(__AVX512VL__)
  return Permute(_mm512_castps128_ps512(Load<Quad>(values)), LaneNumbers() / 4);
#elif defined(__AVX2__)
  return _mm256_set_m128(_mm_set1_ps(values[1]), _mm_set1_ps(values[0]));
#else
  return Vec{*values, *values, *values, *values};
#endif
}

// Lane i of lanes[k] is lane k of quad i, counting through all of `quads`.
FLOWOPS_INLINE void SplitQuads(const Vec (&quads)[4], Vec (&lanes)[4]) {
  Vec even[2], odd[2];
  Unzip(quads[0], quads[1], even[0], odd[0]);
  Unzip(quads[2], quads[3], even[1], odd[1]);
  Unzip(even[0], even[1], lanes[0], lanes[2]);
  Unzip(odd[0], odd[1], lanes[1], lanes[3]);
}

// Lane i is the sum of quad i, counting through all of `quads`.
FLOWOPS_INLINE Vec SumQuads(const Vec (&quads)[4]) {
  const auto halve = [](Vec low, Vec high) {
    Vec even, odd;
    Unzip(low, high, even, odd);
    return even + odd;
  };
  return halve(halve(quads[0], quads[1]), halve(quads[2], quads[3]));
}

// Moves kQuads pixels between memory, where they are `channels` floats apart, and quads.
class QuadPixels {
 public:
  explicit QuadPixels(int channels) : channels_(std::min(channels, 4)) {
    const IntVec lanes = LaneNumbers();
#pragma GCC unroll 1
    for (int lane = 0; lane < kLanes; ++lane) pack_[lane] = lane / channels_ * 4 + lane % channels_;
    pack_ &= kLanes - 1;
    unpack_ = lanes / 4 * channels_ + lanes % 4;
    used_ = lanes % 4 < channels_;
  }

  // Those from i on, of `count` in all. Lanes past them, or past `channels`, mean nothing.
  FLOWOPS_INLINE Vec Load(const float* pixels, int i, int count) const {
    const float* from = pixels + std::min(i, count) * channels_;
    Prefetch(from, kStreamAhead);
    const Vec packed = LoadFirst(from, std::clamp(count - i, 0, kQuads) * channels_);
    return kQuads == 1 ? packed : Permute(packed, unpack_);
  }
  // Quad q of `left` is the pixel at `address(q)`, and of `right` the next. Reads up to 8 floats.
  template <class Address>
  FLOWOPS_INLINE void GatherNeighbours(Address address, Vec& left, Vec& right) const {
#ifdef __AVX512VL__
    const auto two = [&](int q) {
      return _mm512_insertf32x8(_mm512_castps256_ps512(_mm256_loadu_ps(address(q))),
                                _mm256_loadu_ps(address(q + 1)), 1);
    };
    const IntVec picks = LaneNumbers() / 4 * 8 + LaneNumbers() % 4;
    const Vec low = two(0), high = two(2);
    left = Permute(low, high, picks);
    right = Permute(low, high, picks + channels_);
#else
    left = GatherQuads(address);
    right = GatherQuads([&](int q) { return address(q) + channels_; });
#endif
  }
  // Writes a whole vector.
  FLOWOPS_INLINE void Store(float* pixels, Vec quads) const {
    FLOWOPS_TARGET::Store(pixels, kQuads == 1 ? quads : Permute(quads, pack_));
  }
  // Sets the lanes past `channels` to 0.
  FLOWOPS_INLINE Vec Trim(Vec quads) const { return used_ ? quads : Vec{}; }

 private:
  IntVec pack_, unpack_, used_;
  int channels_;
};

}  // namespace flowops::FLOWOPS_TARGET
