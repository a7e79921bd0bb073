// A thread owns N neighbouring fine pixels and reads their logits once. N is 4 for flow of two
// channels when the factor allows it, and then all accesses are vectors. Otherwise it is 1.
#include "kernels/convex_upsample/convex_upsample.h"

#include "cuda/cuda.h"

namespace flowops {
namespace {

template <int N>
constexpr int kChannelsAtOnce = N > 1 ? 2 : 1;

// One thread's fine pixels: the `part`-th N of a coarse pixel's.
template <int N>
struct FinePixels {
  static constexpr int kChannels = kChannelsAtOnce<N>;

  template <class T>
  __device__ __forceinline__ FinePixels(const ConvexGeometry& g, const T* mask, unsigned pixel,
                                        unsigned part)
      : pixel(pixel), in_mask(pixel * kNeighbours * g.Subpixels() + part * N) {
#pragma unroll
    for (int k = 0; k < kNeighbours; ++k) weights[k] = Load<N>(mask + in_mask + k * g.Subpixels());
    x = TakeCoordinate(pixel, g.width);
    y = pixel % g.height;
    in_fine = g.FineOffset(pixel, x, part * N / g.factor, part * N % g.factor);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      float largest = weights[0][i], total = 0;
#pragma unroll
      for (int k = 1; k < kNeighbours; ++k) largest = fmaxf(largest, weights[k][i]);
#pragma unroll
      for (int k = 0; k < kNeighbours; ++k)
        total += weights[k][i] = __expf(weights[k][i] - largest);
      const float inverse = 1 / total;
#pragma unroll
      for (int k = 0; k < kNeighbours; ++k) weights[k][i] *= inverse;
    }
  }

  __device__ __forceinline__ Pack<float, kChannels> Neighbour(const ConvexGeometry& g,
                                                              const float* flow, int k) const {
    const int from = g.Neighbour(pixel, y, x, k);
    return from < 0 ? Pack<float, kChannels>{} : Load<kChannels>(flow + from * g.channels);
  }

  Pack<float, N> weights[kNeighbours];
  int pixel, y, x, in_mask, in_fine;
};

template <class T, int N>
__global__ void UpsampleKernel(ConvexGeometry g, const float* __restrict__ flow,
                               const T* __restrict__ mask, float* __restrict__ out) {
  constexpr int kChannels = kChannelsAtOnce<N>;
  if (N > 1) g.channels = kChannels;
  unsigned pixel = GlobalThread();
  const int part = TakeCoordinate(pixel, g.Subpixels() / N);
  if (pixel >= g.Pixels()) return;
  const FinePixels<N> fine(g, mask, pixel, part);
  for (int c = 0; c < g.channels; c += kChannels) {
    Pack<float, N * kChannels> means{};
#pragma unroll
    for (int k = 0; k < kNeighbours; ++k) {
      const auto neighbour = fine.Neighbour(g, flow + c, k);
#pragma unroll
      for (int i = 0; i < N * kChannels; ++i) {
        means[i] += fine.weights[k][i / kChannels] * (g.factor * neighbour[i % kChannels]);
      }
    }
    Store(out + fine.in_fine + c, means);
  }
}

// `lanes` lanes, a power of two, share a coarse pixel.
template <class T, int N>
__global__ void __launch_bounds__(kBlockThreads, 2)
    GradientKernel(ConvexGeometry g, int lanes, const float* __restrict__ flow,
                   const T* __restrict__ mask, const float* __restrict__ gradient,
                   float* __restrict__ shares, T* __restrict__ mask_gradient) {
  constexpr int kChannels = kChannelsAtOnce<N>;
  if (N > 1) g.channels = kChannels;
  unsigned pixel = GlobalThread();
  const int lane = TakeCoordinate(pixel, lanes), parts = g.Subpixels() / N;
  const bool has_pixel = pixel < g.Pixels();
  for (int begin = 0; begin < parts; begin += lanes) {
    const bool exists = has_pixel && begin + lane < parts;
    const FinePixels<N> fine(g, mask, has_pixel ? pixel : 0, exists ? begin + lane : 0);
    Pack<float, N> pulls[kNeighbours] = {};
    for (int c = 0; c < g.channels; c += kChannels) {
      Pack<float, N * kChannels> incoming{};
      if (exists) incoming = Load<N * kChannels>(gradient + fine.in_fine + c);
#pragma unroll
      for (int k = 0; k < kNeighbours; ++k) {
        const auto neighbour = fine.Neighbour(g, flow + c, k);
#pragma unroll
        for (int i = 0; i < N * kChannels; ++i) {
          pulls[k][i / kChannels] += incoming[i] * neighbour[i % kChannels];
        }
      }
      if (!shares) continue;
      float sums[kChannels * kNeighbours] = {};
#pragma unroll
      for (int k = 0; k < kNeighbours; ++k) {
#pragma unroll
        for (int i = 0; i < N * kChannels; ++i) {
          sums[i % kChannels * kNeighbours + k] += fine.weights[k][i / kChannels] * incoming[i];
        }
      }
      for (int distance = lanes / 2; distance > 0; distance /= 2) {
#pragma unroll
        for (float& sum : sums) sum += __shfl_xor_sync(kWholeWarp, sum, distance);
      }
      if (!has_pixel || lane > 0) continue;
      float* share = shares + (int64_t{pixel} * g.channels + c) * kNeighbours;
#pragma unroll
      for (int i = 0; i < kChannels * kNeighbours; i += kChannels) {
        Pack<float, kChannels> total{};
        if (begin > 0) total = Load<kChannels>(share + i);
#pragma unroll
        for (int j = 0; j < kChannels; ++j) total[j] += sums[i + j];
        Store(share + i, total);
      }
    }
    if (!mask_gradient || !exists) continue;
    // Where one weight is nearly 1, its pull cancels, and a second round restores the precision.
#pragma unroll
    for (int round = 0; round < 2; ++round) {
      Pack<float, N> mean_pull{};
#pragma unroll
      for (int i = 0; i < N * kNeighbours; ++i) {
        mean_pull[i % N] += fine.weights[i / N][i % N] * pulls[i / N][i % N];
      }
#pragma unroll
      for (int i = 0; i < N * kNeighbours; ++i) pulls[i / N][i % N] -= mean_pull[i % N];
    }
#pragma unroll
    for (int k = 0; k < kNeighbours; ++k) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        pulls[k][i] *= g.factor * fine.weights[k][i];
      }
      Store(mask_gradient + fine.in_mask + k * g.Subpixels(), pulls[k]);
    }
  }
}

