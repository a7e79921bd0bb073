// A thread owns a band of target rows. It finds their largest metrics, and then hands each tap's
// weight to a collector, from which every output is written once.
#include "kernels/softsplat/softsplat.h"

#include <algorithm>

#include "cpu/simd_blocks.h"
#include "cpu/simd_quads.h"
#include "kernels/softsplat/cpu/run_taps.h"

namespace flowops {
namespace FLOWOPS_TARGET {
namespace {

__attribute__((noinline)) void FindLargest(const RunTaps& taps, int length, int width,
                                           SplatTotal* __restrict totals) {
  for (int i = 0; i < length; ++i) {
    const float metric = taps.metric[i];
    taps.PrefetchBelow(totals, width, i);
    FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) {
      const int pixel = taps.pixel[tap][i];
      if (__builtin_expect(pixel >= 0, true))
        totals[pixel].largest = std::max(totals[pixel].largest, metric);
    }
  }
}

// Each tap's weight times its source's mass.
__attribute__((noinline)) void Weigh(const SplatRule rule, const RunTaps& taps,
                                     const RunTotals& totals, PerTap<float>& __restrict weights) {
  for (int tap = 0; tap < 4; ++tap) {
    ForEachLane(rule, taps.length, [&](const SplatRule& rule, int i) {
      weights[tap][i] = taps.Weight(tap, i) * rule.Mass(taps.metric[i], totals.largest[tap][i]);
    });
  }
}

// For up to three channels: a target's sums and its weight share one Quad.
class QuadSums {
 public:
  QuadSums(const SplatGrid& grid, const CpuCall& call)
      : channels_(grid.channels),
        pixels_(grid.channels),
        call_(call),
        sums_(static_cast<Quad*>(call.scratch)) {}

  void Clear(int begin, int end) const { std::fill(sums_ + begin, sums_ + end, Quad{}); }

  void Add(const FlowRun run, const RunTaps& taps, const PerTap<float>& weights, int first_target,
           int width) const {
    const float* image = call_.inputs[0].as() + run.first * channels_;
    alignas(64) Quad sources[kRunLength];
    for (int i = 0; i < run.length; i += kQuads) {
      const Vec source =
          LaneNumbers() % 4 == 3 ? Vec{} + 1 : pixels_.Trim(pixels_.Load(image, i, run.length));
      std::memcpy(sources + i, &source, sizeof source);
    }
    Quad* __restrict sums = sums_ + first_target;
    for (int i = 0; i < run.length; ++i) {
      const Quad source = sources[i];
      taps.PrefetchBelow(sums, width, i);
      FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) {
        const int pixel = taps.pixel[tap][i];
        if (__builtin_expect(pixel >= 0, true)) sums[pixel] += weights[tap][i] * source;
      }
    }
  }

  float Weight(int target) const { return sums_[target][3]; }

  void Write(int first, int count, const float* factors) const {
    alignas(64) float out[4 * kRunLength];
    for (int i = 0; i < count; i += kQuads) {
      const Vec sums =
          LoadFirst(reinterpret_cast<float*>(sums_ + first + i), 4 * std::min(kQuads, count - i));
      pixels_.Store(out + i * channels_, Spread(factors + i) * sums);
    }
    WriteOut(out, count * channels_, call_.outputs[0], first * channels_);
  }

 private:
  const int channels_;
  const QuadPixels pixels_;
  const CpuCall& call_;
  Quad* const sums_;
};

// For more: a target lists its taps, and sums their sources in registers.
class TapLists {
 public:
  struct Link {
    int next;      // 4 * source + tap, or -1
    float weight;  // of this tap; in a head, of them all
  };

  TapLists(const SplatGrid& grid, const CpuCall& call)
      : channels_(grid.channels),
        call_(call),
        heads_(static_cast<Link*>(call.scratch)),
        links_(heads_ + grid.Pixels()) {}

  void Clear(int begin, int end) const { std::fill(heads_ + begin, heads_ + end, Link{-1, 0}); }

  void Add(const FlowRun run, const RunTaps& taps, const PerTap<float>& weights, int first_target,
           int) const {
    for (int i = 0; i < run.length; ++i) {
      FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) {
        if (taps.pixel[tap][i] < 0) continue;
        const int link = 4 * (run.first + i) + tap;
        Link& head = heads_[first_target + taps.pixel[tap][i]];
        links_[link] = {head.next, weights[tap][i]};
        head = {link, head.weight + weights[tap][i]};
      }
    }
  }

