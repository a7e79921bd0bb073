// A stable counting sort of each image's windows, so that every later sum has a fixed order. A
// block owns a range of bins and reads all the coordinates, twice; each warp reads a run of them.
#pragma once

#include "cuda/block_scan.h"
#include "kernels/lookup/gpu_scratch.h"

namespace flowops {
namespace {

constexpr int kSortWarps = 32, kBins = WindowOrder::kBinsPerBlock;

// Calls `body(pixel, its bin)` in order. The lanes past `end` get a bin after every block's.
template <class Body>
__device__ __forceinline__ void ForEachWindow(const WindowOrder& order, const float* coords,
                                              int begin, int end, Body body) {
  constexpr int kBatch = 8;  // loads in flight together
  const int lane = threadIdx.x % kWarp;
  for (; begin < end; begin += kBatch * kWarp) {
    Pack<float, 2> xy[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      xy[i] = Load<2>(coords + 2 * min(begin + i * kWarp + lane, end - 1));
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (begin + i * kWarp >= end) break;
      const int pixel = begin + i * kWarp + lane;
      body(pixel, pixel < end ? order.BinAround(xy[i][0], xy[i][1]) : order.bins);
    }
  }
}

// Of the lanes in `lanes`, those that bring the same bin as this one.
__device__ __forceinline__ unsigned LanesAlike(unsigned lanes, int bin) {
#pragma unroll
  for (int bit = 1; bit < kBins; bit *= 2) {
    const unsigned set = __ballot_sync(kWholeWarp, bin & bit);
    lanes &= bin & bit ? set : ~set;
  }
  return lanes;
}

// Whether most of an image's tiles have about the same flow throughout, judging by a sample of
// pixels and their opposites in the tile. The whole block must call it.
__device__ __forceinline__ bool IsSmooth(const PyramidGeometry& g, const float* coords) {
  constexpr float kSameFlow = 3;
  constexpr int kApart = 3, kMostStrays = kSortWarps * kWarp / 4;
  constexpr unsigned kGoldenRatio = 0x9e3779b9;
  __shared__ int strays[kSortWarps];
  unsigned y = uint64_t{threadIdx.x * kGoldenRatio} * g.pixels >> 32;
  const int x = TakeCoordinate(y, g.width);
  const int dx = min(x ^ (kApart), g.width - 1) - x;
  const int dy = min(y ^ (kApart), g.height - 1u) - y;
  const Pack<float, 2> own = Load<2>(coords + 2 * (y * g.width + x));
  const Pack<float, 2> other = Load<2>(coords + 2 * ((y + dy) * g.width + x + dx));
  const bool stray =
      fabsf(other[0] - own[0] - dx) > kSameFlow || fabsf(other[1] - own[1] - dy) > kSameFlow;
  const int count = __popc(__ballot_sync(kWholeWarp, stray));
  if (threadIdx.x % kWarp == 0) strays[threadIdx.x / kWarp] = count;
  __syncthreads();
  return SumOverLanes(strays[threadIdx.x % kWarp], kWarp) <= kMostStrays;
}

__global__ void __launch_bounds__(kSortWarps* kWarp)
    SortKernel(PyramidGeometry g, WindowOrder order, bool even_if_smooth,
               const float* __restrict__ coords) {
  __shared__ int taken[kSortWarps]
                      [kBins];  // a bin's windows: first each warp's, then all before it
  __shared__ int starts[kBins], earlier_by_warp[kSortWarps], totals[kBins / kWarp];
  const int thread = threadIdx.x, warp = thread / kWarp, lane = thread % kWarp;
  unsigned n = blockIdx.x;
  const int first_bin = TakeCoordinate(n, order.bins / kBins) * kBins;
  const int run = CeilDiv(order.windows, kSortWarps * kWarp) * kWarp;
  const int begin = warp * run, end = min(begin + run, order.windows);
  coords += 2 * n * order.windows;
  if (!even_if_smooth && IsSmooth(g, coords)) {
    if (first_bin == 0 && thread == 0) order.LeaveUnsorted(n);
    return;
  }

  for (int bin = lane; bin < kBins; bin += kWarp) taken[warp][bin] = 0;
  __syncwarp();
  int earlier = 0;
  bool any_own = false;
  ForEachWindow(order, coords, begin, end, [&](int, int bin) {
    earlier += bin < first_bin;
    if (Inside(bin - first_bin, kBins)) atomicAdd(&taken[warp][bin - first_bin], 1), any_own = true;
  });
  earlier = RunningSum(earlier);
  if (lane == kWarp - 1) earlier_by_warp[warp] = earlier;
  __syncthreads();

  int start = 0;
  if (thread < kBins) {
    int count = 0;
#pragma unroll
    for (int i = 0; i < kSortWarps; ++i) {
      const int own = taken[i][thread];
      taken[i][thread] = count;
      count += own;
      start += earlier_by_warp[i];
    }
    const int running = RunningSum(count);
    if (lane == kWarp - 1) totals[warp] = running;
    start += running - count;
  }
  __syncthreads();
  if (thread < kBins) {
    for (int i = 0; i < warp; ++i) start += totals[i];
    order.Starts(n)[first_bin + thread] = starts[thread] = start;
  }
  __syncthreads();

  if (!__any_sync(kWholeWarp, any_own)) return;
  ForEachWindow(order, coords, begin, end, [&](int pixel, int bin) {
    bin -= first_bin;
    const bool own = Inside(bin, kBins);
    const unsigned owned = __ballot_sync(kWholeWarp, own);
    if (!owned) return;
    const unsigned alike = LanesAlike(owned, bin);
    const int rank = __popc(alike & ((1u << lane) - 1));
    if (own) order.Pixels(n)[starts[bin] + taken[warp][bin] + rank] = pixel;
    __syncwarp();
    if (own && rank == 0) taken[warp][bin] += __popc(alike);
    __syncwarp();
  });
}

WindowOrder LaunchSort(const LookupGeometry& g, bool even_if_smooth, const GpuCall& call) {
  const WindowOrder order(g, call.scratch);
  Launch(call, SortKernel, int64_t{order.batch} * order.bins / kBins, kSortWarps * kWarp, 0,
         g.first, order, even_if_smooth, call.inputs[3].as());
  return order;
}

// For the products, which need it only in the images whose flow is not smooth.
WindowOrder SortScatteredWindows(const LookupGeometry& g, const GpuCall& call) {
  // Flow is seldom scattered, so a map is tested only where that is cheap beside its products.
  constexpr double kFewestProducts = 2e9;
  const double products =
      1.0 * g.first.batch * g.first.pixels * g.first.channels * g.second.levels * g.Cells();
  const bool has_points = !g.IsDense() && g.first.height < kTileSide;
  if (products < kFewestProducts && !has_points) return WindowOrder(g);
  return LaunchSort(g, !g.IsDense(), call);
}

}  // namespace
}  // namespace flowops
