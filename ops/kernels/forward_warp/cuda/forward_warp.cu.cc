// A block owns a tile of sources, and keeps the patch of the image that they land on in shared
// memory. A source whose window is not in the patch goes to global memory by itself.
// Sums are in fixed point: shared memory adds only integers natively, and their order is free.
#include "kernels/forward_warp/forward_warp.h"

#include "cuda/cuda.h"

namespace flowops {
namespace {

constexpr int kTile = 32, kSteps = kTile * kTile / kBlockThreads;
// A pitch of 9 modulo 32 puts three rows of a window in 27 different banks.
constexpr int kPitch = 105, kPatchRows = 84;
constexpr int kRowsAtOnce = 3;

using FixedSum = unsigned long long;
constexpr float kFixedUnit = 0x1p-21f;  // so that a whole tile's sum fits 32 bits

// Floats in [4, 8) are kFixedUnit apart.
__device__ __forceinline__ unsigned ToFixed(float weight, float factor = 1) {
  return __float_as_uint(fmaf(weight, factor, 4)) - __float_as_uint(4.0f);
}

struct Source {
  int pixel;  // in its image, or -1 past the edge
  DensityAxis x, y;
  bool lands;
};

struct Tile {
  __device__ Tile(int height, int width, const float* flows) : height(height), width(width) {
    unsigned rest = blockIdx.x;
    left = TakeCoordinate(rest, CeilDiv(width, kTile)) * kTile;
    top = TakeCoordinate(rest, CeilDiv(height, kTile)) * kTile;
    first_pixel = rest * height * width;
    flow = flows + 2 * first_pixel;
  }

  // A warp takes 8 x 4 pixels, whose windows start in mostly different banks.
  __device__ Source SourceAt(int step) const {
    const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
    const int x = left + warp % 4 * 8 + lane % 8, y = top + step * 8 + warp / 4 * 4 + lane / 8;
    const int pixel = x < width && y < height ? y * width + x : -1;
    const Pack<float, 2> offset = Load<2>(flow + 2 * max(pixel, 0));
    const DensityAxis columns(x, offset[0]), rows(y, offset[1]);
    return {pixel, columns, rows, pixel >= 0 && columns.Overlaps(width) && rows.Overlaps(height)};
  }

  __device__ bool InImage(int y, int x) const { return Inside(y, height) && Inside(x, width); }

  int height, width, left, top, first_pixel;
  const float* flow;
};

// The bounding box of a tile's windows, cut to what shared memory holds.
struct Patch {
  __device__ explicit Patch(const Tile& tile) {
    constexpr int kNone = 1 << 29;
    __shared__ int lowest[4];  // of x, y, -x and -y
    if (threadIdx.x < 4) lowest[threadIdx.x] = kNone;
    int own[4] = {kNone, kNone, kNone, kNone};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const Source source = tile.SourceAt(step);
      const int corner[4] = {source.x.first, source.y.first, -source.x.first, -source.y.first};
#pragma unroll
      for (int i = 0; i < 4; ++i) own[i] = min(own[i], source.lands ? corner[i] : kNone);
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 4; ++i) atomicMin(lowest + i, own[i]);
    __syncthreads();
    left = lowest[0];
    top = lowest[1];
    width = min(kDensityWindow - lowest[2] - left, kPitch);
    height = min(kDensityWindow - lowest[3] - top, kPatchRows);
  }

  // Where a source's window starts in shared memory, or -1.
  __device__ int OffsetOf(const Source& source) const {
    const int x = source.x.first - left, y = source.y.first - top;
    const bool held = source.lands && x + kDensityWindow <= width && y + kDensityWindow <= height;
    return held ? y * kPitch + x : -1;
  }

  // Shares out `body(offset, y, x)` over the block.
  template <class Body>
  __device__ void ForEachPixel(Body body) const {
    for (int x = threadIdx.x % 16; x < width; x += 16) {
#pragma unroll 4
      for (int y = threadIdx.x / 16; y < height; y += kBlockThreads / 16) {
        body(y * kPitch + x, top + y, left + x);
      }
    }
  }

