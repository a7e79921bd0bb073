// Finds the taps of a run of positions, axis by axis, with vectors across the positions.
#pragma once

#include <climits>

#include "kernels/warp/cpu/stencil_runs.h"

namespace flowops::FLOWOPS_TARGET {
namespace {

// A run's positions, an array for each axis. Lanes past its end are 0.
struct RunPositions {
  __attribute__((noinline)) RunPositions(const float* positions, int dimensions,
                                         const StencilRun& run) {
    for (int i = 0; i < run.length; i += kLanes) {
      const float* from = positions + (run.first + i) * dimensions;
      Vec parts[kMostAxes] = {};
      FLOWOPS_UNROLL for (int part = 0; part < kMostAxes; ++part) {
        const int floats = part < dimensions ? dimensions * (run.length - i) - part * kLanes : 0;
        if (floats <= 0) break;
        Prefetch(from + part * kLanes, kStreamAhead);
        parts[part] =
            floats >= kLanes ? Load(from + part * kLanes) : LoadFirst(from + part * kLanes, floats);
      }
      if (dimensions == 2) {
        Unzip(parts[0], parts[1], parts[0], parts[1]);
        Store(along[0] + i, parts[0]), Store(along[1] + i, parts[1]);
        continue;
      }
      FLOWOPS_UNROLL for (int axis = 0; axis < kMostAxes; ++axis) {
        const IntVec picks = 3 * LaneNumbers() + axis;
        Store(along[axis] + i,
              Permute(Permute(parts[0], parts[1], picks & (2 * kLanes - 1)), parts[2],
                      picks < 2 * kLanes ? LaneNumbers() : picks - kLanes));
      }
    }
  }

  alignas(64) float along[kMostAxes][kRunLength];
};

// The taps along one axis. All lie in the image, and one that does not count has no weight.
template <int K>
struct AxisTaps {
  // Clears `lands` for a position that reads nothing.
  __attribute__((noinline)) void Find(const StencilGeometry& stencil, int index,
                                      const StencilRun& run, const RunPositions& positions,
                                      int* lands) {
    const StencilAxis axis = stencil.axes[index];
    const float cubic_slope = stencil.cubic_slope;
    const int step = index == 0 && stencil.relative;
    IntVec origin = run.origin[index] + step * LaneNumbers(), low = IntVec{} + INT_MAX, high{};
    for (int i = 0, length = run.length; i < length; i += kLanes, origin += step * kLanes) {
      const Vec position = Load(positions.along[index] + i);
      const Cells cells = Locate(origin, position);
      const IntVec first =
          K == 1 ? cells.index - (cells.fraction >= 0.5f) : cells.index - (K / 2 - 1);
      Store(firsts + i, first);
      if (K > 1) Store(fractions + i, cells.fraction);
      const AxisWeights<K, Vec> found = WeightsOf(axis, cubic_slope, first, cells.fraction);
      FLOWOPS_UNROLL for (int k = 0; k < K; ++k) {
        if (K > 1) Store(weights[k] + i, found.weights[k]);
        Store(offsets[k] + i,
              Min(Max(first + k, IntVec{}), IntVec{} + axis.size - 1) * axis.stride);
      }
      if (!axis.period) {  // what Fold does, for all lanes at once
        const IntVec landed =
            axis.clamps ? position == position : Inside(first + (K - 1), axis.size + (K - 1));
        Store(lands + i, LoadInts(lands + i) & landed);
      } else if (Any(~Inside(first, std::max(axis.size - K + 1, 0)))) {
        FoldLanes(axis, positions.along[index], i, lands);
      }
      FLOWOPS_UNROLL for (int k = 0; k < K; ++k) {
        low = Min(low, LoadInts(offsets[k] + i)), high = Max(high, LoadInts(offsets[k] + i));
      }
    }
    least = low, most = high;
  }

  // The third axis of an image.
  void Flatten() {
    least = most = IntVec{};
    for (int i = 0; i < kRunLength; i += kLanes) {
      for (int k = 0; k < K; ++k) Store(offsets[k] + i, IntVec{});
      if (K == 1) continue;
      for (int k = 0; k < K; ++k) Store(weights[k] + i, Vec{} + float(k == 0));
      Store(firsts + i, IntVec{}), Store(fractions + i, Vec{});
    }
  }

  static FLOWOPS_INLINE AxisWeights<K, Vec> WeightsOf(const StencilAxis& axis, float cubic_slope,
                                                      IntVec first, Vec fraction) {
    AxisWeights<K, Vec> found;
    found.Set(fraction, cubic_slope);
    if (axis.period || axis.clamps) return found;
    for (int k = 0; k < K; ++k) found.kept[k] = Inside(first + k, axis.size) ? Vec{} + 1 : Vec{};
    found.DropOthers();
    return found;
  }

  __attribute__((noinline)) void FoldLanes(const StencilAxis& axis, const float* positions,
                                           int begin, int* lands) {
#pragma GCC unroll 1
    for (int i = begin; i < begin + kLanes; ++i) {
      if (axis.Holds<K>(firsts[i])) continue;
      int folded[K];
      float kept[K];
      if (!axis.Fold(firsts[i], positions[i], folded, kept)) lands[i] = 0;
      for (int k = 0; k < K; ++k) offsets[k][i] = folded[k];
    }
  }

  IntVec least, most;  // of the offsets
  int offsets[K][kRunLength], firsts[kRunLength];
  float weights[K][kRunLength], fractions[kRunLength];
};

// A stencil is kRows rows of K taps. They count through y first, and then through z.
template <int K>
struct RunTaps {
  static constexpr int kRows = kPlanesOf<K> * K;

  RunTaps(const StencilGeometry& stencil, const float* all_positions, const StencilRun& run)
      : length(run.length) {
    const RunPositions positions(all_positions, stencil.dimensions, run);
    std::fill_n(lands, kRunLength, -1);
    for (int axis = 0; axis < stencil.dimensions; ++axis) {
      axes[axis].Find(stencil, axis, run, positions, lands);
    }
    if (K < 4 && stencil.dimensions == 2) axes[2].Flatten();
  }

  FLOWOPS_INLINE int Column(int x, int i) const { return axes[0].offsets[x][i]; }
  FLOWOPS_INLINE int Row(int row, int i) const {
    return axes[1].offsets[row % K][i] + (K < 4 ? axes[2].offsets[row / K][i] : 0);
  }

  // These are for a vector of positions from i on.
  FLOWOPS_INLINE IntVec Columns(int x, int i) const { return LoadInts(axes[0].offsets[x] + i); }
  FLOWOPS_INLINE IntVec Rows(int row, int i) const {
    const IntVec in_plane = LoadInts(axes[1].offsets[row % K] + i);
    return K < 4 ? in_plane + LoadInts(axes[2].offsets[row / K] + i) : in_plane;
  }

  // Whether any tap may lie past `offset`.
  bool Passes(int offset) const {
    return Any(axes[0].most + axes[1].most + (K < 4 ? axes[2].most : IntVec{}) > offset);
  }

  AxisTaps<K> axes[kMostAxes];
  alignas(64) int lands[kRunLength];  // 0 for a position that reads nothing
  const int length;
};

}  // namespace
}  // namespace flowops::FLOWOPS_TARGET
