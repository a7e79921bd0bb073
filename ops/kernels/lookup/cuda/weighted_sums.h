// Both maps' gradients are sums of the other map's pixels, weighted by the gradients of cells.
#pragma once

#include "kernels/lookup/cuda/cells.h"
#include "kernels/lookup/cuda/stage.h"

namespace flowops {

constexpr int kStages = 3;

// A block lists what it is about to add in shared memory, this many items at a time.
constexpr int kListed = 4 * kGradientThreads;

// A lane's weights in a step: [octet][0] is for the warp's row g, and [octet][1] for row g + 8.
// Each pair is for pixels 2t and 2t + 1 of the octet.
template <class T>
using StepWeights = Pack<Pack<CellPair<T>, 2>, kStepPixels / 8>;

// A warp's sums for 16 rows and one slice of the channels.
template <class T, bool kExact>
struct WeightedSums {
  static constexpr int N = kWidest<T>, kSpans = PixelStage<T>::kPieces / 8;

  __device__ __forceinline__ WeightedSums(const PyramidGeometry& g, int slice)
      : first_channel(slice * PixelStage<T>::kChannels),
        channels(g.padded_channels - first_channel) {}

  // Adds `steps` steps of `map`. `pixel_to_copy(step)` names this thread's pixel. `fetch(step)`
  // loads the cells a step ahead, and `arrange` makes StepWeights of them. For the whole block.
  template <class PixelToCopy, class Fetch, class Arrange>
  __device__ __forceinline__ void Add(const PyramidGeometry& g, const T* map, int n, int steps,
                                      PixelToCopy pixel_to_copy, Fetch fetch, Arrange arrange) {
    PixelStage<T>* stages = DynamicShared<PixelStage<T>>();
    const unsigned source = PixelStage<T>::Source(g, n, first_channel);
    StepWeights<T> next = fetch(0);
    int loading = 0, using_now = 0;
    const auto load = [&](int step) {
      stages[loading].Fill(g, map, source, channels, pixel_to_copy(step));
      if (++loading == kStages) loading = 0;
    };
    Pipeline<kStages>(steps, load, [&](int step) {
      const StepWeights<T> weights = arrange(next);
      if (step + 1 < steps) next = fetch(step + 1);
#pragma unroll
      for (int octet = 0; octet < kStepPixels / 8; octet += 2) {
        AddOctets(stages[using_now], octet, weights[octet], weights[octet + 1]);
      }
      if (++using_now == kStages) using_now = 0;
    });
    __syncthreads();
  }

  // `pixels` are those of rows g and g + 8, or -1.
  template <class Out>
  __device__ __forceinline__ void Write(const PyramidGeometry& g, Out* map, int n,
                                        const int (&pixels)[2], float scale) const {
#pragma unroll
    for (int i = 0; i < 4 * kSpans; ++i) {
      const int span = i / 4, k = i % 4, pixel = pixels[k / 2];
      const int channel = first_channel + (8 * span + 4 * (k % 2) + MmaLane().t) * N;
      Pack<float, N> run;
#pragma unroll
      for (int c = 0; c < N; ++c) run[c] = scale * values[span * N + c][k];
      if (pixel >= 0 && channel < g.padded_channels) Store(map + g.Offset(n, pixel, channel), run);
    }
  }

  // Column g of each product is a channel of the lane's piece, so a sum ends up with whole pieces.
  __device__ __forceinline__ void AddOctets(const PixelStage<T>& stage, int octet,
                                            const Pack<CellPair<T>, 2>& near,
                                            const Pack<CellPair<T>, 2>& far) {
    uint32_t any = 0;
#pragma unroll
    for (int i = 0; i < sizeof(T); ++i) any |= near[i % 2][i / 2] | far[i % 2][i / 2];
    if (!__any_sync(kWholeWarp, any != 0)) return;
    const MmaLane lane;
#pragma unroll
    for (int span = 0; span < kSpans; ++span) {
      uint32_t b[4][4];
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const uint4 piece =
            stage.Piece(octet + k / 2, 2 * lane.t + k % 2, 8 * span + lane.g % 2 * 4 + lane.g / 2);
        b[k][0] = piece.x, b[k][1] = piece.y, b[k][2] = piece.z, b[k][3] = piece.w;
      }
      if constexpr (std::is_same_v<T, float>) {
        const DeepOperand<T, kExact> a({near[0][0], near[0][1], far[0][0], far[0][1]},
                                       {near[1][0], near[1][1], far[1][0], far[1][1]});
        uint4 columns[N];
#pragma unroll
        for (int i = 0; i < N; ++i) columns[i] = {b[0][i], b[1][i], b[2][i], b[3][i]};
        float products[N][4] = {};
        a.template AddProducts<N>(kExact ? products : values + span * N, columns);
#pragma unroll
        for (int i = 0; kExact && i < 4 * N; ++i)
          values[span * N + i / 4][i % 4] += products[i / 4][i % 4];
      } else {
#pragma unroll
        for (int i = 0; i < N; ++i) {
          PortableMma<T>(
              values[span * N + i], {near[0][0], near[1][0], far[0][0], far[1][0]},
              {Halves(b[0][i / 2], b[1][i / 2], i % 2), Halves(b[2][i / 2], b[3][i / 2], i % 2)});
        }
      }
    }
  }

  const int first_channel, channels;  // of the slice, and from there on
  float values[kSpans * N][4] = {};
};

}  // namespace flowops
