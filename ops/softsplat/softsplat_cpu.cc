// Weights are found with vectors across a run of sources, and applied with vectors across channels.
// Forward, a thread owns a band of target rows. Backward, each source gathers from its four taps.
#include <algorithm>

#include "common/flow_runs.h"
#include "common/simd.h"
#include "softsplat/softsplat.h"

namespace flowops {
namespace FLOWOPS_TARGET {
namespace {

template <class T>
using PerTap = T[4][kRunLength];

// The taps of a run that fall within a band of rows.
struct RunTaps {
  RunTaps(const FlowRun run, const Rows band, int width, const float* metrics) {
#pragma GCC ivdep
    for (int i = 0; i < run.length; ++i) {
      const SplatTaps taps(run.x + i, run.y, run.flow[2 * i], run.flow[2 * i + 1]);
      FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) {
        pixel[tap][i] = taps.Pixel(tap, band.begin, band.end, width);
        weight[tap][i] = taps.Weight(tap);
        reached[tap][i] = weight[tap][i] >= kLeastWeight ? pixel[tap][i] : -1;
      }
    }
    if (!metrics) std::fill_n(ones, kRunLength, 1.0f);
    metric = metrics ? metrics + run.first : ones;
  }

  alignas(64) PerTap<int> pixel, reached;  // -1 outside; the second also where the weight is 0
  PerTap<float> weight;
  float ones[kRunLength];
  const float* metric;
};

void FindLargest(const RunTaps& taps, int length, SplatTotal* totals) {
  for (int i = 0; i < length; ++i) {
    const float metric = taps.metric[i];
    FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) {
      const int pixel = taps.reached[tap][i];
      if (pixel >= 0) totals[pixel].largest = std::max(totals[pixel].largest, metric);
    }
  }
}

// kChannels is 0 where their number is not a constant. `totals` is null for a plain sum.
template <int kChannels>
void AddRun(const SplatRule rule, const RunTaps& taps, int length, int64_t channels,
            const float* values, float* sums, SplatTotal* totals) {
  if (kChannels) channels = kChannels;
  alignas(64) PerTap<float> weights;
  for (int tap = 0; tap < 4; ++tap) {
    float* weight = weights[tap];
    for (int i = 0; i < length; ++i) {
      const int pixel = taps.reached[tap][i];
      weight[i] = rule.softmax && pixel >= 0 ? totals[pixel].largest : 0;
    }
    for (int i = 0; i < length; ++i) {
      weight[i] = taps.weight[tap][i] * rule.Mass(taps.metric[i], weight[i]);
    }
  }
  for (int i = 0; i < length; ++i, values += channels) {
    FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) {
      const int pixel = taps.reached[tap][i];
      if (pixel < 0) continue;
      AddScaled(sums + pixel * channels, values, weights[tap][i], channels);
      if (totals) totals[pixel].weight += weights[tap][i];
    }
  }
}

template <int kChannels>
void Normalise(const SplatRule rule, int length, int channels, float* sums, SplatTotal* totals) {
  if (kChannels) channels = kChannels;
  float inverse[kRunLength];
  for (int i = 0; i < length; ++i) totals[i] = rule.Settle({totals[i].largest, totals[i].weight});
  for (int i = 0; i < length; ++i) {
    inverse[i] = rule.DivisorOf({totals[i].largest, totals[i].weight}).inverse;
  }
  for (int i = 0; i < length; ++i, sums += channels) {
    for (int c = 0; c < channels; ++c) sums[c] *= inverse[i];
  }
}

