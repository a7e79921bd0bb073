// The second map's gradient. A block owns a tile of a level, and adds up the first map's pixels
// whose windows reach it.
#pragma once

#include "cuda/block_scan.h"
#include "kernels/lookup/cuda/weighted_sums.h"

namespace flowops {

// The tile of the second map that a block owns, counting from the coarsest level, which is slowest.
// A warp owns a quarter, and its rows g and g + 8 are a pair of pixels.
struct TargetTile {
  __device__ __forceinline__ TargetTile(const LookupGeometry& g, const SecondTiles& tiles,
                                        unsigned rest) {
    for (level_index = g.second.levels - 1;; --level_index) {
      parts = tiles.parts[level_index];
      if (rest < tiles.tiles[level_index] * parts) break;
      rest -= tiles.tiles[level_index] * parts;
    }
    level = g.second.LevelAt(level_index);
    slice = TakeCoordinate(rest, tiles.slices);
    part = TakeCoordinate(rest, parts);
    corner.left = kTileSide * TakeCoordinate(rest, CeilDiv(level.width, kTileSide));
    corner.top = kTileSide * TakeCoordinate(rest, CeilDiv(level.height, kTileSide));
    n = rest;
    const int warp = threadIdx.x / kWarp, row = MmaLane().g;
    const int y = corner.top + warp / 2 * 4 + row / 2, x = corner.left + warp % 2 * 4 + row % 2 * 2;
    const bool exists = y < level.height && x < level.width;
    pair = {exists ? y : -kNowhere, x, CellOffset(g, y, x), exists ? y * level.width + x : -1};
  }

  // Into a packed map in which the level begins at `start`.
  template <class Sums, class Out>
  __device__ __forceinline__ void Write(const Sums& sums, const PyramidGeometry& g, Out* map,
                                        int start, float scale) const {
    const int pixel = pair.pixel < 0 ? -1 : start + pair.pixel;
    sums.Write(g, map, n, {pixel, pixel >= 0 && pair.left + 1 < level.width ? pixel + 1 : -1},
               scale);
  }

  Level level;
  int level_index, n, slice, part, parts;
  Corner corner;
  Item pair;
};

// The windows that may reach a tile are one run of places in each strip. A lane holds one run.
class Runs {
 public:
  __device__ __forceinline__ Runs(const WindowOrder& order, int n, const PixelBox& bins,
                                  int first_strip) {
    const int strip = first_strip + threadIdx.x % kWarp;
    int begin = 0, end = 0;
    if (strip < bins.bottom) {
      const int one = order.Bin(strip, bins.left), other = order.Bin(strip, bins.right - 1);
      begin = order.Starts(n)[min(one, other)], end = order.Starts(n)[max(one, other) + 1];
    }
    end_ = RunningSum(end - begin);
    to_place_ = end - end_;
    count = __shfl_sync(kWholeWarp, end_, kWarp - 1);
  }

  // The place of the runs' window `index`. The whole warp must call it.
  __device__ __forceinline__ int Place(int index) const {
    int run = 0;
#pragma unroll
    for (int step = kWarp / 2; step > 0; step /= 2) {
      if (__shfl_sync(kWholeWarp, end_, run + step - 1) <= index) run += step;
    }
    return index + __shfl_sync(kWholeWarp, to_place_, run);
  }

  int count;

