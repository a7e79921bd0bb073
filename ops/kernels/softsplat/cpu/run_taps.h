// The taps of a run of sources, which the CPU kernels find with vectors across the run.
#pragma once

#include <algorithm>

#include "core/splat_rule.h"
#include "cpu/scatter.h"
#include "cpu/simd_quads.h"

namespace flowops::FLOWOPS_TARGET {

template <class T>
using PerTap = T[4][kRunLength];

// Calls `body(rule, i)` up to the next whole vector, in a loop that vectorises without a remainder.
template <class Body>
FLOWOPS_INLINE void ForEachLane(SplatRule rule, int count, Body body) {
  const auto loop = [&]() __attribute__((always_inline)) {
    const int end = (count + kLanes - 1) & -kLanes;
#pragma GCC ivdep
    for (int i = 0; i < end; ++i) body(rule, i);
  };
  if (rule.adds | rule.clips) return loop();
  rule.adds = rule.clips = 0;  // as constants, which spares every lane the epsilon's Exp
  loop();
}

// SplatTaps for a run, up to the next whole vector.
struct RunTaps {
  // A tap counts if it is within the band of rows and has at least the `least_weight`.
  __attribute__((noinline)) RunTaps(const FlowRun run, const Rows band, int width,
                                    const float* metrics, float least_weight) {
    for (int i = 0; i < run.length; i += kLanes) {
      Vec dx, dy;
      run.Load(i, dx, dy);
      const IntVec right = Locate(IntVec{}, dx).index, lower = Locate(IntVec{}, dy).index;
      const IntVec x = run.x + i + LaneNumbers() + right, y = run.y + lower;
      Vec along_x[2], along_y[2];
      FLOWOPS_UNROLL for (int side = 0; side < 2; ++side) {
        along_x[side] = SideWeight(side, dx, __builtin_convertvector(right, Vec));
        along_y[side] = SideWeight(side, dy, __builtin_convertvector(lower, Vec));
        Store(&across[side][i], along_x[side]);
        Store(&down[side][i], along_y[side]);
      }
      FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) {
        const IntVec tap_x = x + tap % 2, tap_y = y + tap / 2;
        const IntVec counts = Inside(tap_x, width) &
                              Inside(tap_y - band.begin, band.end - band.begin) &
                              (along_x[tap % 2] * along_y[tap / 2] >= least_weight);
        Store(&pixel[tap][i], counts ? Offsets(tap_y, width, tap_x, 1) : ~IntVec{});
      }
      if (metrics) Prefetch(metrics + run.first + i, kStreamAhead);
      Store(&metric[i], metrics
                            ? LoadFirst(metrics + run.first + i, std::min(kLanes, run.length - i))
                            : Vec{} + 1);
    }
    length = CeilDiv(run.length, kLanes) * kLanes;
  }

  FLOWOPS_INLINE float Weight(int tap, int i) const {
    return across[tap % 2][i] * down[tap / 2][i];
  }

  // Fetches what source i's neighbour in a later row will probably land on.
  template <class Pixel>
  FLOWOPS_INLINE void PrefetchBelow(const Pixel* image, int width, int i) const {
    Prefetch(image, (pixel[3][i] + 2 * int64_t{width}) * sizeof(Pixel));
  }

  alignas(64) PerTap<int> pixel;  // -1 for a tap that does not count
  float across[2][kRunLength], down[2][kRunLength], metric[kRunLength];
  int length;
};

// The totals that the taps of a run land on. They mean nothing for a tap that does not count.
struct RunTotals {
  // Reads only a band of `totals`, which may be null. Two taps side by side are one Quad.
  __attribute__((noinline)) RunTotals(const RunTaps& taps, const SplatTotal* totals, Rows band,
                                      int width) {
    const int begin = band.begin * width, end = band.end * width;
    SplatTotal spare[2] = {};
    const bool has_pair = totals && end - begin > 1;
    if (totals) spare[0] = totals[begin];
    const float* first = has_pair ? &totals[begin].largest : &spare[0].largest;
    const int last_pair = has_pair ? end - begin - 2 : 0;
    for (int tap = 0; tap < 4; tap += 2) {
      alignas(64) int pair[kRunLength];
      for (int i = 0; i < taps.length; ++i) {
        const int left = std::max(taps.pixel[tap][i], taps.pixel[tap + 1][i] - 1) - begin;
        pair[i] = std::min(std::max(left, 0), last_pair);
      }
      for (int i = 0; i < taps.length; i += kLanes) {
        Vec quads[4], fields[4];
        FLOWOPS_UNROLL for (int k = 0; k < 4; ++k) {
          const int* pairs = pair + i + k * kQuads;
          quads[k] = GatherQuads([&](int q) { return first + 2 * int64_t{pairs[q]}; });
          if (tap) Prefetch(first, (pairs[0] + 2 * int64_t{width}) * sizeof(SplatTotal));
        }
        SplitQuads(quads, fields);
        FLOWOPS_UNROLL for (int side = 0; side < 2; ++side) {
          const IntVec is_left = LoadInts(&taps.pixel[tap + side][i]) == LoadInts(pair + i) + begin;
          Store(&largest[tap + side][i], is_left ? fields[0] : fields[2]);
          Store(&weight[tap + side][i], is_left ? fields[1] : fields[3]);
        }
      }
    }
  }

  alignas(64) PerTap<float> largest, weight;
};

}  // namespace flowops::FLOWOPS_TARGET
