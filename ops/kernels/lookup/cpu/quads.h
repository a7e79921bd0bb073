// A vector as a row of quads, each holding four channels of one pixel.
#pragma once

#include "cpu/simd.h"

namespace flowops {
namespace FLOWOPS_TARGET {

constexpr int kQuads = kLanes / 4;

FLOWOPS_INLINE Vec RepeatQuad(const float* from) {
#if defined(__AVX512VL__)
  return _mm512_broadcast_f32x4(Load<Quad>(from));
#elif defined(__AVX2__)
  return _mm256_broadcast_ps(reinterpret_cast<const __m128*>(from));
#else
  return Load(from);
#endif
}

// In each quad, (a0 + a1, a2 + a3, b0 + b1, b2 + b3).
FLOWOPS_INLINE Vec AddPairs(Vec a, Vec b) {
#if defined(__AVX512VL__)
  return _mm512_shuffle_ps(a, b, 0x88) + _mm512_shuffle_ps(a, b, 0xdd);
#elif defined(__AVX2__)
  return _mm256_hadd_ps(a, b);
#else
  return Vec{a[0], a[2], b[0], b[2]} + Vec{a[1], a[3], b[1], b[3]};
#endif
}

// Stores quad i at to + i * step.
FLOWOPS_INLINE void StoreQuads(float* to, int step, Vec value) {
  FLOWOPS_UNROLL for (int i = 0; i < kQuads; ++i) {
    Store(to + i * step, Quad{value[4 * i], value[4 * i + 1], value[4 * i + 2], value[4 * i + 3]});
  }
}

}  // namespace FLOWOPS_TARGET
}  // namespace flowops
