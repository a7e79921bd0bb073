// Each source gathers all three gradients from its four taps.
#include <algorithm>

#include "cpu/run_blocks.h"
#include "kernels/softsplat/cpu/run_taps.h"
#include "kernels/softsplat/softsplat.h"

namespace flowops {
namespace FLOWOPS_TARGET {
namespace {

// Each tap's TapGradient, which is all zeros outside the image.
struct RunGradients {
  __attribute__((noinline)) RunGradients(const SplatRule rule, const RunTaps& taps,
                                         const RunTotals& totals, bool has_output) {
    for (int tap = 0; tap < 4; ++tap) {
      ForEachLane(rule, taps.length, [&](const SplatRule& rule, int i) {
        const TapGradient gradient = rule.GradientOf(
            taps.Weight(tap, i), taps.metric[i], {totals.largest[tap][i], totals.weight[tap][i]});
        const bool inside = taps.pixel[tap][i] >= 0;
        share[tap][i] = inside ? gradient.share : 0;
        to_flow[tap][i] = inside ? gradient.to_flow : 0;
        to_metric[tap][i] = inside ? gradient.to_metric : 0;
        follows[tap][i] = (inside & has_output) ? gradient.follows : 0;
      });
    }
  }

  alignas(64) PerTap<float> share, to_flow, to_metric, follows;
};

class RunGatherer {
 public:
  RunGatherer(const SoftsplatGrad& op, const CpuCall& call)
      : op_(op), call_(call), pixels_(op.grid.channels), zeros_(op.grid.channels) {}

  void operator()(const FlowRun& run) const {
    const SplatGrid& grid = op_.grid;
    const RunTaps taps(run, {0, grid.height}, grid.width, call_.inputs[2].as(), 0);
    const SplatTotal* totals = call_.inputs[4].as<SplatTotal>();
    if (totals) totals += run.image * grid.height * grid.width;
    const RunGradients gradients(op_.rule, taps, {taps, totals, {0, grid.height}, grid.width},
                                 HasOutput());
    alignas(64) PerTap<float> pulls;
    Gather(run, taps, gradients, pulls);
    if (WantsSlopes()) WriteSlopes(run, taps, gradients, pulls);
  }

 private:
  bool WantsSlopes() const { return op_.want_flow || op_.want_metric; }
  bool HasOutput() const { return WantsSlopes() && op_.rule.normalises; }

  // Writes the image's gradient if it is wanted, and each tap's pull.
  __attribute__((noinline)) void Gather(const FlowRun run, const RunTaps& taps,
                                        const RunGradients& gradients, PerTap<float>& pulls) const {
    const SplatGrid& grid = op_.grid;
    const int64_t channels = grid.channels, row_size = grid.width * channels;
    const int64_t image_offset = run.image * grid.height * row_size;
    const float* values = call_.inputs[0].as() + run.first * channels;
    const float* gradient = call_.inputs[5].as() + image_offset;
    // No tap follows an output that was not passed.
    const float* output = HasOutput() ? call_.inputs[3].as() + image_offset : gradient;
    const RunBlocks blocks(run, grid.height, grid.width, channels);
    const QuadPixels pixels = pixels_;

    alignas(64) float staged[4 * kRunLength + kLanes];
    for (int first = 0; blocks.gathers && first < run.length; first += kLanes) {
      Vec pull[4][4];
#pragma GCC unroll 1
      for (int k = 0; k < 4; ++k) {
        const int i = first + k * kQuads;
        Vec incoming[4], splatted[4], sum{};
        blocks.Gather(pixels, gradient, row_size, i, incoming);
        blocks.Gather(pixels, output, row_size, i, splatted);
        const Vec value = pixels.Load(values, i, run.length);
        FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) {
          sum += Spread(&gradients.share[tap][i]) * incoming[tap];
          const Vec excess = Spread(&gradients.follows[tap][i]) > 0 ? value - splatted[tap] : value;
          pull[tap][k] = pixels.Trim(incoming[tap] * excess);
        }
        pixels.Store(staged + i * channels, sum);
      }
      FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap)
          Store(&pulls[tap][first], SumQuads(pull[tap]));
    }

    const Buffer& image_gradient = call_.outputs[0];
    const bool streams = StreamsPixels(image_gradient, channels);
    float* out = blocks.gathers   ? staged
                 : op_.want_image ? image_gradient.as() + run.first * channels
                                  : nullptr;
    blocks.ForEachOther(run.length, [&](int i) {
      const float *incoming[4], *splatted[4];
      float share[4];
      FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) {
        const int64_t offset = taps.pixel[tap][i] * channels;
        incoming[tap] = offset < 0 ? zeros_.data() : gradient + offset;
        splatted[tap] = gradients.follows[tap][i] > 0 ? output + offset : zeros_.data();
        share[tap] = gradients.share[tap][i];
      }
      Vec pull[4] = {};
      ForEachVector(channels, [&](int c, auto load, auto store) {
        const Vec value = load(values + i * channels + c);
        Prefetch(values + i * channels + c, kStreamAhead);
        Prefetch(incoming[3] + c, row_size * sizeof(float));
        Prefetch(splatted[3] + c, row_size * sizeof(float));
        Vec sum{};
        FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) {
          const Vec slope = load(incoming[tap] + c);
          sum += share[tap] * slope;
          pull[tap] += slope * (value - load(splatted[tap] + c));
        }
        if (out) streams ? Stream(out + i * channels + c, sum) : store(out + i * channels + c, sum);
      });
      FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) pulls[tap][i] =
          taps.pixel[tap][i] < 0 ? 0 : Sum(pull[tap]);
    });
    if (blocks.gathers && op_.want_image)
      WriteOut(staged, run.length * channels, image_gradient, run.first * channels);
  }

  __attribute__((noinline)) void WriteSlopes(const FlowRun run, const RunTaps& taps,
                                             const RunGradients& gradients,
                                             const PerTap<float>& pulls) const {
    alignas(64) float flow[2 * kRunLength], metric[kRunLength];
    for (int i = 0; i < run.length; i += kLanes) {
      Vec along_x{}, along_y{}, along_metric{};
      FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) {
        const IntVec inside = LoadInts(&taps.pixel[tap][i]) >= 0;
        const Vec pull = Load(&pulls[tap][i]), to_flow = Load(&gradients.to_flow[tap][i]) * pull;
        const Vec down = inside ? Load(&taps.down[tap / 2][i]) : Vec{};
        const Vec across = inside ? Load(&taps.across[tap % 2][i]) : Vec{};
        along_x += (tap % 2 ? down : -down) * to_flow;
        along_y += (tap / 2 ? across : -across) * to_flow;
        along_metric += Load(&gradients.to_metric[tap][i]) * pull;
      }
      StorePairs(flow + 2 * i, along_x, along_y);
      Store(metric + i, along_metric);
    }
    if (call_.outputs[1].data) WriteOut(flow, 2 * run.length, call_.outputs[1], 2 * run.first);
    if (call_.outputs[2].data) WriteOut(metric, run.length, call_.outputs[2], run.first);
  }

  const SoftsplatGrad& op_;
  const CpuCall& call_;
  const QuadPixels pixels_;
  const std::vector<float> zeros_;
};

}  // namespace
}  // namespace FLOWOPS_TARGET

using namespace FLOWOPS_TARGET;

template <>
void RunCpu<kTarget>(const SoftsplatGrad& op, const CpuCall& call) {
  const FlowRuns runs(call.threads, op.image, call.inputs[1].as(),
                      30 + 2 * int64_t{op.grid.channels});
  runs.ForEach(RunGatherer(op, call));
}

}  // namespace flowops
