// A block owns a tile of 32 x 16 outputs, and a thread two of them. The block takes the tile's list
// in batches, which it sorts by cell in shared memory. An output's sources are then two runs:
//
//   cells   (x - 1, y - 1) (x, y - 1)    the run above reaches output (x, y) with its lower taps,
//           (x - 1, y)     (x, y)        and the left cells with their right taps
//
// Each part of a long list has a block of its own, and a last kernel merges their sums.
#pragma once

#include "cuda/splat_sums.h"
#include "kernels/softsplat/cuda/tile_lists.h"

namespace flowops {
namespace {

constexpr int kChannels = SplatTiles::kChannels;
constexpr int kBlockRows = kBlockThreads / SplatTiles::kWidth;
constexpr int kOwnOutputs = SplatTiles::kHeight / kBlockRows;
constexpr int kOwnSources = 3, kBatch = kOwnSources * kBlockThreads;
constexpr int kCellPitch = SplatTiles::kWidth + 1, kCells = kCellPitch * (SplatTiles::kHeight + 1);
constexpr int kOwnCells = kCells / kBlockThreads + 1;  // with one more, which ends the last
constexpr int kLongRun = 32;                           // a longer one is shared among the warp
constexpr int kTilesPerProcessor = 4, kMergeBlocks = 128;

using TileSums = Partial<kChannels>;
static_assert(sizeof(TileSums) == SplatTiles::kPartialWords * sizeof(int));

struct alignas(16) Landing {
  float left_weight, right_weight, offset_y, metric;
};

struct SortedBatch {
  int starts[kOwnCells * kBlockThreads];
  Landing landings[kBatch];
  Pack<float, kChannels> values[kBatch];
};

// The places in a batch of two neighbouring cells.
struct CellRun {
  int begin, middle, end;
};

template <class T>
struct TileSplatter {
  struct Origin {
    int first_pixel, top, left;  // the first is that of the image
  };

  __device__ __forceinline__ Origin OriginOf(unsigned tile) const {
    const int left = TakeCoordinate(tile, tiles.across) * SplatTiles::kWidth;
    const int top = TakeCoordinate(tile, tiles.down) * SplatTiles::kHeight;
    return {static_cast<int>(tile) * grid.height * grid.width, top, left};
  }

  // The whole block must call it.
  __device__ __forceinline__ void Sort(const Origin& origin, const int* sources, int count,
                                       SortedBatch& batch) const {
    unsigned pixels[kOwnSources];
    Pack<float, 2> offsets[kOwnSources];
    Pack<float, kChannels> values[kOwnSources];
    float metrics[kOwnSources];
#pragma unroll
    for (int i = 0; i < kOwnSources; ++i) {
      pixels[i] = sources[min(i * kBlockThreads + static_cast<int>(threadIdx.x), count - 1)];
    }
#pragma unroll
    for (int i = 0; i < kOwnSources; ++i) {
      const unsigned source = origin.first_pixel + pixels[i];
      offsets[i] = Load<2>(flow + 2 * source);
      metrics[i] = metric ? metric[source] : 1;
#pragma unroll
      for (int c = 0; c < kChannels; ++c) {
        values[i][c] = c < grid.channels ? float(image[source * grid.channels + c]) : 0;
      }
    }
    int* own_starts = batch.starts + threadIdx.x * kOwnCells;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kOwnCells; ++i) own_starts[i] = 0;
    __syncthreads();

    int cells[kOwnSources], ranks[kOwnSources];
#pragma unroll
    for (int i = 0; i < kOwnSources; ++i) {
      if (i * kBlockThreads + threadIdx.x >= count) break;
      const int x = TakeCoordinate(pixels[i], grid.width) + static_cast<int>(floorf(offsets[i][0]));
      const int y = pixels[i] + static_cast<int>(floorf(offsets[i][1]));
      cells[i] = (y - origin.top + 1) * kCellPitch + x - origin.left + 1;
      ranks[i] = atomicAdd(batch.starts + cells[i], 1);
    }
    __syncthreads();