  int left, top, width, height;
};

// Calls `body(pixel, row, column, weight)` for the part of a window that is in the image.
template <class Body>
__device__ void ForEachWindowPixel(const Tile& tile, const Source& source, Body body) {
#pragma unroll 1
  for (int j = 0; j < kDensityWindow; ++j) {
#pragma unroll
    for (int i = 0; i < kDensityWindow; ++i) {
      const int y = source.y.first + j, x = source.x.first + i;
      if (tile.InImage(y, x)) {
        body(tile.first_pixel + y * tile.width + x, j, i, source.y.Weight(j) * source.x.Weight(i));
      }
    }
  }
}

// In distances scaled by this, a weight is 2^-(distance^2).
constexpr float kToBaseTwo = 0.849321800f;

struct alignas(16) Window {
  int offset;
  float fraction_x, fraction_y;  // times kToBaseTwo
  float growth;                  // what fraction_y adds to the ratio of weights kRowsAtOnce apart
};

// A warp adds its 32 windows one after another, three rows at once, so no two lanes ever collide.
__device__ __forceinline__ void AddWindows(const Window* windows, int lane, unsigned* sums) {
  const int row = lane / kDensityWindow, column = lane % kDensityWindow;
  if (row >= kRowsAtOnce) return;
  const float x = column - kDensityRadius, y = row - kDensityRadius;
  const float second = expf(-3 * y - 4.5f), third = expf(-6 * y - 18);
  sums += row * kPitch + column;
#pragma unroll 8
  for (int i = 0; i < kWarp; ++i) {
    const Window window = windows[i];
    const float dx = x * kToBaseTwo - window.fraction_x, dy = y * kToBaseTwo - window.fraction_y;
    const float weight = exp2f(-dx * dx - dy * dy), grown = weight * window.growth;
    unsigned* at = sums + window.offset;
    atomicAdd(at, ToFixed(weight));
    atomicAdd(at + kRowsAtOnce * kPitch, ToFixed(grown, second));
    atomicAdd(at + 2 * kRowsAtOnce * kPitch, ToFixed(grown * window.growth, third));
  }
}

__global__ void __launch_bounds__(kBlockThreads)
    DensityKernel(int height, int width, const float* __restrict__ flow,
                  FixedSum* __restrict__ totals) {
  __shared__ unsigned sums[kPatchRows * kPitch];
  __shared__ Window windows[kBlockThreads];
  const Tile tile(height, width, flow);
  const Patch patch(tile);
  patch.ForEachPixel([&](int offset, int, int) { sums[offset] = 0; });
  __syncthreads();
#pragma unroll 1
  for (int step = 0; step < kSteps; ++step) {
    const Source source = tile.SourceAt(step);
    const int offset = patch.OffsetOf(source), lane = threadIdx.x % kWarp;
    if (source.lands && offset < 0) {
      ForEachWindowPixel(tile, source, [&](int pixel, int, int, float weight) {
        atomicAdd(totals + pixel, FixedSum{ToFixed(weight)});
      });
    }
    if (!__any_sync(kWholeWarp, offset >= 0)) continue;
    constexpr float kTooFarToWeigh = 100;
    windows[threadIdx.x] = {max(offset, 0),
                            offset < 0 ? kTooFarToWeigh : source.x.fraction * kToBaseTwo,
                            source.y.fraction * kToBaseTwo, Exp(kRowsAtOnce * source.y.fraction)};
    __syncwarp();
    AddWindows(windows + threadIdx.x - lane, lane, sums);
    __syncwarp();
  }
  __syncthreads();
  patch.ForEachPixel([&](int offset, int y, int x) {
    if (sums[offset] && tile.InImage(y, x)) {
      atomicAdd(totals + tile.first_pixel + y * width + x, FixedSum{sums[offset]});
    }
  });
}

__global__ void ToFloatKernel(const FixedSum* __restrict__ totals, float* __restrict__ density,
                              int pixels) {
  const int64_t first = GlobalThread() * 4;
  if (first + 4 <= pixels) {
    Pack<float, 4> values = Load<4>(totals + first);
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] *= kFixedUnit;
    Store(density + first, values);
  } else {
    for (int64_t i = first; i < pixels; ++i) density[i] = totals[i] * kFixedUnit;
  }
}

__device__ __forceinline__ Pack<float, 2> WindowSlope(const Source& source, const float* window) {
  Pack<float, 2> slope{};
#pragma unroll
  for (int j = 0; j < kDensityWindow; ++j) {
    float weighted = 0, sloped = 0;
#pragma unroll
    for (int i = 0; i < kDensityWindow; ++i) {
      weighted += window[j * kPitch + i] * source.x.Weight(i);
      sloped += window[j * kPitch + i] * (source.x.Weight(i) * source.x.Distance(i));
    }
    slope[0] += sloped * source.y.Weight(j);
    slope[1] += weighted * source.y.Weight(j) * source.y.Distance(j);
  }
  return slope;
}

__global__ void __launch_bounds__(kBlockThreads, 4)
    SlopeKernel(int height, int width, const float* __restrict__ flow,
                const float* __restrict__ gradient, float* __restrict__ flow_gradient) {
  __shared__ float staged[kPatchRows * kPitch];
  const Tile tile(height, width, flow);
  const Patch patch(tile);
  patch.ForEachPixel([&](int offset, int y, int x) {
    staged[offset] = tile.InImage(y, x) ? gradient[tile.first_pixel + y * width + x] : 0;
  });
  __syncthreads();
#pragma unroll 1
  for (int step = 0; step < kSteps; ++step) {
    const Source source = tile.SourceAt(step);
    Pack<float, 2> slope{};
    if (const int offset = patch.OffsetOf(source); offset >= 0) {
      slope = WindowSlope(source, staged + offset);
    } else if (source.lands) {
      ForEachWindowPixel(tile, source, [&](int pixel, int j, int i, float weight) {
        slope[0] += gradient[pixel] * weight * source.x.Distance(i);
        slope[1] += gradient[pixel] * weight * source.y.Distance(j);
      });
    }
    if (source.pixel >= 0) Store(flow_gradient + 2 * (tile.first_pixel + source.pixel), slope);
  }
}

template <class Kernel, class... Arguments>
void LaunchTiles(const GpuCall& call, Kernel kernel, const Shape& flow, Arguments... arguments) {
  const int height = flow[1], width = flow[2];
  Launch(call, kernel, flow[0] * CeilDiv(height, kTile) * CeilDiv(width, kTile), kBlockThreads, 0,
         height, width, call.inputs[0].as(), arguments...);
}

}  // namespace

template <>
void RunGpu(const ForwardWarp& op, const GpuCall& call) {
  const int pixels = call.outputs[0].elements;
  auto* totals = static_cast<FixedSum*>(call.scratch);
  Clear(call, totals, pixels * sizeof(FixedSum));
  LaunchTiles(call, DensityKernel, op.flow, totals);
  LaunchThreads(call, ToFloatKernel, CeilDiv(pixels, 4), totals, call.outputs[0].as(), pixels);
}

template <>
void RunGpu(const ForwardWarpGrad& op, const GpuCall& call) {
  LaunchTiles(call, SlopeKernel, op.flow, call.inputs[1].as(), call.outputs[0].as());
}

}  // namespace flowops
