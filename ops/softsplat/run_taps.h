// The taps of a run of sources, which the CPU kernels find with vectors across the run.
#pragma once

#include <algorithm>

#include "common/flow_runs.h"
#include "softsplat/splat_rule.h"

namespace flowops::FLOWOPS_TARGET {

template <class T>
using PerTap = T[4][kRunLength];

// The taps of a run that fall within a band of rows.
struct RunTaps {
  RunTaps(const FlowRun run, const Rows band, int width, const float* metrics) {
#pragma GCC ivdep
    for (int i = 0; i < run.length; ++i) {
      const SplatTaps taps(run.x + i, run.y, run.flow[2 * i], run.flow[2 * i + 1]);
      FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) {
        pixel[tap][i] = taps.Pixel(tap, band.begin, band.end, width);
        weight[tap][i] = taps.Weight(tap);
        reached[tap][i] = weight[tap][i] >= kLeastWeight ? pixel[tap][i] : -1;
      }
    }
    if (!metrics) std::fill_n(ones, kRunLength, 1.0f);
    metric = metrics ? metrics + run.first : ones;
  }

  // Fetches what the next row of sources will probably land on, from an image of `pixel_bytes` a
  // pixel. Taps wander over too many rows for the hardware to foresee them.
  FLOWOPS_INLINE void PrefetchBelow(const void* image, int pixel_bytes, int length,
                                    int width) const {
    const auto below = reinterpret_cast<uintptr_t>(image) + int64_t{width} * pixel_bytes;
    for (int i = 0; i < length; i += 2) {
      __builtin_prefetch(reinterpret_cast<void*>(below + int64_t{pixel[3][i]} * pixel_bytes), 0, 2);
    }
  }

  alignas(64) PerTap<int> pixel, reached;  // -1 outside; the second also where the weight is 0
  PerTap<float> weight;
  float ones[kRunLength];
  const float* metric;
};

}  // namespace flowops::FLOWOPS_TARGET
