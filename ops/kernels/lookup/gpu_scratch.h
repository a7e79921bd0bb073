// How the lookup divides its work on a GPU, as far as that sizes the scratch memory.
#pragma once

#include <algorithm>

#include "kernels/lookup/bins.h"

namespace flowops {

// A block owns a square tile of pixels or as many sorted windows, and for the maps' gradients a
// slice of the channels.
constexpr int kTileSide = 8, kBlockRows = kTileSide * kTileSide, kSliceBytes = 256;

// The sorted windows of each image.
struct WindowOrder : WindowBins {
  static constexpr int kBinsPerBlock = 64;

  explicit WindowOrder(const LookupGeometry& g, void* scratch = nullptr)
      : WindowBins(g, kTileSide),
        bins(CeilDiv(Count() + 1, kBinsPerBlock) * kBinsPerBlock),
        batch(g.first.batch),
        windows(g.first.pixels),
        data(static_cast<int*>(scratch)) {}

  int64_t Bytes() const { return CeilDiv(int64_t{batch} * (bins + windows), 4) * 4 * sizeof(int); }

  // The place at which each bin starts, and the pixel whose window is at each place.
  FLOWOPS_INLINE int* Starts(int n) const { return data + int64_t{n} * (bins + windows); }
  FLOWOPS_INLINE int* Pixels(int n) const { return Starts(n) + bins; }

  // The first bin starts at 0, which leaves room to say that an image was not sorted.
  FLOWOPS_INLINE void LeaveUnsorted(int n) const { Starts(n)[0] = -1; }
  FLOWOPS_INLINE bool IsSorted(int n) const { return data && Starts(n)[0] == 0; }

  int bins, batch, windows;
  int* data;
};

// The gradients of a window's cells are stored in pairs, which start at even columns of the level.
FLOWOPS_INLINE int RowPairs(const LookupGeometry& g) { return g.columns / 2 + 2; }

// The tiles of the second map's gradient. Many windows reach a tile of a coarse level, so its sum
// is split into parts, each with a block of its own.
struct SecondTiles {
  SecondTiles(const LookupGeometry& g, int slices) : slices(slices), sums(g.second) {
    // No part is more than one of this many shares of all the work, unless that is very little.
    constexpr int64_t kShares = 512, kFewestWindows = 384;
    int64_t windows[kMaxLevels], all_windows = 0;
    for (int i = 0; i < g.second.levels; ++i) {
      const Level level = g.second.LevelAt(i);
      tiles[i] = g.second.batch * slices * CeilDiv(level.height, kTileSide) *
                 CeilDiv(level.width, kTileSide);
      const int64_t reach =
          int64_t{std::min(g.second.height, (g.rows + kTileSide) << level.shift_y)} *
          std::min(g.second.width, (g.columns + kTileSide) << level.shift_x);
      windows[i] = std::max<int64_t>(
          1, reach * g.first.pixels / std::max(g.second.height * g.second.width, 1));
      all_windows += tiles[i] * windows[i];
    }
    sums.pixels = 0;
    for (int i = 0; i < g.second.levels; ++i) {
      const Level level = g.second.LevelAt(i);
      parts[i] = CeilDiv(windows[i], std::max(kFewestWindows, all_windows / kShares));
      blocks += tiles[i] * parts[i];
      starts[i] = sums.pixels;
      if (parts[i] == 1) continue;
      sums.pixels += parts[i] * level.height * level.width;
      split_pixels += level.height * level.width;
    }
  }

  // By level. Each image and slice counts as a tile. Only the last levels are split.
  int tiles[kMaxLevels], parts[kMaxLevels];
  int slices, blocks = 0, split_pixels = 0;
  // The parts' sums are packed like a pyramid, with a level's copies from its start on.
  PyramidGeometry sums;
  int starts[kMaxLevels];
};

// After the order come the cells' gradients, and then the parts' sums.
struct GradientScratch {
  GradientScratch(const LookupGeometry& g, DType type)
      : tiles(g, CeilDiv(g.first.padded_channels, kSliceBytes / SizeOf(type))) {
    const int64_t pairs =
        int64_t{g.first.batch} * g.second.levels * g.first.pixels * (g.rows + 1) * RowPairs(g);
    if (pairs > 2 * kMaxElements) Refuse("the lookup's gradient is too large: use a smaller batch");
    cells = WindowOrder(g).Bytes();
    parts = cells + CeilDiv(pairs * 2 * SizeOf(type), 16) * 16;
    bytes = parts + sizeof(float) * g.second.batch * g.second.padded_channels * tiles.sums.pixels;
  }

  SecondTiles tiles;
  int64_t cells, parts, bytes;
};

}  // namespace flowops
