// A run of 2^lane_bits lanes owns one position and strides over its channels, N at a time.
#include "warp/warp.h"

#include "common/cuda.h"

namespace flowops {
namespace {

struct Position {
  int index;  // in the whole batch, or -1 for a thread past the end
  int lane;
  int image_offset;
  WarpTaps taps;
};

__device__ __forceinline__ Position FindPosition(const WarpGeometry& warp, const float* positions,
                                                 int lane_bits) {
  Position position{-1};
  if ((GlobalThread() >> lane_bits) >= warp.batch * warp.rows * warp.columns) return position;
  unsigned rest = position.index = GlobalThread() >> lane_bits;
  const Pack<float, 2> offset = Load<2>(positions + 2 * position.index);
  const int x = TakeCoordinate(rest, warp.columns), y = TakeCoordinate(rest, warp.rows);
  position.lane = threadIdx.x & ((1 << lane_bits) - 1);
  position.image_offset = rest * warp.height * warp.width * warp.channels;
  position.taps = warp.TapsAt(x, y, offset[0], offset[1]);
  return position;
}

// values[i][tap] is channel i of the N from `channel` on.
template <int N, class T>
__device__ __forceinline__ void LoadTaps(const T* channel, const WarpTaps& taps, int channels,
                                         float (&values)[N][4]) {
#pragma unroll
  for (int tap = 0; tap < 4; ++tap) {
    Pack<float, N> pack{};
    if (taps.pixel[tap] >= 0) pack = Load<N>(channel + taps.pixel[tap] * channels);
#pragma unroll
    for (int i = 0; i < N; ++i) values[i][tap] = pack[i];
  }
}

// A lane takes kBatch packs at once, so that their loads are in flight together.
template <class T, int N, int kBatch>
__global__ void SampleKernel(WarpGeometry warp, int lane_bits, const T* __restrict__ image,
                             const float* __restrict__ positions, T* __restrict__ samples) {
  const Position at = FindPosition(warp, positions, lane_bits);
  if (at.index < 0) return;
  const int step = N << lane_bits;
  for (unsigned first = at.lane * N; first < warp.channels; first += kBatch * step) {
    float values[kBatch][N][4];
#pragma unroll
    for (int b = 0; b < kBatch; ++b) {
      const unsigned c = first + b * step;
      if (c < warp.channels)
        LoadTaps(image + at.image_offset + c, at.taps, warp.channels, values[b]);
    }
#pragma unroll
    for (int b = 0; b < kBatch; ++b) {
      const unsigned c = first + b * step;
      if (c >= warp.channels) break;
      Pack<float, N> sample;
#pragma unroll
      for (int i = 0; i < N; ++i) {
        sample[i] = Blend(values[b][i], at.taps.fraction_x, at.taps.fraction_y);
      }
      Store(samples + at.index * warp.channels + c, sample);
    }
  }
}

// Either output may be null.
template <class T, int N, int kBatch>
__global__ void GradientKernel(WarpGeometry warp, int lane_bits, const T* __restrict__ image,
                               const float* __restrict__ positions, const T* __restrict__ gradient,
                               float* __restrict__ image_sums,
                               float* __restrict__ positions_gradient) {
  const Position at = FindPosition(warp, positions, lane_bits);
  const float fx = at.taps.fraction_x, fy = at.taps.fraction_y;
  const int step = N << lane_bits;
  const unsigned end = at.index < 0 ? 0 : warp.channels;
  float along_x = 0, along_y = 0;
  for (unsigned first = at.lane * N; first < end; first += kBatch * step) {
    float values[kBatch][N][4] = {};
    Pack<float, N> incoming[kBatch] = {};
#pragma unroll
    for (int b = 0; b < kBatch; ++b) {
      const unsigned c = first + b * step;
      if (c >= end) continue;
      incoming[b] = Load<N>(gradient + at.index * warp.channels + c);
      if (positions_gradient)
        LoadTaps(image + at.image_offset + c, at.taps, warp.channels, values[b]);
    }
#pragma unroll
    for (int b = 0; b < kBatch; ++b) {
      const unsigned c = first + b * step;
#pragma unroll
      for (int tap = 0; tap < 4; ++tap) {
        if (!image_sums || c >= end || at.taps.pixel[tap] < 0) continue;
        AtomicAddScaled(image_sums + at.image_offset + at.taps.pixel[tap] * warp.channels + c,
                        incoming[b], TapWeight(tap, fx, fy));
      }
#pragma unroll
      for (int i = 0; i < N; ++i) {
        along_x += incoming[b][i] * SlopeX(values[b][i], fy);
        along_y += incoming[b][i] * SlopeY(values[b][i], fx);
      }
    }
  }
  if (!positions_gradient) return;
  const Pack<float, 2> slope{SumOverLanes(along_x, 1 << lane_bits),
                             SumOverLanes(along_y, 1 << lane_bits)};
  if (at.index >= 0 && at.lane == 0) Store(positions_gradient + 2 * at.index, slope);
}

template <int N>
constexpr int kPacksPerLane = N == 1   ? 4
                              : N == 4 ? 2
                                       : 1;

// The fewest lanes, up to a warp, that cover `channels` in one pass.
int LaneBits(int channels, int channels_per_lane) {
  int bits = 0;
  while (bits < 5 && (channels_per_lane << bits) < channels) ++bits;
  return bits;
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
    WithAccessWidth<T>(warp.channels, [&](auto width) {
      constexpr int N = decltype(width)::value, kBatch = kPacksPerLane<N>;
      const int lane_bits = LaneBits(warp.channels, N * kBatch);
      LaunchThreads(call, SampleKernel<T, N, kBatch>, ThreadCount(warp, lane_bits), warp, lane_bits,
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
    WithAccessWidth<T>(warp.channels, [&](auto width) {
      constexpr int N = decltype(width)::value, kBatch = kPacksPerLane<N>;
      // Atomics from neighbouring lanes to neighbouring floats merge, so those get a lane each.
      const bool spread = N == 1 && image_sums;
      const int lane_bits = LaneBits(warp.channels, spread ? 1 : N * kBatch);
      LaunchThreads(call, spread ? GradientKernel<T, 1, 1> : GradientKernel<T, N, kBatch>,
                    ThreadCount(warp, lane_bits), warp, lane_bits, call.inputs[0].as<T>(),
                    call.inputs[1].as(), call.inputs[2].as<T>(), image_sums, call.outputs[1].as());
    });
  });
  FinishSums(call, call.outputs[0], image_sums);
}

}  // namespace flowops
