// The plain warp's gradients: a run of lanes owns a position, gathers its gradient and scatters the
// image's. position_lanes.h has the tile.
#include "core/kernel_choice.h"
#include "cuda/splat.h"
#include "kernels/warp/cuda/patch_sums.h"
#include "kernels/warp/cuda/position_lanes.h"
#include "kernels/warp/cuda/stencils.h"

namespace flowops {
namespace {

template <class T>
struct GradientTensors {
  const T* image;
  const float* positions;
  const T* gradient;
  float *image_sums, *positions_gradient;  // null if unwanted
};

// This lane's part of the position's gradient.
template <class S, class T>
__device__ __forceinline__ Pack<float, 2> LaneSlope(const S& share, const GradientTensors<T>& in,
                                                    const Position& at) {
  const int channels = share.Channels(), step = share.Step();
  Pack<float, 2> slope{};
  for (unsigned first = share.Lane() * S::N; first < channels; first += S::kPacks * step) {
    // Loaded ahead of the taps, so that both are in flight together.
    Pack<float, S::N> incoming[S::kPacks] = {};
#pragma unroll
    for (int k = 0; k < S::kPacks; ++k) {
      const unsigned channel = first + k * step;
      if (channel < channels) {
        incoming[k] = Load<S::N>(in.gradient + max(at.index, 0) * channels + channel);
      }
    }
    const TapValues<S> taps(share, in.image, at.taps, first);
#pragma unroll
    for (int j = 0; j < S::kPacks * S::N; ++j) {
      const int k = j / S::N, i = j % S::N;
      slope[0] += incoming[k][i] * SlopeX(taps.values[k][i], at.taps.fraction_y);
      slope[1] += incoming[k][i] * SlopeY(taps.values[k][i], at.taps.fraction_x);
    }
  }
  return slope;
}

template <class T, class S, bool kWantImage>
__global__ void GradientKernel(PositionTiles tiles, S share, GradientTensors<T> in) {
  const Position at = tiles.Find(in.positions, share.LaneBits(), threadIdx.x / kWarp);
  if (in.positions_gradient) {
    const Pack<float, 2> own = LaneSlope(share, in, at);
    const int lanes = 1 << share.LaneBits();
    const Pack<float, 2> slope{SumOverLanes(own[0], lanes), SumOverLanes(own[1], lanes)};
    if (at.index >= 0 && share.Lane() == 0) Store(in.positions_gradient + 2 * at.index, slope);
  }
  if constexpr (kWantImage) {
    constexpr int N = S::N < 4 ? S::N : 4;  // the widest atomic
    const int channels = share.Channels();
    for (unsigned c = share.Lane() * N; c < channels; c += N << share.LaneBits()) {
      const Pack<float, N> incoming = Load<N>(in.gradient + max(at.index, 0) * channels + c);
#pragma unroll
      for (int tap = 0; tap < 4; ++tap) {
        if (at.taps.pixel[tap] < 0) continue;
        AtomicAddScaled(in.image_sums + at.taps.pixel[tap] * channels + c, incoming,
                        TapWeight(tap, at.taps.fraction_x, at.taps.fraction_y));
      }
    }
  }
}

constexpr int kPatchSteps = 2;         // a thread's positions, one below the other
constexpr int kPatchBlocksAtOnce = 5;  // on a multiprocessor, which bounds the registers

template <class T, class S>
__global__ void __launch_bounds__(kBlockThreads, kPatchBlocksAtOnce)
    PatchGradientKernel(PositionTiles tiles, S share, GradientTensors<T> in) {
  constexpr int C = S::N * S::kPacks;
  __shared__ PatchSums<C, kBlockThreads, kPatchSteps> patch;
  Position at[kPatchSteps];
  float incoming[kPatchSteps][C];
#pragma unroll
  for (int step = 0; step < kPatchSteps; ++step) {
    at[step] = tiles.Find(in.positions, 0, threadIdx.x / kWarp * kPatchSteps + step);
#pragma unroll
    for (int c = 0; c < C; ++c) {
      incoming[step][c] = static_cast<float>(in.gradient[max(at[step].index, 0) * C + c]);
    }
  }
  patch.Begin();
  if (in.positions_gradient) {
    Pack<float, 2> slopes[kPatchSteps];
#pragma unroll
    for (int step = 0; step < kPatchSteps; ++step) slopes[step] = LaneSlope(share, in, at[step]);
#pragma unroll
    for (int step = 0; step < kPatchSteps; ++step) {
      if (at[step].index >= 0) Store(in.positions_gradient + 2 * at[step].index, slopes[step]);
    }
  }
  if (patch.TryToAdd(tiles.warp, at, incoming, in.image_sums)) return;
#pragma unroll
  for (int step = 0; step < kPatchSteps; ++step) {
    AddToTaps(in.image_sums, at[step].taps, incoming[step]);
  }
}

template <class T, class S>
void LaunchGradient(const WarpGrad& op, const GpuCall& call, S share, GradientTensors<T> tensors) {
  const auto launch = [&](auto kernel, int warps, int steps) {
    const PositionTiles tiles(op, share.LaneBits(), warps * steps);
    Launch(call, kernel, tiles.Blocks(), warps * kWarp, 0, tiles, share, tensors);
  };
  if (!tensors.image_sums) return launch(GradientKernel<T, S, false>, S::kWarps, 1);
  if constexpr (S::kWhole) {
    launch(PatchGradientKernel<T, S>, kBlockThreads / kWarp, kPatchSteps);
  } else {
    launch(GradientKernel<T, S, true>, S::kWarps, 1);
  }
}

struct SecondTensors {
  const float *image, *positions, *gradient, *direction;
  float *image_sums, *positions_gradient, *slopes;  // null if unwanted
};

template <class S>
__global__ void SecondGradientKernel(PositionTiles tiles, S share, SecondTensors in) {
  const Position at = tiles.Find(in.positions, share.LaneBits(), threadIdx.x / kWarp);
  const int channels = share.Channels(), step = share.Step(), index = max(at.index, 0);
  const float x = at.taps.fraction_x, y = at.taps.fraction_y;
  const Pack<float, 2> direction = Load<2>(in.direction + 2 * index);
  const float dx = direction[0], dy = direction[1];
  float twist = 0;
  for (unsigned first = share.Lane() * S::N; first < channels; first += S::kPacks * step) {
    const TapValues<S> taps(share, in.image, at.taps, first);
#pragma unroll
    for (int k = 0; k < S::kPacks; ++k) {
      const unsigned channel = first + k * step;
      if (channel >= channels || at.index < 0) continue;
      const Pack<float, S::N> incoming = Load<S::N>(in.gradient + index * channels + channel);
      Pack<float, S::N> slope;
#pragma unroll
      for (int i = 0; i < S::N; ++i) {
        twist += incoming[i] * Twist(taps.values[k][i]);
        slope[i] = dx * SlopeX(taps.values[k][i], y) + dy * SlopeY(taps.values[k][i], x);
      }
      if (in.slopes) Store(in.slopes + index * channels + channel, slope);
#pragma unroll
      for (int tap = 0; tap < 4; ++tap) {
        if (!in.image_sums || at.taps.pixel[tap] < 0) continue;
        AtomicAddScaled(in.image_sums + at.taps.pixel[tap] * channels + channel, incoming,
                        TapSlope(tap, x, y, dx, dy));
      }
    }
  }
  twist = SumOverLanes(twist, 1 << share.LaneBits());
  if (in.positions_gradient && at.index >= 0 && share.Lane() == 0) {
    Store(in.positions_gradient + 2 * index, Pack<float, 2>{twist * dy, twist * dx});
  }
}

// Moves positions outside the image onto its edge, where a splat gives them what clamped taps do.
__global__ void ClampKernel(WarpGeometry warp, int count, const float* __restrict__ positions,
                            float* __restrict__ clamped) {
  if (GlobalThread() >= count) return;
  unsigned rest = GlobalThread();
  Pack<float, 2> offset = Load<2>(positions + 2 * rest);
  const int x = TakeCoordinate(rest, warp.columns), y = TakeCoordinate(rest, warp.rows);
  const int origin[2] = {x * warp.relative, y * warp.relative}, size[2] = {warp.width, warp.height};
#pragma unroll
  for (int axis = 0; axis < 2; ++axis) {
    const float least = -origin[axis], most = size[axis] - 1 - origin[axis];
    offset[axis] = offset[axis] < least ? least : offset[axis] > most ? most : offset[axis];
  }
  Store(clamped + 2 * GlobalThread(), offset);
}

void SplatImageGradient(const WarpGrad& op, const GpuCall& call) {
  const SplatSources sources = op.Sources();
  Buffer positions = call.inputs[1];
  if (op.geometry.clamp) {
    positions.data = call.scratch;
    LaunchThreads(call, ClampKernel, sources.Count(), op.geometry, sources.Count(),
                  call.inputs[1].as(), positions.as());
  }
  GpuCall splat = call;
  splat.inputs = {call.inputs[2], positions, Buffer{}};
  splat.outputs = {call.outputs[0], Buffer{}};
  splat.scratch = static_cast<char*>(call.scratch) + op.ClampedPositionsBytes();
  SplatRule plain_sum{};
  plain_sum.fixed_inverse = 1;
  SplatOnGpu(splat, op.Targets(), sources, plain_sum);
}

// `sums` is null if unwanted.
void AddPlainTaps(const WarpGrad& op, const GpuCall& call, float* sums) {
  if (!sums && !call.outputs[1].data) return;
  WithFloatType(call.inputs[0].type, [&](auto zero) {
    using T = decltype(zero);
    const GradientTensors<T> tensors{call.inputs[0].as<T>(), call.inputs[1].as(),
                                     call.inputs[2].as<T>(), sums, call.outputs[1].as()};
    WithShare<T>(op.geometry.channels,
                 [&](auto share) { LaunchGradient(op, call, share, tensors); });
  });
}

}  // namespace

template <>
void RunGpu(const WarpGrad& op, const GpuCall& call) {
  const Buffer& image_gradient = call.outputs[0];
  const bool in_order = op.deterministic && image_gradient.data;
  const auto sorted = [&] {
    SplatImageGradient(op, call);
    AddPlainTaps(op, call, nullptr);
  };
  const auto summed = [&](auto add) {
    return [&, add] {
      char* scratch = static_cast<char*>(call.scratch);
      float* sums = BeginSums(call, image_gradient, scratch ? scratch + op.IntegerSumsBytes() : 0);
      add(op, call, sums);
      if (sums) FinishSums(call, image_gradient, sums);
    };
  };
  const bool can_chain = !in_order && image_gradient.data && op.stencil.taps > 1;
  ChooseKernel({
      {"warp_grad/sorted", in_order && op.is_plain, true, sorted},
      {"warp_grad/integers", in_order && !op.is_plain, true, summed(AddStencilIntegers)},
      {"warp_grad/plain", !in_order && op.is_plain, true, summed(AddPlainTaps)},
      {"warp_grad/chains", can_chain, op.stencil.channels > 1, summed(AddStencilChains)},
      {"warp_grad/stencils", !in_order, true, summed(AddStencilTaps)},
  });
}

template <>
void RunGpu(const WarpGradGrad& op, const GpuCall& call) {
  const auto &in = call.inputs, &out = call.outputs;
  float* sums = BeginSums(call, out[0], nullptr);
  const SecondTensors tensors{in[0].as(), in[1].as(),  in[2].as(), in[3].as(),
                              sums,       out[1].as(), out[2].as()};
  WithShare<float>(op.geometry.channels, [&](auto share) {
    using S = decltype(share);
    const PositionTiles tiles(op, share.LaneBits(), S::kWarps);
    Launch(call, SecondGradientKernel<S>, tiles.Blocks(), S::kWarps * kWarp, 0, tiles, share,
           tensors);
  });
}

}  // namespace flowops
