// Each source gathers all three gradients from its four taps, with vectors across channels.
#include <algorithm>

#include "common/simd.h"
#include "softsplat/run_taps.h"
#include "softsplat/softsplat.h"

namespace flowops {
namespace FLOWOPS_TARGET {
namespace {

// Each tap's TapGradient, which is all zeros outside the image.
struct RunGradients {
  RunGradients(const SplatRule rule, const RunTaps& taps, int length, const SplatTotal* totals) {
    for (int tap = 0; tap < 4; ++tap) {
      SplatTotal targets[kRunLength];
      for (int i = 0; i < length; ++i) {
        targets[i] = totals ? totals[std::max(taps.pixel[tap][i], 0)] : SplatTotal{};
      }
#pragma GCC ivdep
      for (int i = 0; i < length; ++i) {
        const TapGradient gradient = rule.GradientOf(taps.weight[tap][i], taps.metric[i],
                                                     {targets[i].largest, targets[i].weight});
        const bool inside = taps.pixel[tap][i] >= 0;
        share[tap][i] = inside ? gradient.share : 0;
        to_flow[tap][i] = inside ? gradient.to_flow : 0;
        to_metric[tap][i] = inside ? gradient.to_metric : 0;
        follows[tap][i] = inside ? gradient.follows : 0;
      }
    }
  }

  alignas(64) PerTap<float> share, to_flow, to_metric, follows;
};

// Writes the image's gradient if it is wanted, and each tap's pull, still spread over four lanes.
template <bool kFew>
void GatherRun(const SoftsplatGrad& op, const CpuCall& call, const FlowRun run, const RunTaps& taps,
               const RunGradients& gradients, const float* zeros, PerTap<Quad>& pulls) {
  const int channels = op.grid.channels;
  const int image_offset = run.image * op.grid.height * op.grid.width * channels;
  const float *splatted = call.inputs[3].as(), *gradient = call.inputs[5].as();
  const float least_follows = op.want_flow || op.want_metric ? 1 : 2;
  PerTap<const float*> incoming, output;
  for (int tap = 0; tap < 4; ++tap) {
    for (int i = 0; i < run.length; ++i) {
      const int offset = image_offset + taps.pixel[tap][i] * channels;
      incoming[tap][i] = taps.pixel[tap][i] < 0 ? zeros : gradient + offset;
      output[tap][i] = gradients.follows[tap][i] < least_follows ? zeros : splatted + offset;
    }
  }

  using V = std::conditional_t<kFew, Quad, Vec>;
  const float* image = call.inputs[0].as() + run.first * channels;
  float* image_gradient = op.want_image ? call.outputs[0].as() + run.first * channels : nullptr;
  // Large tensors start at the same offset in a page, where a store stalls the next pixel's load.
  float staged[4 * kRunLength];
  float* out = kFew ? staged : image_gradient;
  for (int i = 0; i < run.length; ++i) {
    V pull[4] = {};
    const auto gather = [&](int c, auto load, auto store) {
      const V value = load(image + i * channels + c);
      V sum{};
      FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) {
        const V slope = load(incoming[tap][i] + c);
        sum += gradients.share[tap][i] * slope;
        pull[tap] += slope * (value - load(output[tap][i] + c));
      }
      if (out) store(out + i * channels + c, sum);
    };
    if constexpr (kFew) {
      gather(
          0, [=](const float* from) { return LoadFirst<Quad>(from, channels); },
          [](float* to, Quad value) { Store(to, value); });
    } else {
      ForEachVector(channels, gather);
    }
    FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) {
      if constexpr (kFew)
        pulls[tap][i] = pull[tap];
      else
        pulls[tap][i] = Quad{Sum(pull[tap])};
    }
  }
  if (kFew && image_gradient) std::copy_n(staged, run.length * channels, image_gradient);
}

void WriteSlopes(const CpuCall& call, const FlowRun run, const RunTaps& taps,
                 const RunGradients& gradients, const PerTap<Quad>& spread) {
  alignas(64) PerTap<float> pulls;
  for (int tap = 0; tap < 4; ++tap) {
    const auto* lanes = reinterpret_cast<const float*>(spread[tap]);
    for (int i = 0; i < run.length; ++i, lanes += 4) {
      const float pull = (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]);
      pulls[tap][i] = taps.pixel[tap][i] < 0 ? 0 : pull;
    }
  }
  float flow[2 * kRunLength], metric[kRunLength];
  for (int i = 0; i < run.length; ++i) {
    const SplatTaps slopes(run.x + i, run.y, run.flow[2 * i], run.flow[2 * i + 1]);
    float along_x = 0, along_y = 0, along_metric = 0;
    FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) {
      const float pull = gradients.to_flow[tap][i] * pulls[tap][i];
      const bool inside = taps.pixel[tap][i] >= 0;
      along_x += (inside ? slopes.SlopeX(tap) : 0) * pull;
      along_y += (inside ? slopes.SlopeY(tap) : 0) * pull;
      along_metric += gradients.to_metric[tap][i] * pulls[tap][i];
    }
    flow[2 * i] = along_x;
    flow[2 * i + 1] = along_y;
    metric[i] = along_metric;
  }
  if (float* out = call.outputs[1].as()) std::copy_n(flow, 2 * run.length, out + 2 * run.first);
  if (float* out = call.outputs[2].as()) std::copy_n(metric, run.length, out + run.first);
}

}  // namespace
}  // namespace FLOWOPS_TARGET

using namespace FLOWOPS_TARGET;

template <>
void RunCpu<kTarget>(const SoftsplatGrad& op, const CpuCall& call) {
  const SplatGrid& grid = op.grid;
  const std::vector<float> zeros(grid.channels);
  const SplatTotal* totals = call.inputs[4].as<SplatTotal>();
  const bool few = grid.channels <= 4;
  const auto gather = few ? GatherRun<true> : GatherRun<false>;
  const FlowRuns runs(call.threads, op.image, call.inputs[1].as(), 50 + 2 * int64_t{grid.channels});
  runs.ForEach([&](const FlowRun& run) {
    const RunTaps taps(run, {0, grid.height}, grid.width, call.inputs[2].as());
    const int first = run.image * grid.height * grid.width;
    const auto prefetch = [&](const Buffer& input, int floats) {
      if (!input.data) return;
      taps.PrefetchBelow(input.as() + first * floats, floats * sizeof(float), run.length,
                         grid.width);
    };
    prefetch(call.inputs[4], 2);
    if (few) prefetch(call.inputs[3], grid.channels), prefetch(call.inputs[5], grid.channels);
    const RunGradients gradients(op.rule, taps, run.length, totals ? totals + first : nullptr);
    alignas(64) PerTap<Quad> pulls;
    gather(op, call, run, taps, gradients, zeros.data(), pulls);
    if (op.want_flow || op.want_metric) WriteSlopes(call, run, taps, gradients, pulls);
  });
}

}  // namespace flowops
