// The dense kernel's gradient, of which the stored places are kept. A block owns one tile of one
// slice, and the slices are added in order, so results repeat bit for bit.
#pragma once

#include "cuda/group_product.h"
#include "kernels/sparse_conv/sparse_conv.h"

namespace flowops {
namespace {

template <int kWidth>
using ValuesPace = Pace<4, 2, kWidth == kGroupPanel>;

// A warp owns a strip, whose rows g and g + 8 are its channels 2g and 2g + 1.
template <class Factors, int kWidth, class T = typename Factors::Element>
__global__ void __launch_bounds__(kProductWarps* kWarp, 1)
    DenseGradientKernel(ValuesTiling tiling, const T* __restrict__ image, const uint32_t* gradient,
                        float* __restrict__ slice_sums) {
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
  using Pair = Pack<uint32_t, sizeof(T) / 2>;  // of channels
  const auto load_pixels = [&](int half) {
    if (half == 0) {
      const int row = y * conv.y.stride + down, column = x * conv.x.stride + across;
      const bool inside = (n < conv.batch) & Inside(row, conv.y.size) & Inside(column, conv.x.size);
      pixel = inside ? int(((n * conv.y.size + row) * conv.x.size + column) * conv.channels) : -1;
      x += step_x, y += step_y, n += step_n;
      if (x >= conv.x.outputs) x -= conv.x.outputs, ++y;
      if (y >= conv.y.outputs) y -= conv.y.outputs, ++n;
    }
    Pack<Pair, 4> pairs{};
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const int offset = __shfl_sync(kWholeWarp, pixel, half * kHalfTerms + 4 * k + lane % 4);
      if (offset >= 0 && channel < conv.channels)
        pairs[k] = *reinterpret_cast<const Pair*>(image + (channel + offset));
    }
    return pairs;
  };
  const auto words_of = [](int, const Pack<Pair, 4>& pairs, int row) {
    if constexpr (std::is_same_v<T, float>) {
      const auto term = [&](int k) { return __uint_as_float(pairs[k][row]); };
      return Factors::Of({term(0), term(1), term(2), term(3)});
    } else {
      return Words{Halves(pairs[0][0], pairs[1][0], row), Halves(pairs[2][0], pairs[3][0], row)};
    }
  };
  constexpr int kStepWords = StepWords(kWidth, Factors::kSlices);
  gradient += (int64_t{panel} * tiling.steps + first_step - 1) * kStepWords;
  const auto sums = GroupProduct<Factors, kWidth, ValuesPace<kWidth>>(
      min(tiling.slice_steps, tiling.steps - first_step), [&] { return gradient += kStepWords; },
      load_pixels, words_of);

  if (strip >= tiling.strips) return;
  slice_sums += slice * tiling.SliceSize() + panel * kWidth + lane % 4 * 4;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int64_t row = strip * kWarpRows + lane / 4 * 2 + i;
#pragma unroll
    for (int j = 0; j < kWidth / 16; ++j) {
      Store(slice_sums + row * tiling.panels * kWidth + 16 * j, sums.At(i, j));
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
    const float* from = slice_sums + row * tiling.panels * tiling.width + filter;
    float sum = 0;
#pragma unroll 16
    for (int slice = 0; slice < tiling.slices; ++slice) sum += from[slice * tiling.SliceSize()];
    values[i] = sum;
  }
}

}  // namespace
}  // namespace flowops
