// With the sources sorted by where they land, each target gathers its own: no float atomics, and
// every output is written once. A crowded target is left for a whole block to gather.
#include "cuda/splat.h"

#include "cuda/channel_lanes.h"
#include "cuda/source_index.h"
#include "cuda/splat_sums.h"

namespace flowops {
namespace {

constexpr int kCrowd = 96;  // the most sources that a target gathers by itself
constexpr int kCrowdBlocks = 1024;
constexpr int kSourcesAtOnce = 2;

// The sources of one target: two cells from the row above it, then two from its own.
struct Arrivals {
  __device__ Arrivals(const SplatGrid& grid, const int* starts, int image, int y, int x) {
    const int *above = starts + grid.CellRow(image, y - 1) + x, *own = above + grid.CellPitch();
    from_above = above[2] - above[0];
    count = from_above + own[2] - own[0];
    offset[0] = own[0] - from_above, offset[1] = above[0];
    middle[0] = own[1], middle[1] = above[1];
  }

  int count, from_above;
  int offset[2], middle[2];  // by the tap's row: from an arrival to its place; the second cell
};

template <class T, int N, int kPacks>
struct Splatter {
  using Sums = Partial<N * kPacks>;
  static constexpr int kBlocksAtOnce = N == 1 ? 6 : 4;  // on a multiprocessor; caps the registers

  // Sums every `stride`th arrival from `first` on, for this lane's channels in one pass.
  __device__ __forceinline__ Sums Gather(const Arrivals& arrivals, int first, int stride,
                                         unsigned pass) const {
    Sums partial = Sums::Empty();
    for (; first < arrivals.count; first += kSourcesAtOnce * stride) {
      float weights[kSourcesAtOnce], metrics[kSourcesAtOnce], largest = partial.total.largest;
      Pack<float, N> values[kSourcesAtOnce][kPacks] = {};
#pragma unroll
      for (int s = 0; s < kSourcesAtOnce; ++s) {
        // A slot past the end repeats the first with no weight, which spares a branch.
        const bool real = s == 0 || first + s * stride < arrivals.count;
        const int arrival = real ? first + s * stride : first;
        const bool below = arrival < arrivals.from_above;
        const int place = arrival + (below ? arrivals.offset[1] : arrivals.offset[0]);
        const bool right = place < (below ? arrivals.middle[1] : arrivals.middle[0]);
        const unsigned source = index.sources[place];
        const Pack<float, 2> offset = Load<2>(flow + 2 * source);
        metrics[s] = metric ? metric[source] : 1;
#pragma unroll
        for (int p = 0; p < kPacks; ++p) {
          const unsigned c = lanes.Channel(pass, p);
          if (c < grid.channels) values[s][p] = Load<N>(image + (source * grid.channels + c));
        }
        const float weight = SideWeight(right, offset[0], floorf(offset[0])) *
                             SideWeight(below, offset[1], floorf(offset[1]));
        weights[s] = real ? weight : 0;
      }
#pragma unroll
      for (int s = 0; s < kSourcesAtOnce; ++s) {
        if (weights[s] >= kLeastWeight) largest = fmaxf(largest, metrics[s]);
      }
      if (rule.softmax) partial.RaiseLargest(largest);
#pragma unroll
      for (int s = 0; s < kSourcesAtOnce; ++s) {
        if (weights[s] < kLeastWeight) continue;
        const float weight = weights[s] * rule.Mass(metrics[s], largest);
        partial.total.weight += weight;
#pragma unroll
        for (int i = 0; i < N * kPacks; ++i) partial.sums[i] += weight * values[s][i / N][i % N];
      }
    }
    return partial;
  }

