// Positions a vector at a time, for a CPU kernel. Compilers do not vectorise Locate by themselves.
#pragma once

#include <algorithm>

#include "core/bilinear.h"
#include "cpu/simd.h"

namespace flowops::FLOWOPS_TARGET {

FLOWOPS_INLINE IntVec LoadInts(const int* from) {
  IntVec value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

FLOWOPS_INLINE void Store(int* to, IntVec value) { std::memcpy(to, &value, sizeof value); }

FLOWOPS_INLINE IntVec LaneNumbers() {
  IntVec numbers{};
  FLOWOPS_UNROLL for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

FLOWOPS_INLINE IntVec Min(IntVec a, IntVec b) { return a < b ? a : b; }
FLOWOPS_INLINE IntVec Max(IntVec a, IntVec b) { return a > b ? a : b; }

// Whether a comparison holds in any lane.
FLOWOPS_INLINE bool Any(IntVec holds) {
#if defined(__AVX512VL__)
  return _mm512_movepi32_mask(reinterpret_cast<__m512i>(holds));
#elif defined(__AVX2__)
  return _mm256_movemask_ps(reinterpret_cast<__m256>(holds));
#else
  return holds[0] | holds[1] | holds[2] | holds[3];
#endif
}

// Combines all lanes with `combine`, which must take both Quads and floats.
template <class Combine>
FLOWOPS_INLINE float Reduce(Vec value, Combine combine) {
  Quad quads[kLanes / 4];
  std::memcpy(quads, &value, sizeof value);
  FLOWOPS_UNROLL for (int i = 1; i < kLanes / 4; ++i) quads[0] = combine(quads[0], quads[i]);
  return combine(combine(quads[0][0], quads[0][2]), combine(quads[0][1], quads[0][3]));
}

// Lane i is lane picks[i] of the two vectors together.
FLOWOPS_INLINE Vec Permute(Vec low, Vec high, IntVec picks) {
#ifdef __clang__
  Vec result;
  FLOWOPS_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
    result[lane] = (picks[lane] < kLanes ? low : high)[picks[lane] % kLanes];
  }
  return result;
#else
  return __builtin_shuffle(low, high, picks);
#endif
}

FLOWOPS_INLINE void Unzip(Vec low, Vec high, Vec& even, Vec& odd) {
  even = Permute(low, high, 2 * LaneNumbers());
  odd = Permute(low, high, 2 * LaneNumbers() + 1);
}

// Splits up to a vector of (x, y) pairs. Lanes past `count` are 0.
FLOWOPS_INLINE void LoadPairs(const float* pairs, int count, Vec& x, Vec& y) {
  const bool whole = __builtin_expect(count >= kLanes, true);
  const Vec low = whole ? Load(pairs) : LoadFirst(pairs, std::min(2 * count, kLanes));
  const Vec high =
      whole ? Load(pairs + kLanes) : LoadFirst(pairs + kLanes, std::max(2 * count - kLanes, 0));
  Unzip(low, high, x, y);
}

// Writes a whole vector of (x, y) pairs.
FLOWOPS_INLINE void StorePairs(float* pairs, Vec x, Vec y) {
  const IntVec picks = LaneNumbers() % 2 * kLanes + LaneNumbers() / 2;
  Store(pairs, Permute(x, y, picks));
  Store(pairs + kLanes, Permute(x, y, picks + kLanes / 2));
}

// Writes a whole vector of (x, y, z) triples.
FLOWOPS_INLINE void StoreTriples(float* triples, const Vec (&axes)[3]) {
  FLOWOPS_UNROLL for (int part = 0; part < 3; ++part) {
    const IntVec element = part * kLanes + LaneNumbers(), lane = element / 3, axis = element % 3;
    const Vec in_plane = Permute(axes[0], axes[1], lane + axis % 2 * kLanes);
    Store(triples + part * kLanes,
          Permute(in_plane, axes[2], axis == 2 ? lane + kLanes : LaneNumbers()));
  }
}

using flowops::Inside;
using flowops::Locate;

struct Cells {
  IntVec index;
  Vec fraction;
};

// Locate, lane by lane.
FLOWOPS_INLINE Cells Locate(IntVec origin, Vec offset) {
  const Vec far = Vec{} + 4.0f * kMaxSide;
#ifdef __AVX512VL__
  offset = _mm512_maskz_min_ps(-1, _mm512_maskz_max_ps(-1, offset, -far), far);
  const auto whole = reinterpret_cast<IntVec>(
      _mm512_maskz_cvt_roundps_epi32(-1, offset, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC));
#else
  offset = offset > -far ? offset : -far;
  offset = offset < far ? offset : far;
  IntVec whole = __builtin_convertvector(offset, IntVec);
  whole += offset < __builtin_convertvector(whole, Vec);  // true is -1
#endif
  return {origin + whole, offset - __builtin_convertvector(whole, Vec)};
}

using Unsigned = unsigned __attribute__((vector_size(sizeof(IntVec))));

// y * per_row + x * per_column, which wraps around for a place far outside the image.
FLOWOPS_INLINE IntVec Offsets(IntVec y, unsigned per_row, IntVec x, unsigned per_column) {
  return reinterpret_cast<IntVec>(reinterpret_cast<Unsigned>(y) * per_row +
                                  reinterpret_cast<Unsigned>(x) * per_column);
}

// Inside, lane by lane, for a `size` that is not negative.
FLOWOPS_INLINE IntVec Inside(IntVec index, int size) {
  return reinterpret_cast<Unsigned>(index) < static_cast<unsigned>(size);
}

}  // namespace flowops::FLOWOPS_TARGET
