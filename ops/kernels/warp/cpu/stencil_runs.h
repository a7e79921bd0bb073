// The order in which the stencil kernels visit positions.
#pragma once

#include <algorithm>

#include "cpu/flow_runs.h"
#include "kernels/warp/stencil.h"

namespace flowops::FLOWOPS_TARGET {
namespace {

// Successive positions of one image. Relative ones lie in one row.
struct StencilRun {
  int image, length;
  int origin[kMostAxes];
  int64_t first;  // among the positions of the whole batch
};

// A volume is cut into slabs of a few rows, each walked through all slices. What one slice has read
// is then still in the cache for the next.
class StencilRuns {
 public:
  explicit StencilRuns(const StencilGeometry& stencil)
      : stencil_(stencil),
        columns_(std::max(stencil.relative ? stencil.axes[0].size : stencil.count, 1)),
        height_(stencil.relative ? stencil.axes[1].size : 1),
        depth_(stencil.relative ? stencil.axes[2].size : 1),
        per_row_(CeilDiv(columns_, kRunLength)) {}

  int PerImage() const { return stencil_.count / columns_ * per_row_; }
  int64_t CyclesPerRun() const {
    return int64_t{std::min(columns_, kRunLength)} * stencil_.taps * (8 + stencil_.channels);
  }

  // Runs are numbered through the whole batch.
  StencilRun At(int number) const {
    constexpr int kSlabRows = 32;
    const int image = number / per_row_ / (height_ * depth_), x = number % per_row_ * kRunLength;
    const int row = number / per_row_ % (height_ * depth_);
    const int top = row / (kSlabRows * depth_) * kSlabRows, in_slab = row - top * depth_;
    const int rows = std::min(kSlabRows, height_ - top);
    const int y = top + in_slab % rows, z = in_slab / rows;
    return {image,
            std::min(kRunLength, columns_ - x),
            {stencil_.relative ? x : 0, y, z},
            ((int64_t{image} * depth_ + z) * height_ + y) * columns_ + x};
  }

  // Calls `body(number)` for every run. It may stream its results.
  template <class Body>
  void ForEach(const Threads& threads, Body body) const {
    threads.ParallelFor(stencil_.batch * PerImage(), CyclesPerRun(), [&](int64_t at, int64_t end) {
      for (; at < end; ++at) body(at);
      FinishStreams();
    });
  }

 private:
  const StencilGeometry& stencil_;
  const int columns_, height_, depth_, per_row_;
};

}  // namespace
}  // namespace flowops::FLOWOPS_TARGET