  float Weight(int target) const { return heads_[target].weight; }

  void Write(int first, int count, const float* factors) const {
    const int64_t channels = channels_;
    const float* image = call_.inputs[0].as();
    const bool streams = StreamsPixels(call_.outputs[0], channels);
    float* out = call_.outputs[0].as() + first * channels;
    for (int i = 0; i < count; ++i, out += channels) {
      ForEachBlock(channels, [&](int c, auto vectors, auto load, auto store) {
        Vec sums[vectors] = {};
        for (int link = heads_[first + i].next; link >= 0; link = links_[link].next) {
          const float* source = image + (link >> 2) * channels + c;
          for (int v = 0; v < vectors; ++v) {
            sums[v] += links_[link].weight * load(source + v * kLanes);
          }
        }
        for (int v = 0; v < vectors; ++v) {
          const Vec value = factors[i] * sums[v];
          streams ? Stream(out + c + v * kLanes, value) : store(out + c + v * kLanes, value);
        }
      });
    }
  }

 private:
  const int channels_;
  const CpuCall& call_;
  Link *const heads_, *const links_;
};

// Completes up to kRunLength totals from their `weights`, which become the inverse divisors.
__attribute__((noinline)) void Settle(const SplatRule rule, int count, SplatTotal* totals,
                                      float* __restrict weights) {
  alignas(64) float largest[kRunLength] = {}, settled[2 * kRunLength];
  for (int i = 0; i < count; i += kLanes) {
    Vec found{}, unused;
    if (rule.softmax) LoadPairs(&totals[i].largest, count - i, found, unused);
    Store(largest + i, found);
  }
  ForEachLane(rule, count, [&](const SplatRule& rule, int i) {
    const SplatTotal total = rule.Settle({largest[i], weights[i]});
    settled[2 * i] = total.largest;
    settled[2 * i + 1] = total.weight;
    weights[i] = rule.DivisorOf(total).inverse;
  });
  std::memcpy(totals, settled, count * sizeof *totals);
}

template <class Collector>
void Splat(const Softsplat& op, const CpuCall& call) {
  const SplatGrid& grid = op.grid;
  const Collector collector(grid, call);
  SplatTotal* totals = call.outputs[1].as<SplatTotal>();
  const auto row = [&](int image, int y) { return (image * grid.height + y) * grid.width; };
  const auto taps_of = [&](const FlowRun& run, Rows band) {
    return RunTaps(run, band, grid.width, call.inputs[2].as(), kLeastWeight);
  };
  const BandScatter bands({call.threads, op.image, call.inputs[1].as(), 20 + grid.channels / 2},
                          grid.height, 0, 1);

  if (op.rule.softmax) {
    const auto clear = [&](int n, Rows rows) {
      std::fill(totals + row(n, rows.begin), totals + row(n, rows.end), SplatTotal{kNoMetric, 0});
    };
    bands.Run(clear, [&](const FlowRun& run, Rows band) {
      FindLargest(taps_of(run, band), run.length, grid.width, totals + row(run.image, 0));
    });
  }
  const auto clear = [&](int n, Rows rows) {
    collector.Clear(row(n, rows.begin), row(n, rows.end));
  };
  const auto collect = [&](const FlowRun& run, Rows band) {
    const RunTaps taps = taps_of(run, band);
    const int first = row(run.image, 0);
    const SplatTotal* largest = op.rule.softmax ? totals + first : nullptr;
    alignas(64) PerTap<float> weights;
    Weigh(op.rule, taps, {taps, largest, band, grid.width}, weights);
    collector.Add(run, taps, weights, first, grid.width);
  };
  const auto finish = [&](int n, Rows rows) {
    alignas(64) float factors[kRunLength + 4] = {};
    for (int first = row(n, rows.begin), count;
         (count = std::min(kRunLength, row(n, rows.end) - first)); first += count) {
      for (int i = 0; i < count; ++i) factors[i] = totals ? collector.Weight(first + i) : 1;
      if (totals) Settle(op.rule, count, totals + first, factors);
      collector.Write(first, count, factors);
    }
  };
  bands.Run(clear, collect, finish);
}

}  // namespace
}  // namespace FLOWOPS_TARGET

using namespace FLOWOPS_TARGET;

template <>
void RunCpu<kTarget>(const Softsplat& op, const CpuCall& call) {
  (op.grid.channels <= kFewChannels ? Splat<QuadSums> : Splat<TapLists>)(op, call);
}

}  // namespace flowops
