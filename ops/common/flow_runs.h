// For a *_cpu.cc: loops over a flow field in short runs of one row.
#pragma once

#include <algorithm>

#include "common/bilinear.h"
#include "common/scatter.h"

namespace flowops {
namespace FLOWOPS_TARGET {

constexpr int kRunLength = 128;

struct FlowRun {
  int image, y, x, length;
  int64_t first;      // among the pixels of the whole batch
  const float* flow;  // of the first pixel
};

class FlowRuns {
 public:
  FlowRuns(const Threads& threads, const Shape& shape, const float* flow, int64_t cycles_per_pixel)
      : threads_(threads),
        flow_(flow),
        batch_(shape[0]),
        height_(shape[1]),
        width_(shape[2]),
        per_row_(CeilDiv(width_, kRunLength)),
        cycles_per_run_(cycles_per_pixel * std::min(width_, kRunLength)) {}

  // Calls `body(run)` for every run.
  template <class Body>
  void ForEach(Body body) const {
    const int per_image = height_ * per_row_;
    threads_.ParallelFor(batch_ * per_image, cycles_per_run_, [&](int64_t begin, int64_t end) {
      for (int i = begin; i < end; ++i) body(At(i / per_image, i % per_image));
    });
  }

  // ScatterInBands, with `scatter(run, band)`, for pixels that touch only rows within `radius` of
  // the one they land in.
  template <class Clear, class Body>
  void Scatter(int radius, Clear clear, Body scatter) const {
    const auto reach = [&](int image, int index) {
      const FlowRun run = At(image, index);
      int lowest = kMaxElements, highest = -kMaxElements;
      for (int i = 0; i < run.length; ++i) {
        const int row = Locate(run.y, run.flow[2 * i + 1]).index;
        lowest = std::min(lowest, row);
        highest = std::max(highest, row);
      }
      return Rows{lowest - radius, highest + radius + 1};
    };
    ScatterInBands(threads_, batch_, height_ * per_row_, height_, cycles_per_run_, reach, clear,
                   [&](int image, int index, Rows band) { scatter(At(image, index), band); });
  }

 private:
  FlowRun At(int image, int index) const {
    const int y = index / per_row_, x = index % per_row_ * kRunLength;
    const int64_t first = (int64_t{image} * height_ + y) * width_ + x;
    return {image, y, x, std::min(kRunLength, width_ - x), first, flow_ + 2 * first};
  }

  const Threads& threads_;
  const float* flow_;
  int batch_, height_, width_, per_row_;
  int64_t cycles_per_run_;
};

}  // namespace FLOWOPS_TARGET
}  // namespace flowops