__global__ void CollectKernel(ConvexGeometry g, const float* __restrict__ shares,
                              float* __restrict__ out) {
  const int64_t index = GlobalThread();
  if (index < g.Pixels() * g.channels) out[index] = g.CollectShares(shares, index);
}

// Calls `body(a value of the mask's type, N as an integral_constant)`.
template <class Body>
void Dispatch(const ConvexGeometry& g, const GpuCall& call, Body body) {
  WithFloatType(call.inputs[1].type, [&](auto zero) {
    if (g.channels == 2 && g.factor % 4 == 0) return body(zero, std::integral_constant<int, 4>{});
    body(zero, std::integral_constant<int, 1>{});
  });
}

}  // namespace

template <>
void RunGpu(const ConvexUpsample& op, const GpuCall& call) {
  const ConvexGeometry& g = op.geometry;
  Dispatch(g, call, [&](auto zero, auto width) {
    using T = decltype(zero);
    constexpr int N = decltype(width)::value;
    LaunchThreads(call, UpsampleKernel<T, N>, g.Pixels() * g.Subpixels() / N, g,
                  call.inputs[0].as(), call.inputs[1].as<T>(), call.outputs[0].as());
  });
}

template <>
void RunGpu(const ConvexUpsampleGrad& op, const GpuCall& call) {
  const ConvexGeometry& g = op.geometry;
  float* shares = op.want_flow ? static_cast<float*>(call.scratch) : nullptr;
  Dispatch(g, call, [&](auto zero, auto width) {
    using T = decltype(zero);
    constexpr int N = decltype(width)::value;
    int lanes = 1;
    while (lanes < kWarp && lanes * N < g.Subpixels()) lanes *= 2;
    LaunchThreads(call, GradientKernel<T, N>, g.Pixels() * lanes, g, lanes, call.inputs[0].as(),
                  call.inputs[1].as<T>(), call.inputs[2].as(), shares, call.outputs[1].as<T>());
  });
  LaunchThreads(call, CollectKernel, call.outputs[0].elements, g, shares, call.outputs[0].as());
}

}  // namespace flowops
