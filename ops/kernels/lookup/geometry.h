// The lookup's windows. At each level a pixel of the first map is multiplied with a window of whole
// pixels of the second, and each cost is a bilinear blend of four of those products.
#pragma once

#include "core/bilinear.h"
#include "kernels/lookup/pyramid.h"

namespace flowops {

// A tile's windows are served together if their corners lie this close to the first one's. Each
// such group costs a bounded box of products, however scattered the coordinates are.
constexpr int kGroupReach = 8;

FLOWOPS_INLINE bool WithinReach(int apart, int reach) {
  return Inside(apart + reach, 2 * reach + 1);
}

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

struct alignas(16) LookupWindow {
  int top, left;
  float fraction_y, fraction_x;
};

// What coordinates are multiplied by at a level that has been halved `shift` times.
FLOWOPS_INLINE float LevelScale(int shift) {
  return (1 << (kMaxLevels - shift)) * (1.0f / (1 << kMaxLevels));
}

struct LookupGeometry {
  FLOWOPS_INLINE LookupWindow WindowAt(const Level& level, float x, float y) const {
    const Cell row = Locate(-(rows / 2), y * LevelScale(level.shift_y));
    const Cell column = Locate(-(columns / 2), x * LevelScale(level.shift_x));
    return {row.index, column.index, row.fraction, column.fraction};
  }

  // Whether neighbours in the first map can be expected to look at neighbours in the second.
  FLOWOPS_INLINE bool IsDense() const {
    return first.height == second.height && first.width == second.width;
  }

  FLOWOPS_INLINE int Cells() const { return (rows + 1) * (columns + 1); }
  FLOWOPS_INLINE int LevelCosts() const { return rows * columns; }
  FLOWOPS_INLINE int PixelCosts() const { return second.levels * LevelCosts(); }

  // The part of the window with this corner that lies in the level.
  FLOWOPS_INLINE PixelBox Clip(const Level& level, int top, int left) const {
    return PixelBox{top, left, top + rows + 1, left + columns + 1}.Within(
        {0, 0, level.height, level.width});
  }

  PyramidGeometry first, second;
  int rows, columns;  // of one level's costs, stored column by column; a window has one more
  float scale;
};

}  // namespace flowops
