// output = samples x weights. A warp owns 32 pixels and a panel of filters, for a slice of the
// items.
#pragma once

#include "kernels/deform_conv/cuda/samples.h"

namespace flowops {
namespace {

__global__ void __launch_bounds__(kWarps* kWarp, kBlocksPerProcessor)
    ConvolveKernel(Sampler sampler, DeformSlices slices, const float* __restrict__ weights,
                   const float* __restrict__ bias, float* __restrict__ outputs) {
  const DeformLayout& layout = sampler.layout;
  unsigned slice = blockIdx.x * kWarps + WarpInBlock();
  const int first_pixel = TakeCoordinate(slice, layout.pixel_batches) * kBatchPixels;
  const int panel = TakeCoordinate(slice, layout.filter_panels);
  if (slice >= slices.count) return;
  const DeformLayout::Range items = layout.ItemsFeeding(panel);
  const int skipped = slice * slices.batches * kBatchItems;
  const int end = min(items.end, items.begin + skipped + slices.batches * kBatchItems);
  weights += (int64_t{panel} * layout.ItemSteps() + skipped) * kStepFloats;

  const MmaLane lane;
  SampleBatch& batch = BatchOfWarp();
  TileSums tile;
#pragma unroll 1
  for (int first = items.begin + skipped; first < end; first += kBatchItems) {
    sampler.LocateBatch(first_pixel, first, batch);
#pragma unroll 1
    for (int item = 0; item < min(end - first, int{kBatchItems}); ++item, weights += kStepFloats) {
      float left[2][4];
#pragma unroll
      for (int i = 0; i < kLaneRows; ++i) {
        const Pack<float, 2> pair = sampler.Masked(batch[item][8 * i + lane.g], 2 * lane.t);
        left[i / 2][i % 2] = pair[0], left[i / 2][i % 2 + 2] = pair[1];
      }
      tile.Add(sampler.tf32, left, weights);
    }
  }

  const int filters = layout.conv.filters;
  outputs += int64_t{slice} * layout.pixels * filters;
#pragma unroll 1
  for (int filter = panel * kPanel + 2 * lane.t, j = 0; j < kPanel / 8 && filter < filters;
       filter += 8, ++j, tile.Advance()) {
    const bool both = filter + 1 < filters, biased = bias && slice == 0;
    const Pack<float, 2> start{biased ? bias[filter] : 0, biased && both ? bias[filter + 1] : 0};
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      const int pixel = first_pixel + 8 * i + lane.g;
      if (pixel >= layout.pixels) continue;
      const Pack<float, 2> pair{start[0] + tile.At(i, 0)[0], start[1] + tile.At(i, 0)[1]};
      float* to = outputs + (pixel * filters + filter);
      if (filters % 2 == 0) {
        Store(to, pair);
      } else {
        to[0] = pair[0];
        if (both) to[1] = pair[1];
      }
    }
  }
}

template <int N>
__global__ void AddSlicesKernel(const float* __restrict__ sums, int slices, Buffer output) {
  const int64_t first = N * GlobalThread();
  if (first >= output.elements) return;
  Pack<float, N> sum{};
#pragma unroll 4
  for (int slice = 0; slice < slices; ++slice) {
    const Pack<float, N> own = Load<N>(sums + slice * output.elements + first);
#pragma unroll
    for (int i = 0; i < N; ++i) sum[i] += own[i];
  }
  WriteFloats(output, first, sum);
}

}  // namespace
}  // namespace flowops
