// output = samples x weights on Hopper's own instructions. A block owns 64 pixels and a panel of
// `kWidth` filters. A step of the product is a batch of items.
#pragma once

#include "cuda/group_product.h"
#include "kernels/deform_conv/cuda/samples.h"

namespace flowops {
namespace {

static_assert(kStepTerms == kBatchItems * kOctet && kGroupWarps == kWarps);

// [panel][batch of items], a block each. A lane's four terms are a pair of channels of two items.
template <int kWidth>
__global__ void GroupWeightsKernel(DeformLayout layout, int steps, const float* __restrict__ kernel,
                                   SplitColumns<kWidth>* columns) {
  unsigned panel = blockIdx.x;
  const int first_item = TakeCoordinate(panel, steps) * kBatchItems;
  const int column = threadIdx.x % kWidth, filter = panel * kWidth + column;
#pragma unroll 2
  for (int term = threadIdx.x / kWidth * 2; term < kStepTerms; term += kBlockThreads / kWidth * 2) {
    const int item = first_item + term / kHalfTerms * 2 + term / 2 % 2;
    const int channel = term % kHalfTerms / 4 * 2;
    const SplitPair parts = Split(Weight(layout, kernel, item, channel, filter),
                                  Weight(layout, kernel, item, channel + 1, filter));
    uint32_t* high = columns[blockIdx.x].High(column, term);
    high[0] = parts.high, high[SplitColumns<kWidth>::kToLow] = parts.low;
  }
}

template <int kWidth>
__global__ void __launch_bounds__(kGroupWarps* kWarp, 2)
    GroupConvolveKernel(Sampler sampler, int steps, const SplitColumns<kWidth>* weights,
                        const float* __restrict__ bias, Buffer output) {
  const int filters = sampler.layout.conv.filters;
  unsigned tile = blockIdx.x;
  const int panel = TakeCoordinate(tile, CeilDiv(filters, kWidth));
  const int first_pixel = (tile * kGroupWarps + WarpInBlock()) * kWarpRows;
  const MmaLane lane;
  SampleBatch& batch = BatchOfWarp();
  int first_item = 0;
  auto offsets = sampler.ReadOffsets<kWarpRows>(first_pixel, first_item);
  const auto load_samples = [&](int half, LaneTerms& terms) {
    if (half == 0) {
      sampler.LocateBatch(first_pixel, first_item, offsets, batch);
      first_item += kBatchItems;
      offsets = sampler.ReadOffsets<kWarpRows>(first_pixel, first_item);  // a step ahead
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Sample sample = batch[2 * half + i / 2][8 * (i % 2) + lane.g];
      const Pack<float, 2> pair = sampler.Masked(sample, 2 * lane.t);
      terms[i % 2][i / 2 * 2] = pair[0], terms[i % 2][i / 2 * 2 + 1] = pair[1];
    }
  };
  weights += panel * steps;
  const auto sums = GroupProduct<kWidth>(steps, [&] { return weights++; }, load_samples);

#pragma unroll
  for (int i = 0; i < 2 * kWidth / 16; ++i) {
    const int pixel = first_pixel + i % 2 * 8 + lane.g;
    const int filter = panel * kWidth + i / 2 * 16 + 4 * lane.t;
    if (pixel >= sampler.layout.pixels || filter >= filters) continue;
    Quad quad = sums.At(i % 2, i / 2);
    if (bias) {
      const Quad starts = Load<4>(bias + filter);
#pragma unroll
      for (int k = 0; k < 4; ++k) quad[k] += starts[k];
    }
    WriteFloats(output, pixel * filters + filter, quad);
  }
}

}  // namespace
}  // namespace flowops
