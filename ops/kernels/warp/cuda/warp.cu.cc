// The plain warp: a run of lanes owns a position, and gathers its sample from its four taps.
// position_lanes.h has the tile.
#include "kernels/warp/warp.h"

#include "core/kernel_choice.h"
#include "kernels/warp/cuda/position_lanes.h"
#include "kernels/warp/cuda/stencils.h"

namespace flowops {
namespace {

template <class T, class S>
__global__ void SampleKernel(PositionTiles tiles, S share, const T* __restrict__ image,
                             const float* __restrict__ positions, T* __restrict__ samples) {
  const Position at = tiles.Find(positions, share.LaneBits(), threadIdx.x / kWarp);
  if (at.index < 0) return;
  const int channels = share.Channels(), step = share.Step();
  for (unsigned first = share.Lane() * S::N; first < channels; first += S::kPacks * step) {
    const TapValues<S> taps(share, image, at.taps, first);
#pragma unroll
    for (int k = 0; k < S::kPacks; ++k) {
      Pack<float, S::N> sample;
#pragma unroll
      for (int i = 0; i < S::N; ++i) {
        sample[i] = Blend(taps.values[k][i], at.taps.fraction_x, at.taps.fraction_y);
      }
      const unsigned channel = first + k * step;
      if (channel < channels) Store(samples + at.index * channels + channel, sample);
    }
  }
}

void SamplePlainly(const Warp& op, const GpuCall& call) {
  WithFloatType(call.inputs[0].type, [&](auto zero) {
    using T = decltype(zero);
    WithShare<T>(op.geometry.channels, [&](auto share) {
      const PositionTiles tiles(op, share.LaneBits(), share.kWarps);
      Launch(call, SampleKernel<T, decltype(share)>, tiles.Blocks(), share.kWarps * kWarp, 0, tiles,
             share, call.inputs[0].as<T>(), call.inputs[1].as(), call.outputs[0].as<T>());
    });
  });
}

}  // namespace

template <>
void RunGpu(const Warp& op, const GpuCall& call) {
  ChooseKernel({
      {"warp/plain", op.is_plain, true, [&] { SamplePlainly(op, call); }},
      {"warp/stencils", true, true, [&] { SampleStencils(op, call); }},
  });
}

template <>
void RunGpu(const WarpLabels& op, const GpuCall& call) {
  SampleStencils(op, call);
}

}  // namespace flowops
