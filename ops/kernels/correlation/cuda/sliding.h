// Pointwise correlation without tensor cores. A thread owns a run of lattice points in one row and
// slides along their partners, so that each one it loads serves the whole run. Neighbouring lanes
// take neighbouring channels, which suits many narrow groups.
#pragma once

#include "kernels/correlation/cuda/pointwise.h"
#include "kernels/correlation/cuda/registers.h"

namespace flowops {

constexpr int kSlidingThreads = 128;
constexpr int kRunPoints = 4, kRunShifts = 9, kRunPartners = kRunPoints + kRunShifts - 1;

// Numbers the runs in a range of rows.
class RunGrid {
 public:
  struct Run {
    int batch_row, y, x;
  };

  RunGrid(const CorrelationGeometry& g, RowRange rows)
      : rows_(rows),
        width_(kRunPoints * g.x.step),
        lattices_(g.x.Lattices()),
        across_(CeilDiv(g.x.size, width_)),
        height_(g.y.size) {}

  int64_t Count() const { return int64_t{rows_.Count()} * across_.value * lattices_.value; }

  __device__ __forceinline__ Run Find(unsigned index) const {
    int x = lattices_.Take(index);
    x += across_.Take(index) * width_;
    const int batch_row = index += rows_.begin;
    return {batch_row, height_.Take(index), x};
  }

