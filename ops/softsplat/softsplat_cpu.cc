// A thread owns a band of target rows. It finds their largest metrics, and then hands each tap's
// weight to a collector, from which every output is written once.
#include <algorithm>

#include "common/simd_blocks.h"
#include "softsplat/run_taps.h"
#include "softsplat/softsplat.h"

namespace flowops {
namespace FLOWOPS_TARGET {
namespace {

void FindLargest(const RunTaps& taps, int length, SplatTotal* totals) {
  for (int i = 0; i < length; ++i) {
    const float metric = taps.metric[i];
    FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) {
      const int pixel = taps.reached[tap][i];
      if (pixel >= 0) totals[pixel].largest = std::max(totals[pixel].largest, metric);
    }
  }
}

// Each tap's weight times its source's mass.
void Weigh(const SplatRule rule, const RunTaps& taps, int length, const SplatTotal* totals,
           PerTap<float>& __restrict weights) {
  for (int tap = 0; tap < 4; ++tap) {
    float largest[kRunLength];
    for (int i = 0; i < length; ++i) {
      largest[i] = rule.softmax ? totals[std::max(taps.reached[tap][i], 0)].largest : 0;
    }
    for (int i = 0; i < length; ++i) {
      weights[tap][i] = taps.weight[tap][i] * rule.Mass(taps.metric[i], largest[i]);
    }
  }
}

// For up to three channels: a target's sums and its weight share one Quad.
class QuadSums {
 public:
  QuadSums(const SplatGrid& grid, const float* image, void* scratch)
      : channels_(grid.channels), image_(image), sums_(static_cast<Quad*>(scratch)) {}

  void Clear(int begin, int end) const { std::fill(sums_ + begin, sums_ + end, Quad{}); }
  const Quad* Target(int target) const { return sums_ + target; }
  Quad Source(int source) const {
    return LoadFirst<Quad>(image_ + source * channels_, channels_) + Quad{0, 0, 0, 1};
  }
  void Add(Quad source, int, int target, float weight) const { sums_[target] += weight * source; }
  float Weight(int target) const { return sums_[target][3]; }
  void Write(int target, float factor, float* out) const {
    StoreFirst(out, factor * sums_[target], channels_);
  }

 private:
  int channels_;
  const float* image_;
  Quad* sums_;
};

// For more: a target lists its taps, and sums their sources in registers.
class TapLists {
 public:
  struct Link {
    int next;      // 4 * source + tap, or -1
    float weight;  // of this tap; in a head, of them all
  };

  TapLists(const SplatGrid& grid, const float* image, void* scratch)
      : channels_(grid.channels),
        image_(image),
        heads_(static_cast<Link*>(scratch)),
        taps_(heads_ + grid.Pixels()) {}

  void Clear(int begin, int end) const { std::fill(heads_ + begin, heads_ + end, Link{-1, 0}); }
  const Link* Target(int target) const { return heads_ + target; }
  int Source(int source) const { return source; }
  void Add(int source, int tap, int target, float weight) const {
    Link& head = heads_[target];
    taps_[4 * source + tap] = {head.next, weight};
    head = {4 * source + tap, head.weight + weight};
  }
  float Weight(int target) const { return heads_[target].weight; }
  void Write(int target, float factor, float* out) const {
    ForEachBlock(channels_, [&](int c, auto vectors, auto load, auto store) {
      Vec sums[vectors] = {};
      for (int tap = heads_[target].next; tap >= 0; tap = taps_[tap].next) {
        const float* source = image_ + (tap >> 2) * channels_ + c;
        for (int v = 0; v < vectors; ++v) {
          sums[v] += taps_[tap].weight * load(source + v * kLanes);
        }
      }
      for (int v = 0; v < vectors; ++v) store(out + c + v * kLanes, factor * sums[v]);
    });
  }

 private:
  int channels_;
  const float* image_;
  Link *heads_, *taps_;
};

template <class Collector>
void Collect(const Collector collector, const FlowRun run, const RunTaps& taps,
             const PerTap<float>& weights, int first_target) {
  for (int i = 0; i < run.length; ++i) {
    const auto source = collector.Source(run.first + i);
    FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) {
      const int pixel = taps.reached[tap][i];
      if (pixel >= 0) collector.Add(source, tap, first_target + pixel, weights[tap][i]);
    }
  }
}

template <class Collector>
void Finish(const Collector collector, const SplatRule rule, const FlowRun run, int channels,
            float* splatted, SplatTotal* all_totals) {
  float inverse[kRunLength];
  if (all_totals) {
    SplatTotal* totals = all_totals + run.first;
    for (int i = 0; i < run.length; ++i) totals[i].weight = collector.Weight(run.first + i);
    for (int i = 0; i < run.length; ++i) {
      totals[i] = rule.Settle({totals[i].largest, totals[i].weight});
    }
    for (int i = 0; i < run.length; ++i) {
      inverse[i] = rule.DivisorOf({totals[i].largest, totals[i].weight}).inverse;
    }
  } else {
    std::fill_n(inverse, run.length, 1.0f);
  }
  for (int i = 0; i < run.length; ++i) {
    collector.Write(run.first + i, inverse[i], splatted + (run.first + i) * channels);
  }
}

template <class Collector>
void Splat(const Softsplat& op, const CpuCall& call) {
  const SplatGrid& grid = op.grid;
  const Collector collector(grid, call.inputs[0].as(), call.scratch);
  const float* metric = call.inputs[2].as();
  SplatTotal* totals = call.outputs[1].as<SplatTotal>();
  const auto row = [&](int image, int y) { return (image * grid.height + y) * grid.width; };

  const FlowRuns runs(call.threads, op.image, call.inputs[1].as(), 20 + grid.channels / 4);
  if (op.rule.softmax) {
    const auto clear = [&](int n, Rows band) {
      std::fill(totals + row(n, band.begin), totals + row(n, band.end), SplatTotal{kNoMetric, 0});
    };
    runs.Scatter(1, clear, [&](const FlowRun& run, Rows band) {
      const RunTaps taps(run, band, grid.width, metric);
      taps.PrefetchBelow(totals + row(run.image, 0), sizeof *totals, run.length, grid.width);
      FindLargest(taps, run.length, totals + row(run.image, 0));
    });
  }
  const auto clear = [&](int n, Rows band) {
    collector.Clear(row(n, band.begin), row(n, band.end));
  };
  runs.Scatter(1, clear, [&](const FlowRun& run, Rows band) {
    const RunTaps taps(run, band, grid.width, metric);
    const int first = row(run.image, 0);
    const SplatTotal* largest = op.rule.softmax ? totals + first : nullptr;
    if (largest) taps.PrefetchBelow(largest, sizeof *largest, run.length, grid.width);
    taps.PrefetchBelow(collector.Target(first), sizeof *collector.Target(0), run.length,
                       grid.width);
    alignas(64) PerTap<float> weights;
    Weigh(op.rule, taps, run.length, largest, weights);
    Collect(collector, run, taps, weights, first);
  });
  runs.ForEach([&](const FlowRun& run) {
    Finish(collector, op.rule, run, grid.channels, call.outputs[0].as(), totals);
  });
}

}  // namespace
}  // namespace FLOWOPS_TARGET

using namespace FLOWOPS_TARGET;

template <>
void RunCpu<kTarget>(const Softsplat& op, const CpuCall& call) {
  (op.grid.channels <= kFewChannels ? Splat<QuadSums> : Splat<TapLists>)(op, call);
}

}  // namespace flowops