  __device__ __forceinline__ void Write(int target, unsigned pass, const Sums& partial) const {
    const SplatTotal total = rule.Settle(partial.total);
    const float inverse = rule.DivisorOf(total).inverse;
    if (totals && lanes.Channel(pass, 0) == 0) totals[target] = total;
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      Pack<float, N> pack;
#pragma unroll
      for (int i = 0; i < N; ++i) pack[i] = partial.sums[p * N + i] * inverse;
      const unsigned c = lanes.Channel(pass, p);
      if (c < grid.channels) Store(splatted + (target * grid.channels + c), pack);
    }
  }

  SplatGrid grid;
  SplatRule rule;
  ChannelLanes<N, kPacks> lanes;
  SourceIndex index;  // whose spare entries queue the crowded targets
  const T* image;
  const float *flow, *metric;
  T* splatted;
  SplatTotal* totals;
};

template <class Splat>
__global__ void __launch_bounds__(kBlockThreads, Splat::kBlocksAtOnce) GatherKernel(Splat splat) {
  const auto [target, image, y, x, real] = splat.lanes.Pixel(splat.grid);
  if (!real) return;
  const Arrivals arrivals(splat.grid, splat.index.starts, image, y, x);
  if (arrivals.count > kCrowd) {
    const SourceIndex& queue = splat.index;
    if (splat.lanes.Lane() == 0)
      queue.spare[atomicAdd(&queue.counters->crowded_targets, 1)] = target;
    return;
  }
  for (unsigned pass = 0; pass < splat.grid.channels; pass += splat.lanes.PerPass()) {
    splat.Write(target, pass, splat.Gather(arrivals, 0, 1, pass));
  }
}

template <class Splat>
__global__ void __launch_bounds__(kBlockThreads) CrowdKernel(Splat splat) {
  __shared__ typename Splat::Sums partials[kBlockThreads];
  const int thread = threadIdx.x, bits = splat.lanes.bits;
  for (int entry = blockIdx.x; entry < splat.index.counters->crowded_targets; entry += gridDim.x) {
    const int target = splat.index.spare[entry];
    unsigned image = target;
    const int x = TakeCoordinate(image, splat.grid.width),
              y = TakeCoordinate(image, splat.grid.height);
    const Arrivals arrivals(splat.grid, splat.index.starts, image, y, x);
    for (unsigned pass = 0; pass < splat.grid.channels; pass += splat.lanes.PerPass()) {
      auto partial = splat.Gather(arrivals, thread >> bits, kBlockThreads >> bits, pass);
      for (int half = kBlockThreads / 2; half >= splat.lanes.Count(); half /= 2) {
        if (thread >= half && thread < 2 * half) partials[thread] = partial;
        __syncthreads();
        if (thread < half) partial.Merge(partials[thread + half]);
      }
      if (thread < splat.lanes.Count()) splat.Write(target, pass, partial);
      __syncthreads();
    }
  }
}

}  // namespace

void SplatOnGpu(const GpuCall& call, const SplatGrid& grid, const SplatSources& sources,
                const SplatRule& rule) {
  const SourceIndex index = SortSources(call, grid, sources, call.inputs[1].as());
  WithFloatType(call.inputs[0].type, [&](auto zero) {
    using T = decltype(zero);
    WithAccessWidth<T>(grid.channels, [&](auto width) {
      constexpr int N = decltype(width)::value, kPacks = N == 1 ? 3 : 8 / N;
      using Splat = Splatter<T, N, kPacks>;
      const Splat splat{grid,
                        rule,
                        ChannelLanes<N, kPacks>(grid.channels),
                        index,
                        call.inputs[0].as<T>(),
                        call.inputs[1].as(),
                        call.inputs[2].as(),
                        call.outputs[0].as<T>(),
                        call.outputs[1].as<SplatTotal>()};
      Launch(call, GatherKernel<Splat>, splat.lanes.Blocks(grid), kBlockThreads, 0, splat);
      Launch(call, CrowdKernel<Splat>, min(kCrowdBlocks, sources.Count() / kCrowd * 4),
             kBlockThreads, 0, splat);
    });
  });
}

}  // namespace flowops