 private:
  RowRange rows_;
  int width_;
  Divisor lattices_, across_, height_;
};

// N channels of kCount lattice points from pixel x on, in the row and channel at `offset`.
template <int kCount, int N, class T>
__device__ __forceinline__ void LoadPoints(const CorrelationGeometry& g, const T* map,
                                           unsigned offset, int x,
                                           Fetched<T, N> (&points)[kCount]) {
  const unsigned per_x = g.channels;
#pragma unroll
  for (int k = 0; k < kCount; ++k) {
    points[k].Fetch(Inside(x + k * g.x.step, g.x.size),
                    map + (offset + x * per_x + k * (g.x.step * per_x)));
  }
}

// Calls `body(point of the run, shift, channel)`.
template <int N, class Body>
__device__ __forceinline__ void ForEachProduct(Body body) {
#pragma unroll
  for (int i = 0; i < N * kRunShifts * kRunPoints; ++i) {
    body(i / N % kRunPoints, i / N / kRunPoints, i % N);
  }
}

// A thread computes kRunShifts neighbouring displacements of one group.
template <class T, int N>
__global__ void __launch_bounds__(kSlidingThreads, 4)
    SlidingCostKernel(CorrelationGeometry g, RunGrid grid, Divisor groups, Divisor patch_across,
                      Divisor patch_down, CostTensors<T> tensors) {
  unsigned index = GlobalThread();
  const int group = groups.Take(index), left = kRunShifts * patch_across.Take(index);
  const int i = patch_down.Take(index);
  const RunGrid::Run run = grid.Find(index);
  if (!tensors.rows.Holds(run.batch_row)) return;
  const int shifts = g.x.patch - left, channels = groups.Divide(g.channels);

  float sums[kRunPoints][kRunShifts] = {};
  if (Inside(run.y + g.y.Shift(i), g.y.size)) {
    const int own_row = g.Offset(0, run.batch_row, 0);
    const int partner_row = g.Offset(0, run.batch_row + g.y.Shift(i), 0);
#pragma unroll 1
    for (int c = group * channels; c < (group + 1) * channels; c += N) {
      Fetched<T, N> own[kRunPoints], partners[kRunPartners];
      LoadPoints(g, tensors.first, own_row + c, run.x, own);
      LoadPoints(g, tensors.second, partner_row + c, run.x + g.x.Shift(left), partners);
      ForEachProduct<N>([&](int p, int j, int e) { sums[p][j] += own[p][e] * partners[p + j][e]; });
    }
  }

#pragma unroll
  for (int p = 0; p < kRunPoints; ++p) {
    const int x = run.x + p * g.x.step;
    if (x >= g.x.size) break;
    const int pixel = (run.batch_row - tensors.rows.begin) * g.x.size + x;
    T* costs = tensors.costs + ((pixel * g.y.patch + i) * g.x.patch + left) * g.groups + group;
#pragma unroll
    for (int j = 0; j < kRunShifts; ++j) {
      if (j < shifts) costs[j * g.groups] = T(g.scale * sums[p][j]);
    }
  }
}

// A thread computes N channels. The sides take turns by block, so that they share weights in L2.
template <class T, int N>
__global__ void __launch_bounds__(kSlidingThreads, 4)
    SlidingGradientKernel(CorrelationGeometry g, RunGrid grid, Divisor sides, Divisor packs,
                          Divisor group_channels, GradientTensors<T> tensors) {
  unsigned block = blockIdx.x;
  const bool of_second = tensors.IsOfSecond(sides.Take(block));
  unsigned index = block * blockDim.x + threadIdx.x;
  const int channel = N * packs.Take(index), group = group_channels.Divide(channel);
  const RunGrid::Run run = grid.Find(index);
  if (!tensors.rows.Holds(run.batch_row)) return;
  const Side side(g, of_second, tensors.weights_top);

  Pack<float, N> sums[kRunPoints] = {};
#pragma unroll 1
  for (int i = 0; i < g.y.patch; ++i) {
    const int shift = side.shift_y + i * g.y.step;
    if (!Inside(run.y + shift, g.y.size)) continue;
    const int row = g.Offset(0, run.batch_row + shift, 0) + channel;
#pragma unroll 1
    for (int left = 0; left < g.x.patch; left += kRunShifts) {
      const int x = run.x + side.shift_x + left * g.x.step;
      const unsigned corner = side.Weight(run.batch_row, run.x, i, left) + group;
      Fetched<T, 1> weights[kRunPoints][kRunShifts];
      ForEachProduct<1>([&](int p, int j, int) {
        const int shifts = run.x + p * g.x.step < g.x.size ? g.x.patch - left : 0;
        const unsigned offset = corner + p * (g.x.step * side.per_x) + j * side.per_j;
        weights[p][j].Fetch((j < shifts) & Inside(x + (p + j) * g.x.step, g.x.size),
                            tensors.weights + Pinned(offset));
      });
      Fetched<T, N> partners[kRunPartners];
      LoadPoints(g, tensors.Partners(of_second), row, x, partners);
      ForEachProduct<N>(
          [&](int p, int j, int e) { sums[p][e] += weights[p][j][0] * partners[p + j][e]; });
    }
  }

#pragma unroll
  for (int p = 0; p < kRunPoints; ++p) {
    const int x = run.x + p * g.x.step;
    if (x >= g.x.size) break;
#pragma unroll
    for (int e = 0; e < N; ++e) sums[p][e] *= g.scale;
    Store(tensors.Output(of_second) + g.Offset(0, run.batch_row, x) + channel, sums[p]);
  }
}

template <class T>
void LaunchSlidingCosts(const GpuCall& call, const CorrelationGeometry& g,
                        const CostTensors<T>& tensors) {
  const RunGrid grid(g, tensors.rows);
  const int across = CeilDiv(g.x.patch, kRunShifts);
  WithAccessWidth<float>(g.GroupChannels(), [&](auto width) {
    Launch(call, SlidingCostKernel<T, decltype(width)::value>,
           CeilDiv(grid.Count() * g.y.patch * across * g.groups, kSlidingThreads), kSlidingThreads,
           0, g, grid, Divisor(g.groups), Divisor(across), Divisor(g.y.patch), tensors);
  });
}

template <class T>
void LaunchSlidingGradients(const GpuCall& call, const CorrelationGeometry& g,
                            const GradientTensors<T>& tensors) {
  const RunGrid grid(g, tensors.rows);
  WithAccessWidth<float>(g.GroupChannels(), [&](auto width) {
    constexpr int N = decltype(width)::value;
    Launch(call, SlidingGradientKernel<T, N>,
           CeilDiv(grid.Count() * g.channels / N, kSlidingThreads) * tensors.Sides(),
           kSlidingThreads, 0, g, grid, Divisor(tensors.Sides()), Divisor(g.channels / N),
           Divisor(g.GroupChannels()), tensors);
  });
}

}  // namespace flowops
