// A warp owns a bin, for the output and for the corners' gradient. Its lanes first find the weights
// of one pixel each, and then take turns to share them while they span the channels.
#include "kernels/prroi_pool/prroi_pool.h"

#include "cuda/cuda.h"
#include "kernels/prroi_pool/cuda/features_gradient.h"

namespace flowops {
namespace {

// For accesses of N channels and taps of K weights: the taps whose loads are in flight, and the
// blocks on a multiprocessor.
template <int N, int K>
constexpr int kTapsAtOnce = N == 1 && K > 1 ? 2 : 4;
template <int N, int K>
constexpr int kBlocksAtOnce = N == 1 && K > 1 ? 4 : 3;

// A lane's channels in the pass that starts at `first`.
template <class T, int N>
struct Channels {
  static constexpr int kPacks = N == 1 ? 4 : 8 / N, kCount = kPacks * N, kPerPass = kCount * kWarp;
  using Values = Pack<float, kCount>;

  __device__ unsigned At(int pack) const {
    return first + (pack * kWarp + threadIdx.x % kWarp) * N;
  }

  __device__ __forceinline__ Values Read(const T* pixel, bool wanted = true) const {
    Values values;
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      Pack<float, N> pack{};
      if (wanted && At(p) < count) pack = Load<N>(pixel + At(p));
#pragma unroll
      for (int i = 0; i < N; ++i) values[p * N + i] = pack[i];
    }
    return values;
  }

  __device__ __forceinline__ void Write(T* pixel, const Values& values) const {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      Pack<float, N> pack;
#pragma unroll
      for (int i = 0; i < N; ++i) pack[i] = values[p * N + i];
      if (At(p) < count) Store(pixel + At(p), pack);
    }
  }

  unsigned first, count;
};

// Calls `use(weights, values)` for each pixel of a rectangle in `map`, which is `width` pixels
// wide. `weigh(y, x)` gives a pixel's K weights. The whole warp must call it.
template <int K, class T, int N, class Weigh, class Use>
__device__ __forceinline__ void ForEachTap(const Channels<T, N>& channels, const T* map, int width,
                                           Span rows, Span columns, Weigh weigh, Use use) {
  const int taps = rows.count * columns.count;
  for (int first = 0; first < taps; first += kWarp) {
    unsigned rest = min(first + static_cast<int>(threadIdx.x % kWarp), taps - 1);
    const int x = columns.first + TakeCoordinate(rest, columns.count), y = rows.first + rest;
    const Pack<float, K> own_weights = weigh(y, x);
    const int own_offset = (y * width + x) * channels.count;
    const int count = min(kWarp, taps - first);
    for (int lane = 0; lane < count; lane += kTapsAtOnce<N, K>) {
      typename Channels<T, N>::Values values[kTapsAtOnce<N, K>];
#pragma unroll
      for (int i = 0; i < kTapsAtOnce<N, K>; ++i) {
        values[i] =
            channels.Read(map + __shfl_sync(kWholeWarp, own_offset, lane + i), lane + i < count);
      }
#pragma unroll
      for (int i = 0; i < kTapsAtOnce<N, K>; ++i) {
        Pack<float, K> weights;
#pragma unroll
        for (int k = 0; k < K; ++k) weights[k] = __shfl_sync(kWholeWarp, own_weights[k], lane + i);
        use(weights, values[i]);
      }
    }
  }
}

template <int kCount>
__device__ __forceinline__ auto AddTo(Pack<float, kCount>& sums) {
  return [&sums](const Pack<float, 1>& weight, const Pack<float, kCount>& values) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] += weight[0] * values[i];
  };
}

// The bin that a warp owns.
struct WarpBin {
  __device__ WarpBin(const PoolGeometry& pool, const float* rois, unsigned index)
      : column(TakeCoordinate(index, pool.x.bins)),
        row(TakeCoordinate(index, pool.y.bins)),
        box(pool.BoxOf(rois + index * kRoiColumns)),
        x(box.x.BinAt(column, pool.x)),
        y(box.y.BinAt(row, pool.y)) {}

  template <int K, class T, int N, class Weigh, class Use>
  __device__ __forceinline__ void ForEachPixel(const PoolGeometry& pool,
                                               const Channels<T, N>& channels, const T* features,
                                               Weigh weigh, Use use) const {
    if (box.image < 0) return;
    ForEachTap<K>(channels, features + box.image * pool.y.size * pool.x.size * pool.channels,
                  pool.x.size, y.pixels, x.pixels, weigh, use);
  }

  // What sums start from: a GPU cannot raise an error.
  __device__ float Start() const { return box.image == Box::kBadImage ? NAN : 0; }

  int column, row;
  Box box;
  Bin x, y;
};

template <class T, int N>
__global__ void __launch_bounds__(kBlockThreads, (kBlocksAtOnce<N, 1>))
    PoolKernel(PoolGeometry pool, const T* __restrict__ features, const float* __restrict__ rois,
               T* __restrict__ pooled) {
  if (GlobalThread() / kWarp >= pool.boxes * pool.BinsPerBox()) return;
  const int index = GlobalThread() / kWarp;
  const WarpBin bin(pool, rois, index);
  for (Channels<T, N> channels{0, static_cast<unsigned>(pool.channels)};
       channels.first < channels.count; channels.first += channels.kPerPass) {
    typename Channels<T, N>::Values sums;
#pragma unroll
    for (int i = 0; i < channels.kCount; ++i) sums[i] = bin.Start();
    const auto weigh = [&](int y, int x) {
      return Pack<float, 1>{bin.y.At(y).weight * bin.x.At(x).weight};
    };
    bin.ForEachPixel<1>(pool, channels, features, weigh, AddTo(sums));
    channels.Write(pooled + index * pool.channels, sums);
  }
}

