// For the CPU kernels. With a kernel, stride or padding, the costs are sums of pointwise costs,
// which are much faster to compute. Those are held for one slab of an image's rows at a time.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "cpu/simd.h"
#include "kernels/correlation/correlation.h"

namespace flowops::FLOWOPS_TARGET {

// A large stride would leave too many of the pointwise costs unused.
inline bool IsWorthPooling(const CorrelationGeometry& g) {
  const double pairs = 1.0 * g.y.outputs * g.y.kernel * g.x.outputs * g.x.kernel;
  const double pixels = 1.0 * g.y.size * g.x.size;
  return !g.IsPointwise() && pixels <= 3 * pairs && pixels * g.OutputChannels() <= kMaxElements;
}

// The rows [begin, end) of image n and all that they are paired with, as a pointwise correlation.
struct Slab {
  static int Reach(const CorrelationGeometry& g) {
    return std::max(std::abs(g.y.shift), std::abs(g.y.MirroredShift()));
  }
  // About 16 MB of costs, but several times the rows that neighbouring slabs share.
  static int Rows(const CorrelationGeometry& g) {
    const int shared = 2 * Reach(g) + (g.y.kernel - 1) * g.y.dilation + 1;
    return std::max(4 * shared, (4 << 20) / g.x.size / g.OutputChannels());
  }

  Slab(const CorrelationGeometry& g, const CpuCall& whole, int n, int begin, int end)
      : top(std::clamp(begin - Reach(g), 0, g.y.size - 1)), geometry(g), call(whole) {
    geometry.batch = 1;
    geometry.y.size = std::clamp(end + Reach(g), top + 1, g.y.size) - top;
    for (CorrelationAxis* axis : {&geometry.y, &geometry.x}) {
      axis->outputs = axis->size;
      axis->kernel = axis->stride = 1;
      axis->padding = 0;
    }
    for (int map = 0; map < 2; ++map) {
      call.inputs[map] = Pixels(whole.inputs[map].as() + g.Offset(n, top, 0), g.channels);
    }
  }

  int64_t Size(int depth) const { return int64_t{geometry.y.size} * geometry.x.size * depth; }
  Buffer Pixels(float* data, int depth) const { return {data, DType::kFloat32, Size(depth)}; }

  int top;
  CorrelationGeometry geometry;
  CpuCall call;
};

// Sets each pixel of `to` to the sum over the kernel of `tap(row, column, a, b)`, a pixel or null.
template <class Tap>
void SumTaps(const CorrelationGeometry& g, const Threads& threads, int rows, int columns, float* to,
             Tap tap) {
  const int depth = g.OutputChannels();
  const int64_t cycles = int64_t{g.y.kernel} * g.x.kernel * (8 + depth / kLanes);
  threads.ParallelFor(int64_t{rows} * columns, cycles, [&](int64_t begin, int64_t end) {
    std::vector<const float*> taps(g.y.kernel * g.x.kernel);
    for (int pixel = begin; pixel < end; ++pixel) {
      int count = 0;
      for (int a = 0; a < g.y.kernel; ++a) {
        for (int b = 0; b < g.x.kernel; ++b) {
          if (const float* found = tap(pixel / columns, pixel % columns, a, b))
            taps[count++] = found;
        }
      }
      ForEachVector(depth, [&](int c, auto load, auto store) {
        Vec total{};
        for (int i = 0; i < count; ++i) total += load(taps[i] + c);
        store(to + int64_t{pixel} * depth + c, total);
      });
    }
  });
}

}  // namespace flowops::FLOWOPS_TARGET
