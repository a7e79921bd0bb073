// The backward pass. A thread owns a source, and weighs the incoming gradient under its window.
#pragma once

#include "kernels/forward_warp/cuda/patch.h"

namespace flowops {
namespace {

// A pitch of 8 modulo 32 puts the pairs that a square of sources reads in different banks.
constexpr int kStagedPitch = 104;

// A row of the window is four aligned pairs, and one pixel before or after them.
__device__ __forceinline__ Pack<float, 2> WindowSlope(const Source& source, const float* staged,
                                                      int offset) {
  constexpr int kLast = kDensityWindow - 1;
  const int skew = offset % 2, single = skew ? 0 : kLast;
  float weights[kDensityWindow], slopes[kDensityWindow];
#pragma unroll
  for (int i = 0; i < kDensityWindow; ++i) {
    const float distance = i < kLast ? source.x.Distance(skew) + i : source.x.Distance(single);
    weights[i] = Exp2(kExponentScale * distance * distance);
    slopes[i] = weights[i] * distance;
  }
  Pack<float, 2> slope{};
#pragma unroll
  for (int j = 0; j < kDensityWindow; ++j) {
    const float* row = staged + offset + j * kStagedPitch;
    float weighted = row[single] * weights[kLast], sloped = row[single] * slopes[kLast];
#pragma unroll
    for (int i = 0; i < kLast; i += 2) {
      const Pack<float, 2> pair = Load<2>(row + skew + i);
      weighted = fmaf(pair[0], weights[i], fmaf(pair[1], weights[i + 1], weighted));
      sloped = fmaf(pair[0], slopes[i], fmaf(pair[1], slopes[i + 1], sloped));
    }
    const float distance = source.y.Distance(j),
                weight = Exp2(kExponentScale * distance * distance);
    slope[0] += sloped * weight;
    slope[1] += weighted * weight * distance;
  }
  return slope;
}

__global__ void __launch_bounds__(kBlockThreads, 4)
    SlopeKernel(int height, int width, const float* __restrict__ flow,
                const float* __restrict__ gradient, float* __restrict__ flow_gradient) {
  __shared__ __align__(8) float staged[kPatchRows * kStagedPitch];
  const Tile tile(height, width, flow);
  const Patch<kStagedPitch> patch(tile);
  patch.ForEachPixel([&](int offset, int y, int x) {
    staged[offset] = tile.InImage(y, x) ? gradient[tile.first_pixel + y * width + x] : 0;
  });
  __syncthreads();
#pragma unroll 1
  for (int step = 0; step < kSteps; ++step) {
    const Source source = tile.SourceAt(step);
    Pack<float, 2> slope{};
    if (const int offset = patch.OffsetOf(source); offset >= 0) {
      slope = WindowSlope(source, staged, offset);
    } else if (source.lands) {
      ForEachWindowPixel(tile, source, [&](int pixel, int j, int i, float weight) {
        slope[0] += gradient[pixel] * weight * source.x.Distance(i);
        slope[1] += gradient[pixel] * weight * source.y.Distance(j);
      });
    }
    if (source.pixel >= 0) Store(flow_gradient + 2 * (tile.first_pixel + source.pixel), slope);
  }
}

}  // namespace
}  // namespace flowops
