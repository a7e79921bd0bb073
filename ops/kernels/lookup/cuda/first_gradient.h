// The first map's gradient. A block owns a run of sorted windows, and adds up the second map's
// pixels in the box around them at each level.
#pragma once

#include "kernels/lookup/cuda/weighted_sums.h"

namespace flowops {

constexpr int kStepPairs = kStepPixels / 2;

FLOWOPS_INLINE int RunsPerImage(const LookupGeometry& g) {
  return CeilDiv(g.first.pixels, kBlockRows);
}

// Lists the pairs of a box column by column, from `begin` on, and returns the steps that they fill.
// Some of the steps then miss a warp's windows altogether.
__device__ __forceinline__ int ListPairs(const LookupGeometry& g, const Level& level,
                                         const PixelBox& box, int begin, int pairs, Item* list) {
  const int count = min(pairs - begin, int{kListed}), steps = CeilDiv(count, kStepPairs);
#pragma unroll 1
  for (int i = threadIdx.x; i < steps * kStepPairs; i += kGradientThreads) {
    unsigned rest = begin + i;
    const int y = box.top + TakeCoordinate(rest, box.bottom - box.top),
              x = 2 * (box.left / 2 + rest);
    list[i] = {y, i < count ? x : -kNowhere, CellOffset(g, y, x), level.Pixel(y, x)};
  }
  __syncthreads();
  return steps;
}

// `own` are the warp's windows g and g + 8.
template <class T, bool kExact>
__device__ __forceinline__ void AddBox(const LookupGeometry& g, const CellPair<T>* cells,
                                       const T* second, int n, const Level& level,
                                       const PixelBox& box, const Item (&own)[2], Item* list,
                                       WeightedSums<T, kExact>& sums) {
  const auto pixel_to_copy = [&](int step) {
    const Item pair = list[step * kStepPairs + PixelStage<T>::OwnPixel() / 2];
    const int side = PixelStage<T>::OwnPixel() % 2;
    return pair.left + side < level.width ? pair.pixel + side : -1;
  };
  const auto fetch = [&](int step) {
    StepWeights<T> weights;
#pragma unroll
    for (int octet = 0; octet < kStepPixels / 8; ++octet) {
      const Item pair = list[step * kStepPairs + octet * 4 + MmaLane().t];
      weights[octet] = {CellsAt<T>(g, cells, own[0], pair), CellsAt<T>(g, cells, own[1], pair)};
    }
    return weights;
  };
  // The shuffle tells the compiler that the whole warp loops alike.
  const int pairs =
      __shfl_sync(kWholeWarp, (box.bottom - box.top) * ((box.right + 1) / 2 - box.left / 2), 0);
  for (int begin = 0; begin < pairs; begin += kListed) {
    sums.Add(g.second, second, n, ListPairs(g, level, box, begin, pairs, list), pixel_to_copy,
             fetch, [](const StepWeights<T>& weights) { return weights; });
  }
}

template <class T, bool kExact>
__device__ __forceinline__ void FirstGradient(const LookupGeometry& g, int slices,
                                              const Windows<T>& windows, unsigned block, Item* list,
                                              const T* second, T* out) {
  // Wide enough for a run along a strip, or around its end.
  constexpr int kRowReach = 2 * kTileSide, kColumnReach = kBlockRows;
  WeightedSums<T, kExact> sums(g.first, TakeCoordinate(block, slices));
  const int first_place = TakeCoordinate(block, RunsPerImage(g)) * kBlockRows, n = block;
  const int warp = WarpInBlock(), row = warp * kWarpRows + MmaLane().g;
  const auto pixel_at = [&](int place) {
    return place < g.first.pixels ? windows.order.Pixels(n)[place] : -1;
  };
  // Every warp holds all the block's windows, and so finds the same groups.
  const int held[2] = {pixel_at(first_place + MmaLane().index),
                       pixel_at(first_place + MmaLane().index + kWarp)};
  const Pack<float, 2> xy[2] = {CoordsOf(g, windows.coords, n, held[0]),
                                CoordsOf(g, windows.coords, n, held[1])};

  Level level = g.second.LevelAt(0);
  for (int index = 0; index < g.second.levels; ++index, level = g.second.Coarser(level)) {
    const auto corner = [&](int i) {
      const LookupWindow window = g.WindowAt(level, xy[i][0], xy[i][1]);
      return Corner{window.top, window.left};
    };
    const auto add = [&](const PixelBox& box, const Pack<Corner, 2>& members) {
      const Corner member{warp < 2 ? members[0].top : members[1].top,
                          warp < 2 ? members[0].left : members[1].left};
      const auto item = [&](int at) {
        return WindowItem(g, FirstCell(g, n, index, first_place + at), CornerOfLane(member, at),
                          -1);
      };
      AddBox<T, kExact>(g, windows.cells, second, n, level, box, {item(row), item(row + 8)}, list,
                        sums);
    };
    ForEachGroup(g, level, {corner(0), corner(1)}, {kRowReach, kColumnReach}, add);
  }
  sums.Write(g.first, out, n, {pixel_at(first_place + row), pixel_at(first_place + row + 8)},
             g.scale);
}

}  // namespace flowops
