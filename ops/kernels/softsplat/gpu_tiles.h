// How a GPU splats a few channels tile by tile, as far as that sizes the scratch memory.
#pragma once

#include "core/splat_grid.h"

namespace flowops {

// Each tile of the output has a list of the sources that touch it. A long list is cut into parts.
struct SplatTiles {
  static constexpr int kChannels = 4, kWidth = 32, kHeight = 16, kPixels = kWidth * kHeight;
  static constexpr int kPartSources = 16384;
  static constexpr int kListsPerSource = 4, kMostSources = 1 << 28;
  static constexpr int kPartialWords = 2 + kChannels;  // a SplatTotal and the sums

  explicit SplatTiles(const SplatGrid& grid)
      : across(CeilDiv(grid.width, kWidth)),
        down(CeilDiv(grid.height, kHeight)),
        count(grid.batch * down * across),
        most_parts(2 * (kListsPerSource * grid.Pixels() / kPartSources)),
        ends(sizes + CeilDiv(count, 2) * 2),
        parts(ends + CeilDiv(count, 2) * 2),
        partials(parts + 2 * most_parts),
        lists(partials + int64_t{most_parts} * kPixels * kPartialWords),
        bytes(sizeof(int) * (lists + int64_t{kListsPerSource} * grid.Pixels())) {}

  int across, down, count, most_parts;
  // Places in the scratch memory, in words. Two counters come first.
  int64_t sizes = 2, ends, parts, partials, lists;
  int64_t bytes;
};

}  // namespace flowops
