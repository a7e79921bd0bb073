// A block's tile of the first map, and the pieces in which it takes large windows.
#pragma once

#include "cuda/divisor.h"
#include "cuda/split_products.h"
#include "kernels/lookup/gpu_scratch.h"

namespace flowops {

// A tile's pixels are its queries. They are numbered strip by strip, and a strip is a square that
// fills the rows of an Mma.
constexpr int kQueries = kBlockRows, kStrips = kQueries / kWarpRows, kStripSide = 4;

constexpr int kBeyond = 1 << 30;  // any pixel

struct TileGrid {
  explicit TileGrid(const PyramidGeometry& g)
      : across(CeilDiv(g.width, kTileSide)), count(across.value * CeilDiv(g.height, kTileSide)) {}

  Divisor across, count;  // in one image
};

struct QueryTile {
  __device__ __forceinline__ QueryTile(const TileGrid& grid, unsigned index) {
    left = grid.across.Take(index) * kTileSide;
    top = index * kTileSide;
  }

  // -1 outside the map.
  __device__ __forceinline__ int Pixel(const PyramidGeometry& g, unsigned query) const {
    const int y = top + query / 32 * kStripSide + query / kStripSide % kStripSide;
    const int x = left + query / kWarpRows % 2 * kStripSide + query % kStripSide;
    return y < g.height && x < g.width ? y * g.width + x : -1;
  }

  int top, left;
};

// Some of one level's costs, whose cells make a window of their own.
struct Piece {
  static constexpr int kSide = 9;

  // The piece's window, cut off at the level's bottom and right. It is all zeros if it is outside.
  __device__ __forceinline__ PixelBox Box(const Level& level, const LookupWindow& window) const {
    const int y = window.top + top, x = window.left + left;
    const PixelBox box{y, x, min(y + rows + 1, level.height), min(x + columns + 1, level.width)};
    return box.bottom > max(y, 0) && box.right > max(x, 0) ? box : PixelBox{};
  }

  int top, left, rows, columns;
  int first_cost;  // among those of a pixel
};

// Calls `body(level, piece)` for the levels from `begin` to `end`.
template <class Body>
__device__ __forceinline__ void ForEachPiece(const LookupGeometry& g, int begin, int end,
                                             Body body) {
  Level level = g.second.LevelAt(begin);
#pragma unroll 1
  for (int top = 0, left = 0; begin < end;) {
    body(level, Piece{top, left, min(int{Piece::kSide}, g.rows - top),
                      min(int{Piece::kSide}, g.columns - left),
                      begin * g.LevelCosts() + left * g.rows + top});
    top += Piece::kSide;
    if (top >= g.rows) top = 0, left += Piece::kSide;
    if (left >= g.columns) left = 0, ++begin, level = g.second.Coarser(level);
  }
}

// Cuts a warp into runs of lanes, each with a lane for every row of a piece's cells.
struct LaneRuns {
  explicit LaneRuns(const LookupGeometry& g)
      : length(std::min(g.rows, int{Piece::kSide}) + 1),
        count(kWarp / length),
        inverse(1024 / length + 1) {}

  __device__ __forceinline__ int Run() const { return threadIdx.x % kWarp * inverse / 1024; }
  __device__ __forceinline__ int Row() const { return threadIdx.x % kWarp - Run() * length; }

  int length, count;
  unsigned inverse;
};

}  // namespace flowops
