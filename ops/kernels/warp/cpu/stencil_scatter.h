// The image's gradient, for every interpolation and border, of images and of volumes. A thread owns
// a band of rows, and visits in order the runs that reach it. So no thread count changes a sum.
#pragma once

#include <vector>

#include "kernels/warp/cpu/add_tap.h"
#include "kernels/warp/cpu/stencil_taps.h"

namespace flowops::FLOWOPS_TARGET {
namespace {

// Elements of one image, in whole rows.
struct Band {
  int begin, end;
};

// The rows of an image, or the slices of a volume, that the taps along its last axis reach.
template <int K>
Band ReachOf(const StencilGeometry& stencil, const AxisTaps<K>& taps) {
  Band band{INT_MAX, 0};
  for (int lane = 0; lane < kLanes; ++lane) {
    band = {std::min(band.begin, taps.least[lane]), std::max(band.end, taps.most[lane])};
  }
  return {band.begin, band.end + stencil.axes[stencil.dimensions - 1].stride};
}

template <int K>
Band FindReach(const StencilGeometry& stencil, const float* positions, const StencilRun& run) {
  AxisTaps<K> taps;
  alignas(64) int lands[kRunLength] = {};
  taps.Find(stencil, stencil.dimensions - 1, run, {positions, stencil.dimensions, run}, lands);
  return ReachOf(stencil, taps);
}

// The rows of a run's stencils that one band must add.
template <int K>
struct BandRows {
  static constexpr int kRows = RunTaps<K>::kRows;

  BandRows(const RunTaps<K>& taps, bool is_volume, Band band) {
    for (int i = 0; i < taps.length; i += kLanes) {
      FLOWOPS_UNROLL for (int row = 0; row < kRows; ++row) {
        const IntVec offset = taps.Rows(row, i);
        const IntVec counts = Inside(offset - band.begin, band.end - band.begin) &
                              LoadInts(taps.lands + i) & -int{row < K || is_volume};
        Store(offsets[row] + i, offset | ~counts);
        Vec weight = K == 1 ? Vec{} + 1 : Load(taps.axes[1].weights[row % K] + i);
        if (K == 2) weight *= Load(taps.axes[2].weights[row / K] + i);
        Store(weights[row] + i, weight);
      }
    }
  }

  // Calls `add(offset, weight)` for the rows of position i.
  template <class Add>
  FLOWOPS_INLINE void ForEach(int i, Add add) const {
    FLOWOPS_UNROLL for (int row = 0; row < kRows; ++row) {
      if (offsets[row][i] >= 0) add(offsets[row][i], weights[row][i]);
    }
  }

  alignas(64) int offsets[kRows][kRunLength];  // or -1
  float weights[kRows][kRunLength];
};

// kChannels is 0 where the count is not a constant. Otherwise a row of taps is added in one piece.
template <int K, int kChannels>
__attribute__((noinline)) void AddStencils(const StencilGeometry& stencil, const RunTaps<K>& taps,
                                           const BandRows<K>& rows,
                                           const float* __restrict gradients,
                                           float* __restrict image) {
  const int channels = kChannels ? kChannels : stencil.channels, length = taps.length;
  const int64_t ahead = stencil.axes[stencil.dimensions - 1].stride * sizeof(float);
  // Neighbours' rows overlap in part, and a load would have to wait for such a store.
  constexpr int kApart = kChannels && K > 1 ? 8 : 1;
  for (int start = 0; start < kApart; ++start) {
    for (int64_t i = start; i < length; i += kApart) {
      const float* gradient = gradients + i * channels;
      const auto across = [&](int x) { return K == 1 ? 1 : taps.axes[0].weights[x][i]; };
      float* const left = image + taps.Column(0, i);
      for (int c = 0; c < channels && start % 4 == 0; c += kLineFloats) {
        Prefetch(left + c, ahead + rows.offsets[rows.kRows - 1][i] * int64_t{sizeof(float)});
        Prefetch(gradient + c, kStreamAhead);
      }
      if (kChannels && taps.Column(K - 1, i) - taps.Column(0, i) == (K - 1) * kChannels) {
        float line[K * std::max(kChannels, 1)];
        FLOWOPS_UNROLL for (int e = 0; e < K * kChannels; ++e) {
          line[e] = across(e / channels) * gradient[e % channels];
        }
        rows.ForEach(i, [&](int offset, float weight) __attribute__((always_inline)) {
          AddTap(left + offset, line, weight, K * kChannels);
        });
        continue;
      }
#pragma GCC unroll 1
      for (int x = 0; x < K; ++x) {
        float* const column = image + taps.Column(x, i);
        rows.ForEach(i, [&](int offset, float weight) __attribute__((always_inline)) {
          AddTap(column + offset, gradient, weight * across(x), channels);
        });
      }
    }
  }
}

// Rows are cleared just before the first run that reaches them, so that they are in the cache.
template <int K>
void AddRun(const StencilGeometry& stencil, const CpuCall& call, const StencilRun& run, Band band,
            int& cleared) {
  const RunTaps<K> taps(stencil, call.inputs[1].as(), run);
  float* sums = call.outputs[0].as() + run.image * stencil.ImageSize();
  const int end = std::min(ReachOf(stencil, taps.axes[stencil.dimensions - 1]).end, band.end);
  if (cleared < end) std::fill(sums + cleared, sums + end, 0.0f), cleared = end;
  const int channels = stencil.channels;
  const auto add = channels == 1   ? AddStencils<K, 1>
                   : channels == 2 ? AddStencils<K, 2>
                   : channels == 3 ? AddStencils<K, 3>
                                   : AddStencils<K, 0>;
  add(stencil, taps, {taps, stencil.dimensions == 3, band},
      call.inputs[2].as() + run.first * channels, sums);
}

void ScatterStencils(const StencilGeometry& stencil, const CpuCall& call) {
  const StencilRuns runs(stencil);
  const int per_image = runs.PerImage(), row_size = stencil.axes[1].stride;
  const int64_t rows = stencil.ImageSize() / row_size;
  const int64_t bands = std::min<int64_t>(rows, CeilDiv(call.threads.count, stencil.batch));
  std::vector<Band> reached(stencil.batch * per_image, Band{0, INT_MAX});
  if (bands > 1) {
    runs.ForEach(call.threads, [&](int number) {
      stencil.WithTaps([&](auto taps) {
        reached[number] = FindReach<taps>(stencil, call.inputs[1].as(), runs.At(number));
      });
    });
  }
  const int64_t cycles = (runs.CyclesPerRun() * per_image + stencil.ImageSize() / 4) / bands + 1;
  call.threads.ParallelFor(stencil.batch * bands, cycles, [&](int64_t task, int64_t end) {
    for (; task < end; ++task) {
      const int image = task / bands;
      const Band band{static_cast<int>(rows * (task % bands) / bands * row_size),
                      static_cast<int>(rows * (task % bands + 1) / bands * row_size)};
      int cleared = band.begin;
      for (int number = image * per_image; number < (image + 1) * per_image; ++number) {
        if (reached[number].begin >= band.end || reached[number].end <= band.begin) continue;
        stencil.WithTaps(
            [&](auto taps) { AddRun<taps>(stencil, call, runs.At(number), band, cleared); });
      }
      float* sums = call.outputs[0].as() + image * stencil.ImageSize();
      std::fill(sums + cleared, sums + band.end, 0.0f);
    }
  });
}

}  // namespace
}  // namespace flowops::FLOWOPS_TARGET