    int sizes[kOwnCells], total = 0;
#pragma unroll
    for (int i = 0; i < kOwnCells; ++i) total += sizes[i] = own_starts[i];
    int start = ScanBlock(total).before;
#pragma unroll
    for (int i = 0; i < kOwnCells; ++i) own_starts[i] = start, start += sizes[i];
    __syncthreads();

#pragma unroll
    for (int i = 0; i < kOwnSources; ++i) {
      if (i * kBlockThreads + threadIdx.x >= count) break;
      const int place = batch.starts[cells[i]] + ranks[i];
      const float dx = offsets[i][0], whole = floorf(dx);
      batch.landings[place] = {SideWeight(0, dx, whole), SideWeight(1, dx, whole), offsets[i][1],
                               metrics[i]};
      batch.values[place] = values[i];
    }
    __syncthreads();
  }

  // Adds every `stride`th source of a run.
  __device__ __forceinline__ void Add(const SortedBatch& batch, CellRun run, int stride, bool above,
                                      TileSums& sums) const {
#pragma unroll 1
    for (int place = run.begin; place < run.end; place += stride) {
      const Landing landing = batch.landings[place];
      const Pack<float, kChannels> value = batch.values[place];
      float weight = (place < run.middle ? landing.right_weight : landing.left_weight) *
                     SideWeight(above, landing.offset_y, floorf(landing.offset_y));
      if (weight < kLeastWeight) continue;
      if (rule.softmax) sums.RaiseLargest(fmaxf(sums.total.largest, landing.metric));
      weight *= rule.Mass(landing.metric, sums.total.largest);
      sums.total.weight += weight;
#pragma unroll
      for (int c = 0; c < kChannels; ++c) sums.sums[c] += weight * value[c];
    }
  }

  // Each lane brings the run of its own output. The whole warp must call it.
  __device__ __forceinline__ void Gather(const SortedBatch& batch, const int* starts, bool above,
                                         TileSums& sums) const {
    const CellRun own{starts[0], starts[1], starts[2]};
    const bool is_long = own.end - own.begin > kLongRun;
    if (!is_long) Add(batch, own, 1, above, sums);
    for (unsigned lanes = __ballot_sync(kWholeWarp, is_long); lanes; lanes &= lanes - 1) {
      const int lane = threadIdx.x % kWarp, owner = __ffs(lanes) - 1;
      const int* shared = starts + owner - lane;
      TileSums share = TileSums::Empty();
      Add(batch, {shared[0] + lane, shared[1], shared[2]}, kWarp, above, share);
      float largest = share.total.largest;
#pragma unroll
      for (int distance = kWarp / 2; distance > 0; distance /= 2) {
        largest = fmaxf(largest, __shfl_xor_sync(kWholeWarp, largest, distance));
      }
      share.RaiseLargest(largest);
      share.total.weight = SumOverLanes(share.total.weight, kWarp);
#pragma unroll
      for (int c = 0; c < kChannels; ++c) share.sums[c] = SumOverLanes(share.sums[c], kWarp);
      if (lane == owner) sums.Merge(share);
    }
  }

  // `output` counts through the tile.
  __device__ __forceinline__ void Write(const Origin& origin, unsigned output,
                                        const TileSums& sums) const {
    const int x = origin.left + output % SplatTiles::kWidth;
    const int y = origin.top + output / SplatTiles::kWidth;
    if (x >= grid.width || y >= grid.height) return;
    const unsigned target = origin.first_pixel + y * grid.width + x;
    const SplatTotal total = rule.Settle(sums.total);
    const float inverse = rule.DivisorOf(total).inverse;
    if (totals) totals[target] = total;
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      if (c < grid.channels) splatted[target * grid.channels + c] = T(sums.sums[c] * inverse);
    }
  }

