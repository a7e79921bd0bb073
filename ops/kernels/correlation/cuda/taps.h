// Sums over the taps of a kernel, which lead from pointwise costs to costs and, transposed, from
// the gradient of the costs to that of the pointwise costs.
#pragma once

#include "kernels/correlation/cuda/pointwise.h"
#include "kernels/correlation/cuda/registers.h"

namespace flowops {

inline CorrelationGeometry PointwiseGeometry(CorrelationGeometry g) {
  for (CorrelationAxis* axis : {&g.y, &g.x}) {
    axis->kernel = axis->stride = 1;
    axis->padding = 0;
    axis->outputs = axis->size;
  }
  return g;
}

// Calls `body(own rows, stored rows)` for each pass.
template <class Body>
void ForEachPass(const CorrelationGeometry& g, const CorrelationPasses& passes, Body body) {
  const int64_t rows = g.batch * g.y.size;
  const auto clamp = [&](int64_t row) -> int { return std::clamp<int64_t>(row, 0, rows); };
  for (int64_t begin = 0; begin < rows; begin += passes.own_rows) {
    const int64_t end = begin + passes.own_rows;
    body(RowRange{clamp(begin), clamp(end)},
         RowRange{clamp(begin - passes.above), clamp(end + passes.below)});
  }
}

// A lane loads kTapRounds channels of kTapsAtOnce taps before it adds them.
constexpr int kTapRounds = 3, kTapsAtOnce = 3;

// A warp owns one pixel of `to`, which holds `rows`. `from` starts at its row `from_top`.
template <class T, bool kTransposed>
__global__ void SumTapsKernel(CorrelationGeometry g, Divisor width, Divisor height, float scale,
                              const T* __restrict__ from, int from_top, T* __restrict__ to,
                              RowRange rows) {
  const int64_t pixel = GlobalThread() / kWarp;
  unsigned index = pixel;
  const int x = width.Take(index);
  if (index >= rows.Count()) return;
  index += rows.begin;
  const int y = height.Take(index), n = index, depth = g.OutputChannels();
  const int from_height = kTransposed ? g.y.outputs : g.y.size;
  const int from_width = kTransposed ? g.x.outputs : g.x.size;
  for (int channel = threadIdx.x % kWarp; channel < depth; channel += kTapRounds * kWarp) {
    float sums[kTapRounds] = {};
    for (int a = 0; a < g.y.kernel; ++a) {
      const int tap_y = kTransposed ? g.y.Output(y, a) : g.y.Source(y, a);
      if (!Inside(tap_y, from_height)) continue;
      const unsigned row = (n * from_height + tap_y - from_top) * from_width;
      for (int left = 0; left < g.x.kernel; left += kTapsAtOnce) {
        Fetched<T, 1> terms[kTapsAtOnce][kTapRounds];
#pragma unroll
        for (int b = 0; b < kTapsAtOnce; ++b) {
          const int tap_x = kTransposed ? g.x.Output(x, left + b) : g.x.Source(x, left + b);
          const bool exists = left + b < g.x.kernel && Inside(tap_x, from_width);
          const T* term = from + ((row + tap_x) * depth + channel);
#pragma unroll
          for (int k = 0; k < kTapRounds; ++k) {
            terms[b][k].Fetch(exists & (k * kWarp < depth - channel), term + k * kWarp);
          }
        }
#pragma unroll
        for (int i = 0; i < kTapsAtOnce * kTapRounds; ++i) {
          sums[i % kTapRounds] += terms[i / kTapRounds][i % kTapRounds][0];
        }
      }
    }
#pragma unroll
    for (int k = 0; k < kTapRounds; ++k) {
      if (k * kWarp < depth - channel) to[pixel * depth + channel + k * kWarp] = T(scale * sums[k]);
    }
  }
}

template <bool kTransposed, class T>
void SumTaps(const GpuCall& call, const CorrelationGeometry& g, float scale, const T* from,
             int from_top, T* to, RowRange rows) {
  const int width = kTransposed ? g.x.size : g.x.outputs;
  LaunchThreads(call, SumTapsKernel<T, kTransposed>, int64_t{rows.Count()} * width * kWarp, g,
                Divisor(width), Divisor(kTransposed ? g.y.size : g.y.outputs), scale, from,
                from_top, to, rows);
}

}  // namespace flowops