template <int kChannels>
void Splat(const Softsplat& op, const CpuCall& call) {
  const int64_t width = op.grid.width, channels = op.grid.channels;
  const float* metric = call.inputs[2].as();
  float* sums = call.outputs[0].as();
  SplatTotal* totals = call.outputs[1].as<SplatTotal>();
  const auto row = [&](int64_t image, int y) { return (image * op.grid.height + y) * width; };
  const auto clear_totals = [&](int n, Rows band) {
    std::fill(totals + row(n, band.begin), totals + row(n, band.end), SplatTotal{kNoMetric, 0});
  };

  const FlowRuns runs(call.threads, op.image, call.inputs[1].as(), 20 + channels);
  if (op.rule.softmax) {
    runs.Scatter(1, clear_totals, [&](const FlowRun& run, Rows band) {
      FindLargest(RunTaps(run, band, width, metric), run.length, totals + row(run.image, 0));
    });
  }
  const auto clear = [&](int n, Rows band) {
    std::fill(sums + row(n, band.begin) * channels, sums + row(n, band.end) * channels, 0.0f);
    if (totals && !op.rule.softmax) clear_totals(n, band);
  };
  runs.Scatter(1, clear, [&](const FlowRun& run, Rows band) {
    const int64_t first = row(run.image, 0);
    AddRun<kChannels>(op.rule, RunTaps(run, band, width, metric), run.length, channels,
                      call.inputs[0].as() + run.first * channels, sums + first * channels,
                      totals ? totals + first : nullptr);
  });
  if (!totals) return;
  runs.ForEach([&](const FlowRun& run) {
    Normalise<kChannels>(op.rule, run.length, channels, sums + run.first * channels,
                         totals + run.first);
  });
}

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

// Writes the image's gradient if it is wanted, and each tap's pull.
template <class V>
void GatherRun(const SoftsplatGrad& op, const CpuCall& call, const FlowRun run, const RunTaps& taps,
               const RunGradients& gradients, const float* zeros, PerTap<float>& pulls) {
  const int64_t channels = op.grid.channels;
  const int64_t image_offset = run.image * channels * op.grid.height * op.grid.width;
  const float *image = call.inputs[0].as(), *splatted = call.inputs[3].as();
  const float* gradient = call.inputs[5].as();
  float* image_gradient = call.outputs[0].as();
  const bool want_pulls = op.want_flow || op.want_metric;
  for (int i = 0; i < run.length; ++i) {
    const float *incoming[4], *output[4];
    FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) {
      const int64_t offset = image_offset + taps.pixel[tap][i] * channels;
      incoming[tap] = taps.pixel[tap][i] < 0 ? zeros : gradient + offset;
      output[tap] = want_pulls && gradients.follows[tap][i] > 0 ? splatted + offset : zeros;
    }
    const int64_t own = (run.first + i) * channels;
    V pull[4] = {};
    ForEachVector<V>(channels, [&](int c, auto load, auto store) {
      const V value = load(image + own + c);
      V sum{};
      FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) {
        const V slope = load(incoming[tap] + c);
        sum += gradients.share[tap][i] * slope;
        pull[tap] += slope * (value - load(output[tap] + c));
      }
      if (image_gradient) store(image_gradient + own + c, sum);
    });
    FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) {
      pulls[tap][i] = taps.pixel[tap][i] < 0 ? 0 : Sum(pull[tap]);
    }
  }
}

void WriteSlopes(const CpuCall& call, const FlowRun run, const RunTaps& taps,
                 const RunGradients& gradients, const PerTap<float>& pulls) {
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
void RunCpu<kTarget>(const Softsplat& op, const CpuCall& call) {
  (op.grid.channels == 3 ? Splat<3> : Splat<0>)(op, call);
}

template <>
void RunCpu<kTarget>(const SoftsplatGrad& op, const CpuCall& call) {
  const SplatGrid& grid = op.grid;
  const std::vector<float> zeros(grid.channels);
  const SplatTotal* totals = call.inputs[4].as<SplatTotal>();
  const auto gather = grid.channels <= 4 ? GatherRun<Quad> : GatherRun<Vec>;
  const FlowRuns runs(call.threads, op.image, call.inputs[1].as(), 50 + 2 * int64_t{grid.channels});
  runs.ForEach([&](const FlowRun& run) {
    const RunTaps taps(run, {0, grid.height}, grid.width, call.inputs[2].as());
    const RunGradients gradients(op.rule, taps, run.length,
                                 totals ? totals + run.image * grid.height * grid.width : nullptr);
    PerTap<float> pulls;
    gather(op, call, run, taps, gradients, zeros.data(), pulls);
    WriteSlopes(call, run, taps, gradients, pulls);
  });
}

}  // namespace flowops
