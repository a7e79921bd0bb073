// RAFT's lookup. At each level a pixel of the first map is multiplied with a window of whole
// pixels of the second, and each cost is a bilinear blend of four of those products.
#pragma once

#include <cmath>

#include "common/bilinear.h"
#include "pyramid/pyramid.h"

namespace flowops {

constexpr int kMaxRadius = 256;

// A GPU's warp owns a square tile of pixels, and searches a run of tiles at once.
constexpr int kLookupTile = 4, kLookupTilePixels = kLookupTile * kLookupTile, kTilesPerRun = 32;

FLOWOPS_INLINE int LookupTiles(int height, int width) {
  return CeilDiv(height, kLookupTile) * CeilDiv(width, kLookupTile);
}

// A tile's windows are served together if their corners lie this close to the first one's. Each
// such group costs a bounded box of products, however scattered the coordinates are.
constexpr int kGroupReach = 8;

// A rectangle of pixels, without its bottom row and right column.
struct alignas(16) PixelBox {
  FLOWOPS_INLINE int Width() const { return right - left; }
  FLOWOPS_INLINE int Area() const { return (bottom - top) * Width(); }
  FLOWOPS_INLINE bool IsEmpty() const { return bottom <= top || right <= left; }
  FLOWOPS_INLINE PixelBox Within(const PixelBox& other) const {
    return {top > other.top ? top : other.top, left > other.left ? left : other.left,
            bottom < other.bottom ? bottom : other.bottom,
            right < other.right ? right : other.right};
  }
  FLOWOPS_INLINE PixelBox Around(const PixelBox& other) const {
    return {top < other.top ? top : other.top, left < other.left ? left : other.left,
            bottom > other.bottom ? bottom : other.bottom,
            right > other.right ? right : other.right};
  }

  int top, left, bottom, right;
};

FLOWOPS_INLINE bool InOneGroup(int rows_apart, int columns_apart) {
  return Inside(rows_apart + kGroupReach, 2 * kGroupReach + 1) &&
         Inside(columns_apart + kGroupReach, 2 * kGroupReach + 1);
}

struct LookupWindow {
  int top, left;
  float fraction_y, fraction_x;
};

// What coordinates are multiplied by at a level that has been halved `shift` times.
FLOWOPS_INLINE float LevelScale(int shift) { return 1.0f / static_cast<float>(1 << shift); }

struct LookupGeometry {
  FLOWOPS_INLINE LookupWindow WindowAt(const Level& level, float x, float y) const {
    const Cell row = Locate(-(rows / 2), y * LevelScale(level.shift_y));
    const Cell column = Locate(-(columns / 2), x * LevelScale(level.shift_x));
    return {row.index, column.index, row.fraction, column.fraction};
  }

  FLOWOPS_INLINE int Cells() const { return (rows + 1) * (columns + 1); }
  FLOWOPS_INLINE int LevelCosts() const { return rows * columns; }
  FLOWOPS_INLINE int PixelCosts() const { return second.levels * LevelCosts(); }
  FLOWOPS_INLINE int Tiles() const { return LookupTiles(first.height, first.width); }
  FLOWOPS_INLINE int Runs() const { return CeilDiv(Tiles(), kTilesPerRun); }

  // The part of the window with this corner that lies in the level.
  FLOWOPS_INLINE PixelBox Clip(const Level& level, int top, int left) const {
    return PixelBox{top, left, top + rows + 1, left + columns + 1}.Within(
        {0, 0, level.height, level.width});
  }

  PyramidGeometry first, second;
  int rows, columns;  // of one level's costs, stored column by column; a window has one more
  float scale;
};

// (first map packed, second map's levels packed, their layout, coords) -> costs
struct CorrelationLookup : Description {
  CorrelationLookup(const Attributes& attributes, const Shapes& inputs)
      : second(PyramidLayout::Of(inputs[1], inputs[2])),
        first(second.map[0], {0, second.map[1], second.map[2], second.map[3], 1, 1, 1}) {
    Match("the pyramid's first map", inputs[0], "[N, chunks, pixels, 16]", first.packed);
    const Shape& map = second.map;
    coords = Match("coords", inputs[3], "[N, H, W, 2]", {map[0], map[1], map[2], 2});
    const std::array<int, 2> radius = attributes.Pair("radius", 0, kMaxRadius);
    geometry = {first.geometry, second.geometry, 2 * radius[0] + 1, 2 * radius[1] + 1,
                1 / std::sqrt(static_cast<float>(map[3]))};
    costs = coords;
    costs.dims[3] = second.layout[4] == kUnknown ? kUnknown : geometry.PixelCosts();
  }

  Shapes OutputShapes() const { return {costs}; }

  PyramidLayout second, first;
  Shape coords, costs;
  LookupGeometry geometry;
};

// (the same, gradient of the costs) -> gradients of both packed tensors and of the coordinates
struct CorrelationLookupGrad : CorrelationLookup {
  CorrelationLookupGrad(const Attributes& attributes, const Shapes& inputs)
      : CorrelationLookup(attributes, inputs),
        want_first(attributes.Bool("want_first")),
        want_second(attributes.Bool("want_second")),
        want_coords(attributes.Bool("want_coords")) {
    Match("gradient", inputs[4], "[N, H, W, costs]", costs);
  }

  Shapes OutputShapes() const {
    return {ShapeIfWanted(want_first, first.packed), ShapeIfWanted(want_second, second.packed),
            ShapeIfWanted(want_coords, coords)};
  }

  static int FirstAxisSource(int output) { return output == 2 ? 3 : output; }

  // A GPU keeps each window's corner and its cells' gradients, and a box around the windows of
  // each tile and of each run of tiles. These count them over all images and levels.
  int64_t Windows() const {
    return coords[0] * geometry.second.levels * geometry.Tiles() * kLookupTilePixels;
  }
  int64_t Runs() const { return coords[0] * geometry.second.levels * geometry.Runs(); }

  int64_t ScratchBytes(Device device, DType type) const {
    if (device == Device::kCpu || !(want_first || want_second)) return 0;
    return Runs() * (1 + kTilesPerRun) * sizeof(PixelBox) +
           Windows() * (2 * sizeof(int) + geometry.Cells() * SizeOf(type));
  }

  bool want_first, want_second, want_coords;
};

}  // namespace flowops
