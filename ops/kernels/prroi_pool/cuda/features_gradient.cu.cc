// A block owns a tile of 4 x 4 pixels, and a slice of the channels. Its threads first take a box
// each and count its bins over the tile, then a bin each and find its weights. Then teams of warps
// share out those bins, in order. A team spans the slice, and sums a row of bins across before it
// spreads that row down the tile. In the end the teams' tiles are added up.
#include "kernels/prroi_pool/cuda/features_gradient.h"

#include "core/kernel_choice.h"
#include "cuda/block_scan.h"

namespace flowops {
namespace {

constexpr int kTile = 4;

// For threads of N channels: the bins whose loads are in flight, the blocks on a multiprocessor,
// and the largest team.
template <int N>
constexpr int kBinsAtOnce = N == 1 ? 8 : 4;
template <int N>
constexpr int kBlocksAtOnce = N == 1 ? 4 : 2;
template <int N>
constexpr int kMostTeamBits = N == 1 ? 8 : 7;

// A box's bins over a tile.
struct Overlap {
  BoxAxis x, y;
  Span columns, rows;
};

struct TileBin {
  Pack<float, kTile> across, down;
};

__device__ __forceinline__ Pack<float, kTile> WeightsFrom(const Bin& bin, int first) {
  Pack<float, kTile> weights;
#pragma unroll
  for (int i = 0; i < kTile; ++i) weights[i] = bin.At(first + i).weight;
  return weights;
}

// A quick test in float32, with a margin for its rounding. Most boxes of a large map fail it.
__device__ __forceinline__ bool IsNear(const float* roi, float scale, int image, int top,
                                       int left) {
  constexpr int kMargin = 4;
  const auto near = [&](float low, float high, int first) {
    return (low * scale < first + kTile + kMargin) & (high * scale > first - kMargin);
  };
  return (truncf(roi[0]) == image) & near(roi[1], roi[3], left) & near(roi[2], roi[4], top);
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

// An offset is complemented where its bin ends a row of bins.
template <class T, int N>
__device__ __forceinline__ void AddBins(int begin, int end, const int* offsets,
                                        const TileBin* weights, const T* channels,
                                        Pack<float, N> (&sums)[kTile][kTile]) {
  Pack<float, N> row[kTile] = {};
  for (int first = begin; first < end; first += kBinsAtOnce<N>) {
    Pack<float, N> values[kBinsAtOnce<N>];
    unsigned row_ends = 0;
#pragma unroll
    for (int i = 0; i < kBinsAtOnce<N>; ++i) {
      const int offset = offsets[min(first + i, end - 1)];
      values[i] = Load<N>(channels + max(offset, ~offset));
      row_ends |= (offset < 0 || first + i == end - 1) << i;
    }
#pragma unroll
    for (int i = 0; i < kBinsAtOnce<N>; ++i) {
      if (first + i >= end) break;
      const Pack<float, kTile> across = weights[first + i].across;
#pragma unroll
      for (int e = 0; e < kTile * N; ++e) row[e / N][e % N] += across[e / N] * values[i][e % N];
      if (!(row_ends >> i & 1)) continue;
      const Pack<float, kTile> down = weights[first + i].down;
#pragma unroll
      for (int e = 0; e < kTile * N; ++e) {
#pragma unroll
        for (int y = 0; y < kTile; ++y) sums[y][e / N][e % N] += down[y] * row[e / N][e % N];
        row[e / N][e % N] = 0;
      }
    }
  }
}

// A team has 2^team_bits threads, with N channels each.
template <class T, int N>
__global__ void __launch_bounds__(kBlockThreads, kBlocksAtOnce<N>)
    FeaturesKernel(PoolGeometry pool, int team_bits, const float* __restrict__ rois,
                   const T* __restrict__ gradient, T* __restrict__ features_gradient) {
  __shared__ Overlap overlaps[kBlockThreads];
  __shared__ TileBin weights[kBlockThreads];
  __shared__ int starts[kBlockThreads], offsets[kBlockThreads];
  __shared__ Pack<float, N> team_rows[kTile][kBlockThreads];
  const int thread = threadIdx.x, member = thread & ((1 << team_bits) - 1);
  const int team = thread >> team_bits, teams = kBlockThreads >> team_bits;
  unsigned rest = blockIdx.x;
  const int slice = TakeCoordinate(rest, CeilDiv(pool.channels, N << team_bits));
  const int c = ((slice << team_bits) + member) * N;
  const int left = TakeCoordinate(rest, CeilDiv(pool.x.size, kTile)) * kTile;
  const int top = TakeCoordinate(rest, CeilDiv(pool.y.size, kTile)) * kTile, image = rest;

  Pack<float, N> sums[kTile][kTile] = {};
  for (int first_box = 0; first_box < pool.boxes; first_box += kBlockThreads) {
    const float* roi = rois + min(first_box + thread, pool.boxes - 1) * kRoiColumns;
    const bool is_near =
        first_box + thread < pool.boxes && IsNear(roi, pool.scale, image, top, left);
    if (!__syncthreads_or(is_near)) continue;
    int own_bins = 0;
    if (is_near) {
      const Box box = pool.BoxOf(roi);
      if (box.image == image) {
        const Span columns = box.x.BinsOver(left, kTile, pool.x);
        const Span rows = box.y.BinsOver(top, kTile, pool.y);
        overlaps[thread] = {box.x, box.y, columns, rows};
        own_bins = rows.count * columns.count;
      }
    }
    const BlockSums bins = ScanBlock(own_bins);
    starts[thread] = bins.before;
    __syncthreads();

    for (int first_bin = 0; first_bin < bins.total; first_bin += kBlockThreads) {
      if (first_bin + thread < bins.total) {
        const int owner = OwnerOf(first_bin + thread, starts);
        const Overlap& overlap = overlaps[owner];
        unsigned within = first_bin + thread - starts[owner];
        const int column = overlap.columns.first + TakeCoordinate(within, overlap.columns.count);
        const int row = overlap.rows.first + within;
        const int offset =
            (((first_box + owner) * pool.y.bins + row) * pool.x.bins + column) * pool.channels;
        const bool ends_row = column == overlap.columns.first + overlap.columns.count - 1;
        offsets[thread] = ends_row ? ~offset : offset;
        weights[thread] = {WeightsFrom(overlap.x.BinAt(column, pool.x), left),
                           WeightsFrom(overlap.y.BinAt(row, pool.y), top)};
      }
      __syncthreads();
      if (c < pool.channels) {
        const int count = min(kBlockThreads, bins.total - first_bin);
        AddBins(count * team / teams, count * (team + 1) / teams, offsets, weights, gradient + c,
                sums);
      }
      __syncthreads();
    }
  }

#pragma unroll
  for (int y = 0; y < kTile; ++y) {
#pragma unroll
    for (int x = 0; x < kTile; ++x) team_rows[x][thread] = sums[y][x];
    __syncthreads();
    for (int x = team; x < kTile; x += teams) {
      if (top + y >= pool.y.size || left + x >= pool.x.size || c >= pool.channels) continue;
      Pack<float, N> total{};
      for (int other = member; other < kBlockThreads; other += 1 << team_bits) {
        const Pack<float, N> part = team_rows[x][other];
#pragma unroll
        for (int i = 0; i < N; ++i) total[i] += part[i];
      }
      const int pixel = (image * pool.y.size + top + y) * pool.x.size + left + x;
      Store(features_gradient + (pixel * pool.channels + c), total);
    }
    __syncthreads();
  }
}

}  // namespace

void LaunchFeaturesGradient(const PoolGeometry& pool, const GpuCall& call) {
  constexpr int kLeastTeamBits = 5;
  // Over few bins a block mostly waits, and more blocks fit where a thread has one channel.
  constexpr int kLeastBinsPerTileForPacks = 16;
  const int tiles = pool.batch * CeilDiv(pool.y.size, kTile) * CeilDiv(pool.x.size, kTile);
  const auto launch = [&](auto zero, auto width) {
    using T = decltype(zero);
    constexpr int N = decltype(width)::value;
    int team_bits = kLeastTeamBits;
    while (team_bits < kMostTeamBits<N> && (N << team_bits) < pool.channels) ++team_bits;
    Launch(call, FeaturesKernel<T, N>, tiles * CeilDiv(pool.channels, N << team_bits),
           kBlockThreads, 0, pool, team_bits, call.inputs[1].as(), call.inputs[2].as<T>(),
           call.outputs[0].as<T>());
  };
  const bool is_dense = pool.boxes * pool.BinsPerBox() / kLeastBinsPerTileForPacks >= tiles;
  WithFloatType(call.inputs[0].type, [&](auto zero) {
    ChooseKernel({
        {"prroi_pool/packs", pool.channels % 4 == 0, is_dense,
         [&] { launch(zero, std::integral_constant<int, 4>{}); }},
        {"prroi_pool/single_channels", true, true,
         [&] { launch(zero, std::integral_constant<int, 1>{}); }},
    });
  });
}

}  // namespace flowops
