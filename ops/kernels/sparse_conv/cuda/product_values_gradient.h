// The dense kernel's gradient, of which the stored places are kept. A block owns one tile of one
// slice, and the slices are added in order, so results repeat bit for bit.
#pragma once

#include "cuda/group_product.h"
#include "kernels/sparse_conv/sparse_conv.h"

namespace flowops {
namespace {

// A block makes one step of one panel, and a thread half a step of one filter.
template <class T>
__global__ void SplitGradientKernel(ValuesTiling tiling, const T* __restrict__ gradient,
                                    SplitColumns<>* __restrict__ steps) {
  const int panel = blockIdx.x % tiling.panels, step = blockIdx.x / tiling.panels;
  const int column = threadIdx.x % kGroupPanel, first_term = threadIdx.x / kGroupPanel * kHalfTerms;
  const int filter = panel * kGroupPanel + column, filters = tiling.conv.filters;
  float terms[kHalfTerms];
#pragma unroll
  for (int i = 0; i < kHalfTerms; ++i) {
    const unsigned output = unsigned(step) * kStepTerms + first_term + i;
    const bool exists = filter < filters && output < tiling.conv.Outputs();
    terms[i] = exists ? static_cast<float>(gradient[output * filters + filter]) : 0.0f;
  }
  using Words = Pack<uint32_t, 4>;
#pragma unroll
  for (int first = 0; first < 4; first += 2) {
    Words high, low;
#pragma unroll
    for (int t = 0; t < 4; ++t) {
      const SplitPair pair = Split(terms[4 * t + first], terms[4 * t + first + 1]);
      high[t] = pair.high;
      low[t] = pair.low;
    }
    uint32_t* to = steps[panel * tiling.steps + step].High(column, first_term + first);
    *reinterpret_cast<Words*>(to) = high;
    *reinterpret_cast<Words*>(to + SplitColumns<>::kToLow) = low;
  }
}
static_assert(kBlockThreads == 2 * kGroupPanel);

// A warp owns a strip, whose rows g and g + 8 are its channels 2g and 2g + 1.
__global__ void __launch_bounds__(kProductWarps* kWarp, 1)
    DenseGradientKernel(ValuesTiling tiling, const float* __restrict__ image,
                        const SplitColumns<>* gradient, float* __restrict__ slice_sums) {
  Convolution conv = tiling.conv;
  conv.channels = tiling.image.pitch;
  const int lane = threadIdx.x % kWarp;
  const int slice = blockIdx.x / tiling.tiles, tile = blockIdx.x % tiling.tiles;
  const int panel = tile % tiling.panels, first_step = slice * tiling.slice_steps;
  const int strip = tile / tiling.panels * tiling.warps + threadIdx.x / kWarp;
  const int tap = strip % conv.Taps(), channel = strip / conv.Taps() * kWarpRows + lane / 4 * 2;
  const int down = tap / conv.x.kernel * conv.y.dilation - conv.y.padding;
  const int across = tap % conv.x.kernel * conv.x.dilation - conv.x.padding;

  // Each lane follows one output of every step, and tells the others its pixel.
  unsigned n = unsigned(first_step) * kStepTerms + lane, step_n = kStepTerms;
  int x = TakeCoordinate(n, conv.x.outputs), y = TakeCoordinate(n, conv.y.outputs), pixel;
  const int step_x = TakeCoordinate(step_n, conv.x.outputs);
  const int step_y = TakeCoordinate(step_n, conv.y.outputs);
  const auto load_pixels = [&](int half, LaneTerms& terms) {
    if (half == 0) {
      const int row = y * conv.y.stride + down, column = x * conv.x.stride + across;
      const bool inside = (n < conv.batch) & Inside(row, conv.y.size) & Inside(column, conv.x.size);
      pixel = inside ? int(((n * conv.y.size + row) * conv.x.size + column) * conv.channels) : -1;
      x += step_x, y += step_y, n += step_n;
      if (x >= conv.x.outputs) x -= conv.x.outputs, ++y;
      if (y >= conv.y.outputs) y -= conv.y.outputs, ++n;
    }
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const int offset = __shfl_sync(kWholeWarp, pixel, half * kHalfTerms + lane % 4 * 4 + k);
      const float* from = image + channel + offset;
      Pack<float, 2> pair{};
      if (offset >= 0 && channel < conv.channels) pair = Load<2>(from);
      terms[0][k] = pair[0];
      terms[1][k] = pair[1];
    }
  };
  gradient += panel * tiling.steps + first_step;
  const LaneSums<> sums = GroupProduct(
      min(tiling.slice_steps, tiling.steps - first_step), [&] { return gradient++; }, load_pixels);

  if (strip >= tiling.strips) return;
  slice_sums += slice * tiling.SliceSize() + panel * kGroupPanel + lane % 4 * 4;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int64_t row = strip * kWarpRows + lane / 4 * 2 + i;
#pragma unroll
    for (int j = 0; j < kGroupPanel / 16; ++j) {
      Store(slice_sums + row * tiling.panels * kGroupPanel + 16 * j, sums.At(i, j));
    }
  }
}

// A block owns one filter's values, unless there is a fault.
__global__ void StoredSumsKernel(ValuesTiling tiling, SparseRows csr, const int* fault,
                                 const float* __restrict__ slice_sums, float* __restrict__ values) {
  if (*fault) {
    for (int64_t i = GlobalThread(); i < csr.count; i += int64_t{gridDim.x} * kBlockThreads) {
      values[i] = NAN;
    }
    return;
  }
  const int filter = blockIdx.x, taps = tiling.conv.Taps();
  for (unsigned i = csr.starts[filter] + threadIdx.x; i < csr.starts[filter + 1];
       i += kBlockThreads) {
    const int channel = csr.columns[i] / taps, tap = csr.columns[i] % taps;
    const int64_t row = (channel / kWarpRows * taps + tap) * kWarpRows + channel % kWarpRows;
    const float* from = slice_sums + row * tiling.panels * kGroupPanel + filter;
    float sum = 0;
#pragma unroll 16
    for (int slice = 0; slice < tiling.slices; ++slice) sum += from[slice * tiling.SliceSize()];
    values[i] = sum;
  }
}

}  // namespace
}  // namespace flowops