template <class T, int N>
__global__ void __launch_bounds__(kBlockThreads, (kBlocksAtOnce<N, kCorners>))
    BinSlopesKernel(PoolGeometry pool, const T* __restrict__ features,
                    const float* __restrict__ rois, const T* __restrict__ gradient,
                    Pack<float, kCorners>* __restrict__ bin_slopes) {
  if (GlobalThread() / kWarp >= pool.boxes * pool.BinsPerBox()) return;
  const int index = GlobalThread() / kWarp;
  const WarpBin bin(pool, rois, index);
  const auto weigh = [&](int y, int x) {
    const BinTap down = bin.y.At(y), across = bin.x.At(x);
    const CornerSlopes vertical(down, bin.row, pool.y), horizontal(across, bin.column, pool.x);
    return Pack<float, kCorners>{horizontal.near * down.weight, vertical.near * across.weight,
                                 horizontal.far * down.weight, vertical.far * across.weight};
  };
  Pack<float, kCorners> slopes{bin.Start(), bin.Start(), bin.Start(), bin.Start()};
  for (Channels<T, N> channels{0, static_cast<unsigned>(pool.channels)};
       channels.first < channels.count; channels.first += channels.kPerPass) {
    const auto incoming = channels.Read(gradient + index * pool.channels);
    bin.ForEachPixel<kCorners>(pool, channels, features, weigh, [&](auto weights, auto values) {
      float product = 0;
#pragma unroll
      for (int i = 0; i < Channels<T, N>::kCount; ++i) product += incoming[i] * values[i];
#pragma unroll
      for (int corner = 0; corner < kCorners; ++corner) slopes[corner] += weights[corner] * product;
    });
  }
#pragma unroll
  for (int corner = 0; corner < kCorners; ++corner)
    slopes[corner] = SumOverLanes(slopes[corner], kWarp);
  if (threadIdx.x % kWarp == 0) bin_slopes[index] = slopes;
}

// A warp owns a box.
__global__ void CornersKernel(PoolGeometry pool,
                              const Pack<float, kCorners>* __restrict__ bin_slopes,
                              float* __restrict__ rois_gradient) {
  if (GlobalThread() / kWarp >= pool.boxes) return;
  const int box = GlobalThread() / kWarp, lane = threadIdx.x % kWarp;
  Pack<float, kCorners> slopes{};
  for (unsigned bin = lane; bin < pool.BinsPerBox(); bin += kWarp) {
    AddTo(slopes)({pool.scale}, bin_slopes[box * pool.BinsPerBox() + bin]);
  }
  float own = 0;
#pragma unroll
  for (int corner = 0; corner < kCorners; ++corner) {
    const float slope = SumOverLanes(slopes[corner], kWarp);
    if (lane == 1 + corner) own = slope;
  }
  if (lane < kRoiColumns) rois_gradient[box * kRoiColumns + lane] = own;
}

// Calls `body` with a value of the features' type, and the width of an access.
template <class Body>
void WithChannels(const PoolGeometry& pool, const GpuCall& call, Body body) {
  WithFloatType(call.inputs[0].type, [&](auto zero) {
    WithAccessWidth<decltype(zero)>(pool.channels, [&](auto width) { body(zero, width); });
  });
}

int64_t WarpPerBin(const PoolGeometry& pool) {
  return int64_t{kWarp} * pool.boxes * pool.y.bins * pool.x.bins;
}

}  // namespace

template <>
void RunGpu(const PrroiPool& op, const GpuCall& call) {
  const PoolGeometry& pool = op.geometry;
  WithChannels(pool, call, [&](auto zero, auto width) {
    using T = decltype(zero);
    LaunchThreads(call, PoolKernel<T, decltype(width)::value>, WarpPerBin(pool), pool,
                  call.inputs[0].as<T>(), call.inputs[1].as(), call.outputs[0].as<T>());
  });
}

template <>
void RunGpu(const PrroiPoolGrad& op, const GpuCall& call) {
  const PoolGeometry& pool = op.geometry;
  if (op.want_features) LaunchFeaturesGradient(pool, call);
  if (!op.want_rois) return;
  auto* bin_slopes = static_cast<Pack<float, kCorners>*>(call.scratch);
  WithChannels(pool, call, [&](auto zero, auto width) {
    using T = decltype(zero);
    LaunchThreads(call, BinSlopesKernel<T, decltype(width)::value>, WarpPerBin(pool), pool,
                  call.inputs[0].as<T>(), call.inputs[1].as(), call.inputs[2].as<T>(), bin_slopes);
  });
  LaunchThreads(call, CornersKernel, int64_t{kWarp} * pool.boxes, pool, bin_slopes,
                call.outputs[1].as());
}

}  // namespace flowops
