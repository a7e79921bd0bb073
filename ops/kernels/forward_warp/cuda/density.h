// The forward pass. A block owns a tile of sources, and adds its patch to the image's totals.
// Sums are in fixed point: shared memory adds only integers natively, and their order is free.
#pragma once

#include <cmath>

#include "kernels/forward_warp/cuda/patch.h"

namespace flowops {
namespace {

// A pitch of 9 modulo 32 puts three rows of a window in 27 different banks.
constexpr int kPitch = 105, kRowsAtOnce = 3;

using FixedSum = unsigned long long;
constexpr int kPatchBits = 21;  // after the point, so that a whole tile's sum fits 32 bits

// The totals keep as many bits after the point as the sum of all of an image's sources leaves.
inline int TotalBits(const Shape& flow) { return 62 - std::ilogb(double(flow[1] * flow[2])); }

// Floats in [4, 8) are 2^-kPatchBits apart.
__device__ __forceinline__ unsigned ToFixed(float weight, float factor = 1) {
  return __float_as_uint(fmaf(weight, factor, 4)) - __float_as_uint(4.0f);
}

struct alignas(16) Window {
  int offset;
  float fraction_x, fraction_y;  // times kToBaseTwo
  float growth;                  // what fraction_y adds to the ratio of weights kRowsAtOnce apart
};

// A warp adds its windows one after another, three rows at once, so no two lanes ever collide.
__device__ __forceinline__ void AddWindows(const Window* windows, int count, int lane,
                                           unsigned* sums) {
  const int row = lane / kDensityWindow, column = lane % kDensityWindow;
  if (row >= kRowsAtOnce) return;
  const float x = column - kDensityRadius, y = row - kDensityRadius;
  const float second = expf(-3 * y - 4.5f), third = expf(-6 * y - 18);
  sums += row * kPitch + column;
#pragma unroll 4
  for (int i = 0; i < count; ++i) {
    const Window window = windows[i];
    const float dx = x * kToBaseTwo - window.fraction_x, dy = y * kToBaseTwo - window.fraction_y;
    const float weight = Exp2(-dx * dx - dy * dy), grown = weight * window.growth;
    unsigned* at = sums + window.offset;
    atomicAdd(at, ToFixed(weight));
    atomicAdd(at + kRowsAtOnce * kPitch, ToFixed(grown, second));
    atomicAdd(at + 2 * kRowsAtOnce * kPitch, ToFixed(grown * window.growth, third));
  }
}

__global__ void __launch_bounds__(kBlockThreads, 4)
    DensityKernel(int height, int width, const float* __restrict__ flow, int total_bits,
                  FixedSum* __restrict__ totals) {
  __shared__ unsigned sums[kPatchRows * kPitch];
  __shared__ Window windows[kBlockThreads];
  const Tile tile(height, width, flow);
  const Patch<kPitch> patch(tile);
  const float one = FixedSum{1} << total_bits;
  patch.ForEachPixel([&](int offset, int, int) { sums[offset] = 0; });
  __syncthreads();
#pragma unroll 1
  for (int step = 0; step < kSteps; ++step) {
    const Source source = tile.SourceAt(step);
    // The tails of targets outside the image may be all there is, and too faint for the patch.
    const int offset = patch.has_target_inside ? patch.OffsetOf(source) : -1;
    const int lane = threadIdx.x % kWarp;
    if (source.lands && offset < 0) {
      ForEachWindowPixel(tile, source, [&](int pixel, int, int, float weight) {
        atomicAdd(totals + pixel, FixedSum(llrintf(weight * one)));
      });
    }
    const bool waits = offset >= 0;
    const unsigned waiting = __ballot_sync(kWholeWarp, waits);
    if (!waiting) continue;
    Window* queue = windows + threadIdx.x - lane;
    if (waits) {
      queue[__popc(waiting & ((1u << lane) - 1))] = {offset, source.x.fraction * kToBaseTwo,
                                                     source.y.fraction * kToBaseTwo,
                                                     Exp(kRowsAtOnce * source.y.fraction)};
    }
    __syncwarp();
    AddWindows(queue, __popc(waiting), lane, sums);
    __syncwarp();
  }
  __syncthreads();
  patch.ForEachPixel([&](int offset, int y, int x) {
    if (sums[offset] && tile.InImage(y, x)) {
      atomicAdd(totals + tile.first_pixel + y * width + x,
                FixedSum{sums[offset]} << (total_bits - kPatchBits));
    }
  });
}

__global__ void ToFloatKernel(const FixedSum* __restrict__ totals, float* __restrict__ density,
                              int pixels, float unit) {
  const int64_t first = GlobalThread() * 4;
  if (first + 4 <= pixels) {
    Pack<float, 4> values = Load<4>(totals + first);
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] *= unit;
    Store(density + first, values);
  } else {
    for (int64_t i = first; i < pixels; ++i) density[i] = totals[i] * unit;
  }
}

}  // namespace
}  // namespace flowops
