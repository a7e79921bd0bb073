// The kernels sort each image's windows by where they lie: strip by strip, and back and forth along
// the strips. Windows that follow each other then overlap at every level, whatever the flow is.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/lookup/geometry.h"

namespace flowops {

// Cuts one axis of the map and its margins into equal bins. The outer two take all beyond them.
struct BinAxis {
  static constexpr int kMaxBins = 320;

  BinAxis(int size, int margin, int bin_size)
      : first(-margin), last(std::max(size - 1, 0) + margin) {
    const int length = size + 2 * margin;
    const int64_t wanted = std::clamp((length + bin_size / 2) / bin_size, 1, kMaxBins);
    scale = CeilDiv(wanted << 31, std::max(length, 1));
    count = BinOf(last) + 1;
  }

  // NaN is before all.
  FLOWOPS_INLINE int BinOf(float position) const {
    position = position > first ? position : first;
    position = position < last ? position : last;
    return uint64_t{2u * (static_cast<int>(floorf(position)) - static_cast<int>(first))} * scale >>
           32;
  }

  float first, last;
  unsigned scale;  // bins per pixel, times 2^31
  int count;
};

struct WindowBins {
  // A strip is about as high as a window. Strips in a margin would hold few windows, far apart.
  WindowBins(const LookupGeometry& g, int highest_strip)
      : y(g.second.height, 0, std::min(g.rows + 1, highest_strip)),
        x(g.second.width, g.columns / 2 + 2, 1) {}

  FLOWOPS_INLINE int Count() const { return y.count * x.count; }
  FLOWOPS_INLINE int Bin(int strip, int column) const {
    return strip * x.count + (strip % 2 ? x.count - 1 - column : column);
  }
  FLOWOPS_INLINE int BinAround(float centre_x, float centre_y) const {
    return Bin(y.BinOf(centre_y), x.BinOf(centre_x));
  }

  BinAxis y, x;
};

}  // namespace flowops
