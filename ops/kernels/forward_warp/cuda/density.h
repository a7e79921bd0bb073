// The forward pass. Sums are in fixed point: shared memory adds only integers natively, and their
// order is free. Where 16 windows fit a box of 16 x 16, their sum is one product on tensor cores:
//
//   box[y][x] = the sum over the sources of weight_y[y][source] * weight_x[source][x]
#pragma once

#include "cuda/split_products.h"
#include "kernels/forward_warp/cuda/patch.h"

namespace flowops {
namespace {

// A pitch of 9 modulo 32 puts three rows of a window in 27 different banks.
constexpr int kPitch = 105, kRowsAtOnce = 3;
constexpr int kBox = 16, kFewestInBoxes = 12;  // of a warp's windows, for the products to pay

using FixedSum = unsigned long long;
constexpr float kFixedUnit = 0x1p-21f;  // so that a whole tile's sum fits 32 bits

// Floats in [4, 8) are kFixedUnit apart.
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

// The weight of a box's pixel, for a window whose middle is at `middle` in the box.
__device__ __forceinline__ uint32_t BoxWeight(int pixel, float middle) {
  const float apart = pixel - middle;  // half a pixel more than from the target
  const float weight =
      Exp2(fmaf(fmaf(kExponentScale, apart, -kExponentScale), apart, kExponentScale / 4));
  return __float_as_uint(fabsf(apart) < 0.5f * kDensityWindow ? weight : 0);
}

// Adds the windows that fit the box of their square, and says if this lane's did. `offset` is -1
// for no window. The whole warp must call it.
__device__ __forceinline__ bool AddBoxes(const Source& source, int offset, unsigned* sums) {
  constexpr int kNone = 1 << 29;
  int left = offset < 0 ? kNone : source.x.first, top = offset < 0 ? kNone : source.y.first;
#pragma unroll
  for (int distance = kSquare / 2; distance > 0; distance /= 2) {
    left = min(left, __shfl_xor_sync(kWholeWarp, left, distance));
    top = min(top, __shfl_xor_sync(kWholeWarp, top, distance));
  }
  const int x = source.x.first - left, y = source.y.first - top;
  const bool fits = (offset >= 0) & (max(x, y) + kDensityWindow <= kBox);
  const unsigned fitting = __ballot_sync(kWholeWarp, fits);
  if (__popc(fitting) < kFewestInBoxes) return false;

  const auto middle = [&](int first, float fraction) {
    constexpr float kMargin = 0x1p-20f;  // keeps the window's ends off the pixels
    const float inside = fminf(fmaxf(fraction, kMargin), 1 - kMargin);
    return fits ? first + (kDensityRadius - 0.5f) + inside : -kBox;
  };
  const float middle_x = middle(x, source.x.fraction), middle_y = middle(y, source.y.fraction);
  const int own_corner = fits ? offset - y * kPitch - x : 0;
  const MmaLane lane;
#pragma unroll 1
  for (int first = 0; first < kWarp; first += kSquare) {
    const unsigned members = fitting >> first & ((1 << kSquare) - 1);
    if (!members) continue;
    SplitWords<float, 4> down[1][2];
    SplitWords<float, 2> across[2][2];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float x = __shfl_sync(kWholeWarp, middle_x, first + 4 * i + lane.t);
      const float y = __shfl_sync(kWholeWarp, middle_y, first + 4 * i + lane.t);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        down[0][i / 2].Set(i % 2 * 2 + half, BoxWeight(8 * half + lane.g, y));
        across[half][i / 2].Set(i % 2, BoxWeight(8 * half + lane.g, x));
      }
    }
    float box[1][2][4] = {};
    AddProducts(box, down, across);
    const int corner = __shfl_sync(kWholeWarp, own_corner, first + __ffs(members) - 1);
    unsigned* at = sums + corner + lane.g * kPitch + 2 * lane.t;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const unsigned sum = __float2uint_rn(box[0][i / 4][i % 4] * (1 / kFixedUnit));
      if (sum) atomicAdd(at + i % 4 / 2 * 8 * kPitch + i / 4 * 8 + i % 2, sum);
    }
  }
  return fits;
}

__global__ void __launch_bounds__(kBlockThreads, 4)
    DensityKernel(int height, int width, const float* __restrict__ flow, bool uses_boxes,
                  FixedSum* __restrict__ totals) {
  __shared__ unsigned sums[kPatchRows * kPitch];
  __shared__ Window windows[kBlockThreads];
  const Tile tile(height, width, flow);
  const Patch<kPitch> patch(tile);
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
    const bool added = uses_boxes && AddBoxes(source, offset, sums), waits = offset >= 0 && !added;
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

}  // namespace
}  // namespace flowops