 private:
  int end_, to_place_;
};

// The bins that hold every window that reaches the tile.
__device__ __forceinline__ PixelBox BinsReaching(const LookupGeometry& g, const WindowOrder& order,
                                                 const TargetTile& tile) {
  const auto first = [](const BinAxis& axis, int start, int costs, int shift) {
    return axis.BinOf((start - costs / 2 - 1) * (1 << shift));
  };
  const auto end = [](const BinAxis& axis, int start, int size, int costs, int shift) {
    return axis.BinOf(((min(start + kTileSide, size) + costs / 2) << shift) - 1) + 1;
  };
  const Level& level = tile.level;
  return {first(order.y, tile.corner.top, g.rows, level.shift_y),
          first(order.x, tile.corner.left, g.columns, level.shift_x),
          end(order.y, tile.corner.top, level.height, g.rows, level.shift_y),
          end(order.x, tile.corner.left, level.width, g.columns, level.shift_x)};
}

// Lists the runs' windows from `begin` on, and after `end` some that miss the tile.
template <class T>
__device__ __forceinline__ void ListSources(const LookupGeometry& g, const Windows<T>& windows,
                                            const TargetTile& tile, const Runs& runs, int begin,
                                            int end, Item* list) {
  constexpr int kEach = kListed / kGradientThreads;
  int places[kEach], pixels[kEach];
  Pack<float, 2> xy[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int index = begin + i * kGradientThreads + threadIdx.x;
    places[i] = runs.Place(index);
    pixels[i] = index < end ? windows.order.Pixels(tile.n)[places[i]] : -1;
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) xy[i] = CoordsOf(g, windows.coords, tile.n, pixels[i]);
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const LookupWindow window = g.WindowAt(tile.level, xy[i][0], xy[i][1]);
    const bool meets =
        Inside(tile.corner.top + kTileSide - 1 - window.top, g.rows + kTileSide) &
        Inside(tile.corner.left + kTileSide - 1 - window.left, g.columns + kTileSide);
    list[i * kGradientThreads + threadIdx.x] =
        WindowItem(g, FirstCell(g, tile.n, tile.level_index, places[i]), {window.top, window.left},
                   meets ? pixels[i] : -1);
  }
  __syncthreads();
}

// From a pair of pixels for each of two windows, to a pair of windows for each of two pixels.
template <class T>
__device__ __forceinline__ StepWeights<T> Transposed(const StepWeights<T>& cells) {
  StepWeights<T> weights;
#pragma unroll
  for (int i = 0; i < kStepPixels / 4; ++i) {
    const Pack<CellPair<T>, 2>& two = cells[i / 2];
    if constexpr (std::is_same_v<T, float>) {
      weights[i / 2][i % 2] = {two[0][i % 2], two[1][i % 2]};
    } else {
      weights[i / 2][i % 2] = {Halves(two[0][0], two[1][0], i % 2)};
    }
  }
  return weights;
}

template <class T, bool kExact>
__device__ __forceinline__ void SecondGradient(const LookupGeometry& g, const SecondTiles& tiles,
                                               const Windows<T>& windows, unsigned block,
                                               Item* list, const T* first, float* parts, T* out) {
  const TargetTile tile(g, tiles, block);
  WeightedSums<T, kExact> sums(g.second, tile.slice);
  const auto pixel_to_copy = [&](int step) {
    return list[step * kStepPixels + PixelStage<T>::OwnPixel()].pixel;
  };
  const auto fetch = [&](int step) {
    StepWeights<T> pairs;
#pragma unroll
    for (int i = 0; i < kStepPixels / 4; ++i) {
      const Item window = list[step * kStepPixels + i / 2 * 8 + 2 * MmaLane().t + i % 2];
      pairs[i / 2][i % 2] = CellsAt<T>(g, windows.cells, window, tile.pair);
    }
    return pairs;
  };

  const PixelBox bins = BinsReaching(g, windows.order, tile);
  for (int strip = bins.top; strip < bins.bottom; strip += kWarp) {
    const Runs runs(windows.order, tile.n, bins, strip);
    const int share = CeilDiv(runs.count, tile.parts * kStepPixels) * kStepPixels;
    const int end = min(runs.count, (tile.part + 1) * share);
    for (int begin = tile.part * share; begin < end; begin += kListed) {
      ListSources(g, windows, tile, runs, begin, end, list);
      sums.Add(g.first, first, tile.n, CeilDiv(min(end - begin, int{kListed}), kStepPixels),
               pixel_to_copy, fetch,
               [](const StepWeights<T>& pairs) { return Transposed<T>(pairs); });
    }
  }
  if (tile.parts == 1) return tile.Write(sums, g.second, out, tile.level.start, g.scale);
  const int start =
      tiles.starts[tile.level_index] + tile.part * tile.level.height * tile.level.width;
  tile.Write(sums, tiles.sums, parts, start, g.scale);
}

}  // namespace flowops
