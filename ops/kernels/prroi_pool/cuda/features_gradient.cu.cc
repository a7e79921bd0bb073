// A block owns a tile of pixels, and each thread one channel of it. The threads first take a box
// each and count its bins over the tile, then a bin each and find its weights. Then all of them
// add those bins, in order.
#include "kernels/prroi_pool/cuda/features_gradient.h"

#include "cuda/block_scan.h"

namespace flowops {
namespace {

constexpr int kTile = 4;
constexpr int kBinsAtOnce = 8;

// A box's bins over a tile.
struct Overlap {
  BoxAxis x, y;
  Span columns, rows;
};

struct TileWeights {
  Pack<float, kTile> across, down;
};

__device__ __forceinline__ Pack<float, kTile> WeightsFrom(const Bin& bin, int first) {
  Pack<float, kTile> weights;
#pragma unroll
  for (int i = 0; i < kTile; ++i) weights[i] = bin.At(first + i).weight;
  return weights;
}

// The last of a block's ascending `starts` that is at most `index`.
__device__ __forceinline__ int OwnerOf(int index, const int* starts) {
  int owner = 0;
#pragma unroll
  for (int step = kBlockThreads / 2; step > 0; step /= 2) {
    if (starts[owner + step] <= index) owner += step;
  }
  return owner;
}

// Entries from `count` on, up to a multiple of kBinsAtOnce, must have weights of 0.
template <class T>
__device__ __forceinline__ void AddBins(int count, const int* offsets, const TileWeights* weights,
                                        const T* channel, float (&sums)[kTile][kTile]) {
  for (int first = 0; first < count; first += kBinsAtOnce) {
    float values[kBinsAtOnce] = {};
#pragma unroll
    for (int i = 0; i < kBinsAtOnce; ++i) {
      if (first + i < count) values[i] = Load<1>(channel + offsets[first + i])[0];
    }
#pragma unroll
    for (int i = 0; i < kBinsAtOnce; ++i) {
      const TileWeights bin = weights[first + i];
#pragma unroll
      for (int y = 0; y < kTile; ++y) {
#pragma unroll
        for (int x = 0; x < kTile; ++x) sums[y][x] += values[i] * bin.down[y] * bin.across[x];
      }
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kBlockThreads, 4)
    FeaturesKernel(PoolGeometry pool, const float* __restrict__ rois,
                   const T* __restrict__ gradient, T* __restrict__ features_gradient) {
  __shared__ Overlap overlaps[kBlockThreads];
  __shared__ TileWeights weights[kBlockThreads];
  __shared__ int starts[kBlockThreads], offsets[kBlockThreads];
  const int thread = threadIdx.x;
  unsigned rest = blockIdx.x;
  const int c =
      TakeCoordinate(rest, CeilDiv(pool.channels, kBlockThreads)) * kBlockThreads + thread;
  const int left = TakeCoordinate(rest, CeilDiv(pool.x.size, kTile)) * kTile;
  const int top = TakeCoordinate(rest, CeilDiv(pool.y.size, kTile)) * kTile, image = rest;

  float sums[kTile][kTile] = {};
  for (int first_box = 0; first_box < pool.boxes; first_box += kBlockThreads) {
    const Box box = pool.BoxOf(rois + min(first_box + thread, pool.boxes - 1) * kRoiColumns);
    Overlap own{box.x, box.y};
    if (first_box + thread < pool.boxes && box.image == image) {
      own.columns = box.x.BinsOver(left, kTile, pool.x);
      own.rows = box.y.BinsOver(top, kTile, pool.y);
    }
    const BlockSums bins = ScanBlock(own.rows.count * own.columns.count);
    overlaps[thread] = own;
    starts[thread] = bins.before;
    __syncthreads();

    for (int first_bin = 0; first_bin < bins.total; first_bin += kBlockThreads) {
      weights[thread] = {};
      if (first_bin + thread < bins.total) {
        const int owner = OwnerOf(first_bin + thread, starts);
        const Overlap& overlap = overlaps[owner];
        unsigned within = first_bin + thread - starts[owner];
        const int column = overlap.columns.first + TakeCoordinate(within, overlap.columns.count);
        const int row = overlap.rows.first + within;
        offsets[thread] =
            (((first_box + owner) * pool.y.bins + row) * pool.x.bins + column) * pool.channels;
        weights[thread] = {WeightsFrom(overlap.x.BinAt(column, pool.x), left),
                           WeightsFrom(overlap.y.BinAt(row, pool.y), top)};
      }
      __syncthreads();
      if (c < pool.channels) {
        AddBins(min(kBlockThreads, bins.total - first_bin), offsets, weights, gradient + c, sums);
      }
      __syncthreads();
    }
  }

#pragma unroll
  for (int i = 0; i < kTile * kTile; ++i) {
    const int y = top + i / kTile, x = left + i % kTile;
    if (y >= pool.y.size || x >= pool.x.size || c >= pool.channels) continue;
    const int pixel = (image * pool.y.size + y) * pool.x.size + x;
    features_gradient[pixel * pool.channels + c] = T(sums[i / kTile][i % kTile]);
  }
}

}  // namespace

void LaunchFeaturesGradient(const PoolGeometry& pool, const GpuCall& call) {
  const int tiles = pool.batch * CeilDiv(pool.y.size, kTile) * CeilDiv(pool.x.size, kTile);
  WithFloatType(call.inputs[0].type, [&](auto zero) {
    using T = decltype(zero);
    Launch(call, FeaturesKernel<T>, tiles * CeilDiv(pool.channels, kBlockThreads), kBlockThreads, 0,
           pool, call.inputs[1].as(), call.inputs[2].as<T>(), call.outputs[0].as<T>());
  });
}

}  // namespace flowops
