// A run of 2^lane_bits lanes owns one position and strides over its channels.
#include "warp/warp.h"

#include "common/cuda.h"

namespace flowops {
namespace {

// A lane takes kPacks packs of N channels at once, so that their loads are in flight together.
// With kWhole those are all the channels, which makes the strides constants and frees registers.
template <int kWidth, int kPacksAtOnce, bool kWholePixel = false>
struct Share {
  static constexpr int N = kWidth, kPacks = kPacksAtOnce;
  static constexpr bool kWhole = kWholePixel;

  FLOWOPS_INLINE static int Channels(const WarpGeometry& warp) {
    return kWhole ? N * kPacks : warp.channels;
  }
  // The fewest lanes, up to a warp, that cover the channels in one pass.
  static int LaneBits(const WarpGeometry& warp) {
    int bits = 0;
    while (bits < 5 && (N * kPacks << bits) < warp.channels) ++bits;
    return bits;
  }
};

template <class T, class Body>
void WithShare(int channels, Body body) {
  if (channels == 2) return body(Share<2, 1, true>{});  // flow
  if (channels == 3) return body(Share<1, 3, true>{});  // colour
  if (channels % kWidest<T>) return body(Share<1, 2>{});
  body(Share<kWidest<T>, 8 / kWidest<T>>{});
}

struct Position {
  int index;  // in the whole batch, or -1 for a thread past the end
  int lane;
  WarpTaps taps;  // with pixels counted through the whole batch
};

__device__ __forceinline__ Position FindPosition(const WarpGeometry& warp, const float* positions,
                                                 int lane_bits) {
  Position position{-1, 0, {{-1, -1, -1, -1}}};
  if ((GlobalThread() >> lane_bits) >= warp.batch * warp.rows * warp.columns) return position;
  unsigned rest = position.index = GlobalThread() >> lane_bits;
  const Pack<float, 2> offset = Load<2>(positions + 2 * position.index);
  const int x = TakeCoordinate(rest, warp.columns), y = TakeCoordinate(rest, warp.rows);
  position.lane = threadIdx.x & ((1 << lane_bits) - 1);
  position.taps = warp.TapsAt(x, y, offset[0], offset[1]);
  for (int& pixel : position.taps.pixel) pixel += pixel < 0 ? 0 : rest * warp.height * warp.width;
  return position;
}

// Calls `body(channel, values)` for this lane's packs, where values[i][tap] is channel + i.
template <class S, class T, class Body>
__device__ __forceinline__ void ForEachPack(const T* image, int channels, int lane_bits,
                                            const Position& at, Body body) {
  const int step = S::N << lane_bits;
  for (unsigned first = at.lane * S::N; first < channels; first += S::kPacks * step) {
    float values[S::kPacks][S::N][4];
#pragma unroll
    for (int k = 0; k < 4 * S::kPacks; ++k) {
      const unsigned channel = first + k / 4 * step;
      const int pixel = at.taps.pixel[k % 4];
      Pack<float, S::N> pack{};
      if (pixel >= 0 && channel < channels) pack = Load<S::N>(image + pixel * channels + channel);
#pragma unroll
      for (int i = 0; i < S::N; ++i) values[k / 4][i][k % 4] = pack[i];
    }
#pragma unroll
    for (int k = 0; k < S::kPacks; ++k) {
      if (first + k * step < channels) body(first + k * step, values[k]);
    }
  }
}

template <class T, class S>
__global__ void SampleKernel(WarpGeometry warp, int lane_bits, const T* __restrict__ image,
                             const float* __restrict__ positions, T* __restrict__ samples) {
  if (S::kWhole) lane_bits = 0;
  const int channels = S::Channels(warp);
  const Position at = FindPosition(warp, positions, lane_bits);
  if (at.index < 0) return;
  ForEachPack<S>(image, channels, lane_bits, at, [&](int channel, const auto& values) {
    Pack<float, S::N> sample;
#pragma unroll
    for (int i = 0; i < S::N; ++i) {
      sample[i] = Blend(values[i], at.taps.fraction_x, at.taps.fraction_y);
    }
    Store(samples + at.index * channels + channel, sample);
  });
}

template <int N>
__device__ __forceinline__ void AddToTaps(float* sums, int channels, const WarpTaps& taps,
                                          const Pack<float, N>& incoming) {
#pragma unroll
  for (int tap = 0; tap < 4; ++tap) {
    if (taps.pixel[tap] < 0) continue;
    AtomicAddScaled(sums + taps.pixel[tap] * channels, incoming,
                    TapWeight(tap, taps.fraction_x, taps.fraction_y));
  }
}

// Atomics from neighbouring lanes to neighbouring floats merge, so a warp whose lanes each own a
// whole pixel deals the channels out afresh. The whole warp must call it.
template <int kChannels, class T>
__device__ __forceinline__ void AddToTapsAsWarp(float* sums, const WarpTaps& own,
                                                const T* gradient) {
  const int lane = threadIdx.x % kWarp;
#pragma unroll
  for (int element = 0; element < kChannels * kWarp; element += kWarp) {
    const int owner = (element + lane) / kChannels;
    WarpTaps taps;
    bool any = false;
#pragma unroll
    for (int tap = 0; tap < 4; ++tap) {
      taps.pixel[tap] = __shfl_sync(kWholeWarp, own.pixel[tap], owner);
      any |= taps.pixel[tap] >= 0;
    }
    taps.fraction_x = __shfl_sync(kWholeWarp, own.fraction_x, owner);
    taps.fraction_y = __shfl_sync(kWholeWarp, own.fraction_y, owner);
    if (!any) continue;
    AddToTaps(sums + (element + lane) % kChannels, kChannels, taps,
              Load<1>(gradient + (GlobalThread() - lane) * kChannels + element + lane));
  }
}

// `positions_gradient` may be null.
template <class T, class S, bool kWantImage>
__global__ void GradientKernel(WarpGeometry warp, int lane_bits, const T* __restrict__ image,
                               const float* __restrict__ positions, const T* __restrict__ gradient,
                               float* __restrict__ image_sums,
                               float* __restrict__ positions_gradient) {
  if (S::kWhole) lane_bits = 0;
  const int channels = S::Channels(warp);
  const Position at = FindPosition(warp, positions, lane_bits);
  const T* incoming = gradient + max(at.index, 0) * channels;
  if (positions_gradient) {
    float along_x = 0, along_y = 0;
    ForEachPack<S>(image, channels, lane_bits, at, [&](int channel, const auto& values) {
      const Pack<float, S::N> pack = Load<S::N>(incoming + channel);
#pragma unroll
      for (int i = 0; i < S::N; ++i) {
        along_x += pack[i] * SlopeX(values[i], at.taps.fraction_y);
        along_y += pack[i] * SlopeY(values[i], at.taps.fraction_x);
      }
    });
    const Pack<float, 2> slope{SumOverLanes(along_x, 1 << lane_bits),
                               SumOverLanes(along_y, 1 << lane_bits)};
    if (at.index >= 0 && at.lane == 0) Store(positions_gradient + 2 * at.index, slope);
  }
  if constexpr (kWantImage && S::kWhole && S::kPacks > 1) {
    AddToTapsAsWarp<S::N * S::kPacks>(image_sums, at.taps, gradient);
  } else if constexpr (kWantImage) {
    constexpr int N = S::N < 4 ? S::N : 4;  // the widest atomic
    for (unsigned channel = at.lane * N; channel < channels; channel += N << lane_bits) {
      AddToTaps(image_sums + channel, channels, at.taps, Load<N>(incoming + channel));
    }
  }
}

int64_t ThreadCount(const WarpGeometry& warp, int lane_bits) {
  return int64_t{warp.batch} * warp.rows * warp.columns << lane_bits;
}

}  // namespace

template <>
void RunGpu(const Warp& op, const GpuCall& call) {
  const WarpGeometry& warp = op.geometry;
  WithFloatType(call.inputs[0].type, [&](auto zero) {
    using T = decltype(zero);
    WithShare<T>(warp.channels, [&](auto share) {
      using S = decltype(share);
      const int lane_bits = S::LaneBits(warp);
      LaunchThreads(call, SampleKernel<T, S>, ThreadCount(warp, lane_bits), warp, lane_bits,
                    call.inputs[0].as<T>(), call.inputs[1].as(), call.outputs[0].as<T>());
    });
  });
}

template <>
void RunGpu(const WarpGrad& op, const GpuCall& call) {
  const WarpGeometry& warp = op.geometry;
  float* image_sums = BeginSums(call, call.outputs[0], call.scratch);
  WithFloatType(call.inputs[0].type, [&](auto zero) {
    using T = decltype(zero);
    WithShare<T>(warp.channels, [&](auto share) {
      using S = decltype(share);
      const int lane_bits = S::LaneBits(warp);
      LaunchThreads(call, image_sums ? GradientKernel<T, S, true> : GradientKernel<T, S, false>,
                    ThreadCount(warp, lane_bits), warp, lane_bits, call.inputs[0].as<T>(),
                    call.inputs[1].as(), call.inputs[2].as<T>(), image_sums, call.outputs[1].as());
    });
  });
  FinishSums(call, call.outputs[0], image_sums);
}

}  // namespace flowops
