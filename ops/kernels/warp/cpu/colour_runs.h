// The plain warp of a colour image with AVX2, where the count of instructions is the limit. One
// load fetches both taps of a row, with a tap in each half of the vector:
//
//   | . R G B | R G B . |   times   | left weight | right weight |
#pragma once

#include "cpu/flow_runs.h"
#include "kernels/warp/warp.h"

namespace flowops::FLOWOPS_TARGET {
namespace {

constexpr int kColours = 3;

#ifdef __AVX2__
inline bool TakesColourRuns(const WarpGeometry& warp) {
  return warp.channels == kColours && warp.width >= 4 && warp.height >= 2;
}

// Writes a run's samples, and at most one float past kRunLength pixels. Calls `sample_other(i)` for
// a position near the edge or outside, after writing something else there.
template <class Other>
FLOWOPS_INLINE void SampleColourRun(const WarpGeometry& warp, const FlowRun run, const float* image,
                                    float* out, Other sample_other) {
  using Ints = unsigned __attribute__((vector_size(32)));
  constexpr int kAtOnce = 8;
  constexpr int kPositionOf[kAtOnce] = {0, 1, 4, 5, 2, 3, 6, 7};  // a lane's; also the reverse
  const unsigned row_size = warp.width * kColours, columns = warp.width - 3, rows = warp.height - 1;
  const unsigned relative = warp.relative, row = run.y * relative;
  // Columns count from 1, since a load starts one float early.
  Ints column = (Ints{0, 1, 4, 5, 2, 3, 6, 7} + run.x) * relative - 1;
  const float *upper = image + kColours - 1, *lower = upper + row_size;

  alignas(32) unsigned offsets[kRunLength];
  __m256 weights[kRunLength / kAtOnce][4];
  uint8_t others[kRunLength / kAtOnce];
  const int steps = CeilDiv(run.length, kAtOnce);
  for (int step = 0; step < steps; ++step, column += kAtOnce * relative) {
    const float* pairs = run.flow + 2 * kAtOnce * step;
    Prefetch(pairs, kStreamAhead);
    float last[2 * kAtOnce];
    if (const int count = run.length - kAtOnce * step; __builtin_expect(count < kAtOnce, false)) {
      std::fill(std::copy_n(pairs, 2 * count, last), std::end(last), 0.0f);
      pairs = last;
    }
    const __m256 low = _mm256_loadu_ps(pairs), high = _mm256_loadu_ps(pairs + kAtOnce);
    const __m256 dx = _mm256_shuffle_ps(low, high, 0x88), dy = _mm256_shuffle_ps(low, high, 0xdd);
    const __m256 whole_x = _mm256_floor_ps(dx), whole_y = _mm256_floor_ps(dy);
    // What is too large, or NaN, becomes 2^31.
    const Ints x = column + Ints(_mm256_cvttps_epi32(whole_x));
    const Ints y = row + Ints(_mm256_cvttps_epi32(whole_y));
    const Ints outside = Ints((x >= columns) | (y >= rows));
    const Ints offset = (y * row_size + x * kColours) & ~outside;
    std::memcpy(offsets + kAtOnce * step, &offset, sizeof offset);
    others[step] = _mm256_movemask_ps(__m256(outside));
    const __m256 right = dx - whole_x, down = dy - whole_y;
    const __m256 first = _mm256_permute2f128_ps(1 - right, right, 0x20);
    const __m256 second = _mm256_permute2f128_ps(1 - right, right, 0x31);
    const __m256 first_down = _mm256_permute2f128_ps(down, down, 0x00);
    const __m256 second_down = _mm256_permute2f128_ps(down, down, 0x11);
    weights[step][0] = first * (1 - first_down), weights[step][1] = first * first_down;
    weights[step][2] = second * (1 - second_down), weights[step][3] = second * second_down;
  }

  for (int step = 0; step < steps; ++step) {
    const unsigned* at = offsets + kAtOnce * step;
    const auto taps = [&](int position) __attribute__((always_inline)) {
      const int lane = kPositionOf[position];
      const __m256* own = weights[step] + lane / 4 * 2;
      const auto spread = [i = lane % 4](__m256 v) {
        return __m256{v[i], v[i], v[i], v[i], v[4 + i], v[4 + i], v[4 + i], v[4 + i]};
      };
      return spread(own[0]) * _mm256_loadu_ps(upper + at[lane]) +
             spread(own[1]) * _mm256_loadu_ps(lower + at[lane]);
    };
    // Taps wander over too many rows for the hardware to foresee them.
    Prefetch(lower + at[0], 2 * sizeof(float) * row_size);
    Prefetch(lower + at[2], 2 * sizeof(float) * row_size);
    FLOWOPS_UNROLL for (int i = 0; i < kAtOnce; i += 2) {
      const __m256 one = taps(i), next = taps(i + 1);
      const __m256 lefts = _mm256_permute_ps(_mm256_permute2f128_ps(one, next, 0x20), 0x39);
      const __m256 both = lefts + _mm256_permute2f128_ps(one, next, 0x31);
      float* to = out + kColours * (kAtOnce * step + i);
      _mm_storeu_ps(to, _mm256_castps256_ps128(both));
      _mm_storeu_ps(to + kColours, _mm256_extractf128_ps(both, 1));
    }
    for (unsigned lanes = others[step]; lanes; lanes &= lanes - 1) {
      const int i = kAtOnce * step + kPositionOf[__builtin_ctz(lanes)];
      if (i < run.length) sample_other(i);
    }
  }
}
#else
inline bool TakesColourRuns(const WarpGeometry&) { return false; }

template <class... Arguments>
void SampleColourRun(Arguments...) {}
#endif

}  // namespace
}  // namespace flowops::FLOWOPS_TARGET
