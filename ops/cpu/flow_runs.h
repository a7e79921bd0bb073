// For a CPU kernel: loops over a flow field in short runs of one row.
#pragma once

#include <algorithm>

#include "cpu/simd_positions.h"
#include "cpu/simd_streams.h"

namespace flowops::FLOWOPS_TARGET {

constexpr int kRunLength = 128;

struct FlowRun {
  // The flow of a vector of pixels from i on; 0 past the end.
  FLOWOPS_INLINE void Load(int i, Vec& dx, Vec& dy) const {
    Prefetch(flow + 2 * i, kStreamAhead);
    if (kLanes == kLineFloats) Prefetch(flow + 2 * i + kLanes, kStreamAhead);
    LoadPairs(flow + 2 * i, length - i, dx, dy);
  }

  int image, y, x, length;
  int64_t first;      // among the pixels of the whole batch
  const float* flow;  // of the first pixel
};

class FlowRuns {
 public:
  FlowRuns(const Threads& threads, const Shape& shape, const float* flow, int64_t cycles_per_pixel)
      : threads(threads),
        batch(shape[0]),
        per_image(shape[1] * CeilDiv(shape[2], kRunLength)),
        cycles_per_run(cycles_per_pixel * std::min<int64_t>(shape[2], kRunLength)),
        flow_(flow),
        height_(shape[1]),
        width_(shape[2]) {}

  // Runs are numbered through the whole batch.
  FlowRun At(int number) const {
    const int per_row = CeilDiv(width_, kRunLength);
    const int row = number / per_row, x = number % per_row * kRunLength;
    const int length = std::min(kRunLength, width_ - x);
    const int64_t first = int64_t{row} * width_ + x;
    return {row / height_, row % height_, x, length, first, flow_ + 2 * first};
  }

  // Calls `body(run)` for every run. It may stream its results.
  template <class Body>
  void ForEach(Body body) const {
    threads.ParallelFor(batch * per_image, cycles_per_run, [&](int64_t begin, int64_t end) {
      for (int number = begin; number < end; ++number) body(At(number));
      FinishStreams();
    });
  }

  const Threads& threads;
  const int batch, per_image;
  const int64_t cycles_per_run;

 private:
  const float* flow_;
  int height_, width_;
};

}  // namespace flowops::FLOWOPS_TARGET