  SplatGrid grid;
  SplatRule rule;
  SplatTiles tiles;
  TileLists lists;
  TileSums* partials;  // by part and output
  const T* image;
  const float *flow, *metric;
  T* splatted;
  SplatTotal* totals;
};

// The blocks of parts come first, since they take longest. Most calls leave them idle.
template <class T>
__global__ void __launch_bounds__(kBlockThreads, kTilesPerProcessor)
    TileKernel(TileSplatter<T> splat) {
  __shared__ SortedBatch batch;
  const TileLists& lists = splat.lists;
  const bool is_part = blockIdx.x < splat.tiles.most_parts;
  if (is_part && blockIdx.x >= *lists.part_count) return;
  const ListPart part = is_part
                            ? lists.parts[blockIdx.x]
                            : ListPart{static_cast<int>(blockIdx.x) - splat.tiles.most_parts, 0};
  const int size = lists.sizes[part.tile], skipped = part.index * SplatTiles::kPartSources;
  const int* sources = lists.sources + lists.ends[part.tile] - size + skipped;
  if (!is_part && size > SplatTiles::kPartSources) return;
  const int count = min(size - skipped, int{SplatTiles::kPartSources});
  const auto origin = splat.OriginOf(part.tile);

  TileSums sums[kOwnOutputs];
#pragma unroll
  for (TileSums& own : sums) own = TileSums::Empty();
  for (int first = 0; first < count; first += kBatch) {
    splat.Sort(origin, sources + first, min(count - first, int{kBatch}), batch);
    const int* starts = batch.starts + threadIdx.x / kWarp * kCellPitch + threadIdx.x % kWarp;
#pragma unroll
    for (int i = 0; i < 2 * kOwnOutputs; ++i) {
      splat.Gather(batch, starts + (i / 2 * kBlockRows + i % 2) * kCellPitch, i % 2 == 0,
                   sums[i / 2]);
    }
  }
#pragma unroll
  for (int i = 0; i < kOwnOutputs; ++i) {
    const int output = i * kBlockThreads + threadIdx.x;
    if (is_part) splat.partials[blockIdx.x * SplatTiles::kPixels + output] = sums[i];
    if (!is_part) splat.Write(origin, output, sums[i]);
  }
}

// A thread owns an output of a tile that has parts.
template <class T>
__global__ void __launch_bounds__(SplatTiles::kPixels) MergePartsKernel(TileSplatter<T> splat) {
  for (int first = blockIdx.x; first < *splat.lists.part_count; first += gridDim.x) {
    const ListPart part = splat.lists.parts[first];
    if (part.index > 0) continue;
    const int count = CeilDiv(splat.lists.sizes[part.tile], SplatTiles::kPartSources);
    TileSums sums = TileSums::Empty();
#pragma unroll 4
    for (int i = first; i < first + count; ++i) {
      sums.Merge(splat.partials[i * SplatTiles::kPixels + threadIdx.x]);
    }
    splat.Write(splat.OriginOf(part.tile), threadIdx.x, sums);
  }
}

void SplatByTiles(const GpuCall& call, const SplatGrid& grid, const SplatRule& rule) {
  const SplatTiles tiles(grid);
  const TileLists lists = ListSources(call, grid, tiles);
  auto* partials = reinterpret_cast<TileSums*>(static_cast<int*>(call.scratch) + tiles.partials);
  WithFloatType(call.inputs[0].type, [&](auto zero) {
    using T = decltype(zero);
    const std::vector<Buffer>&in = call.inputs, &out = call.outputs;
    const TileSplatter<T> splat{
        grid,          rule,       tiles,      lists,          partials,
        in[0].as<T>(), in[1].as(), in[2].as(), out[0].as<T>(), out[1].as<SplatTotal>()};
    Launch(call, TileKernel<T>, tiles.most_parts + tiles.count, kBlockThreads, 0, splat);
    Launch(call, MergePartsKernel<T>, std::min(tiles.most_parts, kMergeBlocks), SplatTiles::kPixels,
           0, splat);
  });
}

}  // namespace
}  // namespace flowops
