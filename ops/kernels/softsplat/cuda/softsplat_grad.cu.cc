// Each source gathers all three gradients from its four taps.
#include "cuda/channel_lanes.h"
#include "kernels/softsplat/softsplat.h"

namespace flowops {
namespace {

template <class T>
struct Tensors {
  const T* image;
  const float *flow, *metric, *splatted;
  const SplatTotal* totals;
  const T* gradient;
  T* image_gradient;
  float *flow_gradient, *metric_gradient;
};

template <class T, int N, int kPacks>
__global__ void __launch_bounds__(kBlockThreads, 3)
    GradientKernel(SplatGrid grid, SplatRule rule, ChannelLanes<N, kPacks> lanes, Tensors<T> at) {
  // Threads past the edge carry on, since whole warps must reach the shuffles.
  const auto [source, image, y, x, real] = lanes.Pixel(grid);
  const Pack<float, 2> offset = Load<2>(at.flow + 2 * source);
  const float metric = at.metric ? at.metric[source] : 1;
  const SplatTaps taps(x, y, offset[0], offset[1]);

  int targets[4];
  SplatTotal totals[4] = {};
#pragma unroll
  for (int tap = 0; tap < 4; ++tap) {
    const int pixel = taps.Pixel(tap, 0, grid.height, grid.width);
    targets[tap] = pixel < 0 ? -1 : image * grid.height * grid.width + pixel;
    if (pixel >= 0 && at.totals) totals[tap] = at.totals[targets[tap]];
  }
  TapGradient gradients[4];
#pragma unroll
  for (int tap = 0; tap < 4; ++tap) {
    gradients[tap] = rule.GradientOf(taps.Weight(tap), metric, totals[tap]);
    if (targets[tap] < 0) gradients[tap] = {};
  }

  const bool want_pulls = at.flow_gradient || at.metric_gradient;
  constexpr int kAtOnce = N == 1 ? kPacks : 1;  // as many as the registers hold
  float pulls[4] = {};
#pragma unroll 1
  for (int first = 0; lanes.Channel(0, first) < grid.channels; first += kAtOnce) {
    Pack<float, N> value[kAtOnce] = {}, incoming[kAtOnce][4] = {}, output[kAtOnce][4] = {};
#pragma unroll
    for (int p = 0; p < kAtOnce; ++p) {
      const unsigned c = lanes.Channel(0, first + p);
      if (c < grid.channels && want_pulls)
        value[p] = Load<N>(at.image + (source * grid.channels + c));
#pragma unroll
      for (int tap = 0; tap < 4; ++tap) {
        const unsigned element = targets[tap] * grid.channels + c;
        const bool reads = c < grid.channels && targets[tap] >= 0;
        if (reads) incoming[p][tap] = Load<N>(at.gradient + element);
        if (reads && want_pulls && gradients[tap].follows > 0) {
          output[p][tap] = Load<N>(at.splatted + element);
        }
      }
    }
#pragma unroll
    for (int p = 0; p < kAtOnce; ++p) {
      Pack<float, N> sum{};
#pragma unroll
      for (int tap = 0; tap < 4; ++tap) {
#pragma unroll
        for (int i = 0; i < N; ++i) {
          sum[i] += gradients[tap].share * incoming[p][tap][i];
          pulls[tap] += incoming[p][tap][i] * (value[p][i] - output[p][tap][i]);
        }
      }
      const unsigned c = lanes.Channel(0, first + p);
      if (real && at.image_gradient && c < grid.channels) {
        Store(at.image_gradient + (source * grid.channels + c), sum);
      }
    }
  }
  if (!want_pulls) return;

  float along_x = 0, along_y = 0, along_metric = 0;
#pragma unroll
  for (int tap = 0; tap < 4; ++tap) {
    if (targets[tap] < 0) continue;
    along_x += taps.SlopeX(tap) * gradients[tap].to_flow * pulls[tap];
    along_y += taps.SlopeY(tap) * gradients[tap].to_flow * pulls[tap];
    along_metric += gradients[tap].to_metric * pulls[tap];
  }
  const Pack<float, 2> slope{SumOverLanes(along_x, lanes.Count()),
                             SumOverLanes(along_y, lanes.Count())};
  along_metric = SumOverLanes(along_metric, lanes.Count());
  if (!real || lanes.Lane() > 0) return;
  if (at.flow_gradient) Store(at.flow_gradient + 2 * source, slope);
  if (at.metric_gradient) at.metric_gradient[source] = along_metric;
}

}  // namespace

template <>
void RunGpu(const SoftsplatGrad& op, const GpuCall& call) {
  const std::vector<Buffer>&in = call.inputs, &out = call.outputs;
  WithFloatType(in[0].type, [&](auto zero) {
    using T = decltype(zero);
    const Tensors<T> tensors{
        in[0].as<T>(), in[1].as(),     in[2].as(),  in[3].as(), in[4].as<SplatTotal>(),
        in[5].as<T>(), out[0].as<T>(), out[1].as(), out[2].as()};
    // Four channels at a time for every type, since the splatted image is float32.
    WithAccessWidth<float>(op.grid.channels, [&](auto width) {
      constexpr int N = decltype(width)::value, kPacks = N == 1 ? 3 : 2;
      const ChannelLanes<N, kPacks> lanes(op.grid.channels);
      Launch(call, GradientKernel<T, N, kPacks>, lanes.Blocks(op.grid), kBlockThreads, 0, op.grid,
             op.rule, lanes, tensors);
    });
  });
}

}  // namespace flowops
