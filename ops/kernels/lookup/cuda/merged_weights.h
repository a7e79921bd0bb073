// The weights between a tile's queries and a region of a level: the gradients of the windows'
// cells, summed over all the reads.
#pragma once

#include "kernels/lookup/cuda/groups.h"
#include "kernels/lookup/cuda/tile.h"
#include "kernels/lookup/merged.h"

namespace flowops {

constexpr int kMaxReads = MergedLookupGrad::kMaxReads;
// A region is cut into square patches, which are numbered row by row.
constexpr int kRegionColumns = 16, kPatchSide = 4, kPatchesAcross = kRegionColumns / kPatchSide;

template <class T>
struct Reads {
  int count;
  const float* coords[kMaxReads];
  const T* gradients[kMaxReads];
};

// In shared memory, where each read's windows and then the weights follow it. The whole block must
// call every method that is not const.
template <class T>
struct alignas(16) MergedWeights {
  // The weights are [row][column][query], padded against conflicts.
  static constexpr int kCellPitch = kQueries + 8, kRowPitch = kRegionColumns * kCellPitch + 4;

  static int Bytes(int reads, int region_rows) {
    return sizeof(MergedWeights) + reads * kQueries * sizeof(LookupWindow) +
           region_rows * kRowPitch * sizeof(float);
  }

  __device__ __forceinline__ LookupWindow* Windows() {
    return reinterpret_cast<LookupWindow*>(this + 1);
  }
  __device__ __forceinline__ float* Weights(int reads) {
    return reinterpret_cast<float*>(Windows() + reads * kQueries);
  }

  __device__ __forceinline__ void Start(int reads, int region_rows) {
    if (threadIdx.x == 0) next = kBeyond;
    Clear(reads, region_rows);
  }

  __device__ __forceinline__ void Clear(int reads, int rows) {
    if (threadIdx.x < kStrips) touched[threadIdx.x] = 0;
#pragma unroll 2
    for (int i = 4 * threadIdx.x; i < rows * kRowPitch; i += 4 * blockDim.x) {
      Store<4>(Weights(reads) + i, {});
    }
  }

  // Finds the windows of a piece, and returns the corner from which the level is cut into regions.
  // `pixel` is that of query threadIdx.x % kQueries.
  __device__ __forceinline__ Corner Locate(const LookupGeometry& g, const Reads<T>& reads,
                                           const Level& level, const Piece& piece, int n,
                                           int pixel) {
    if (threadIdx.x == 0) origin = {kBeyond, kBeyond};
    __syncthreads();
    Corner least{kBeyond, kBeyond};
#pragma unroll 1
    for (int i = threadIdx.x; i < reads.count * kQueries; i += blockDim.x) {
      const Pack<float, 2> xy = CoordsOf(g, reads.coords[i / kQueries], n, pixel);
      const LookupWindow window = g.WindowAt(level, xy[0], xy[1]);
      const PixelBox box = piece.Box(level, window);
      Windows()[i] = {box.bottom ? box.top : kNowhere, box.left, window.fraction_y,
                      window.fraction_x};
      if (box.bottom) least = {min(least.top, box.top), min(least.left, box.left)};
    }
    Lower(&origin.top, max(least.top, 0)), Lower(&origin.left, max(least.left, 0));
    __syncthreads();
    const Corner found = origin;
    __syncthreads();
    return found;
  }

  // The corner of the first region that a window reaches, from the one at `from` on and row by row.
  // Its top is kBeyond if there is none. `row_bits` gives the regions' height.
  __device__ __forceinline__ Corner Next(int reads, const Level& level, const Piece& piece,
                                         Corner start, int row_bits, Corner from) {
    // With so many bits for a region's column, those for its row still fit in an int.
    const int column_bits = 32 - __clz(level.width / kRegionColumns);
    const int row = (from.top - start.top) >> row_bits;
    const int column = 1u * (from.left - start.left) / kRegionColumns;
    int least = kBeyond;
#pragma unroll 1
    for (int i = threadIdx.x; i < reads * kQueries; i += blockDim.x) {
      const LookupWindow window = Windows()[i];
      if (window.top == kNowhere) continue;
      const int bottom = min(window.top + piece.rows + 1, level.height);
      const int right = min(window.left + piece.columns + 1, level.width);
      const int left = 1u * max(window.left - start.left, 0) / kRegionColumns;
      const int y = max((window.top - start.top) >> row_bits, row + (from.left >= right));
      const int x = y == row ? max(left, column) : left;
      if (start.top + (y << row_bits) < bottom) least = min(least, y << column_bits | x);
    }
    Lower(&next, least);
    __syncthreads();
    const int found =
        __shfl_sync(kWholeWarp, next, 0);  // which the compiler then knows to be alike
    if (found == kBeyond) return {kBeyond, 0};
    return {start.top + (found >> column_bits << row_bits),
            start.left + (found & ((1 << column_bits) - 1)) * kRegionColumns};
  }

  // The transpose of the blend. A warp owns 2^query_bits queries. Each run of its lanes takes the
  // window of another of them, and each lane a row.
  __device__ __forceinline__ void Sum(const LookupGeometry& g, const Reads<T>& reads,
                                      const LaneRuns& runs, int query_bits, const Piece& piece,
                                      int n, const QueryTile& tile, const PixelBox& region) {
    constexpr int kAtOnce = 2;  // turns whose loads are in flight together
    const int y = runs.Row(), first_query = WarpInBlock() << query_bits,
              last = (1 << query_bits) - 1;
    const int count = min(runs.count, last + 1), windows = reads.count << query_bits;
    const unsigned own_cost =
        1u * (n * g.first.pixels + tile.Pixel(g.first, first_query + (threadIdx.x & last))) *
            g.PixelCosts() +
        piece.first_cost;
    const int run = runs.Run() < count ? runs.Run() : windows;
    unsigned patches = 0;
#pragma unroll 1
    for (int first = 0; first < windows; first += kAtOnce * count) {
      T incoming[kAtOnce][Piece::kSide] = {};
      int index[kAtOnce];  // of the window, or -1 if it misses the region
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k) {
        const int turn = first + k * count + run, read = min(turn >> query_bits, reads.count - 1);
        index[k] = read * kQueries + first_query + (turn & last);
        const Pack<int, 2> corner = reinterpret_cast<const Pack<int, 2>&>(Windows()[index[k]]);
        const bool meets =
            (turn < windows) &
            Inside(region.bottom - 1 - corner[0], region.bottom - region.top + piece.rows) &
            Inside(region.right - 1 - corner[1], region.Width() + piece.columns);
        const unsigned cost = __shfl_sync(kWholeWarp, own_cost, turn & last) + y;
        if (!meets) index[k] = -1;
        if (!meets || y >= piece.rows) continue;
        const T* from = reads.gradients[read];
#pragma unroll
        for (int x = 0; x < Piece::kSide; ++x) {
          if (x == 5 && piece.columns <= 5) break;
          if (x < piece.columns) incoming[k][x] = __ldcs(from + (cost + 1u * x * g.rows));
        }
      }
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k) {
        if (!__any_sync(kWholeWarp, index[k] >= 0)) continue;
        const int own = max(index[k], 0);
        patches |= AddRow(incoming[k], Windows()[own], index[k] >= 0, y, piece, region,
                          Weights(reads.count) + 1u * own % kQueries);
        __syncwarp();
      }
    }
    if (patches) atomicOr(&touched[first_query / kWarpRows], patches);
    __syncthreads();
    if (threadIdx.x == 0) next = kBeyond;
  }

  // Returns the patches that it has added to. The whole warp must call it.
  static __device__ __forceinline__ unsigned AddRow(const T (&incoming)[Piece::kSide],
                                                    const LookupWindow window, bool meets, int y,
                                                    const Piece& piece, const PixelBox& region,
                                                    float* weights) {
    const int row = window.top + y - region.top, column = window.left - region.left;
    const int begin = max(-column, 0), end = min(piece.columns + 1, region.Width() - column);
    const bool adds = meets && y <= piece.rows && Inside(row, region.bottom - region.top);
    const unsigned columns = adds ? (1u << end) - (1u << begin) : 0;
    weights += adds ? row * kRowPitch + column * kCellPitch : 0;
    const float fx = window.fraction_x, fy = window.fraction_y;
    float previous = 0;
#pragma unroll
    for (int x = 0; x <= Piece::kSide; ++x) {
      if ((x == 6 || x == 8) && x > piece.columns) break;  // after the usual widths
      float blended = 0;
      if (x < Piece::kSide) {
        // The lane before a run holds zeros.
        const float own = static_cast<float>(incoming[x]);
        blended = (1 - fy) * own + fy * __shfl_sync(kWholeWarp, own, threadIdx.x + kWarp - 1);
      }
      if (columns >> x & 1) weights[x * kCellPitch] += (1 - fx) * blended + fx * previous;
      previous = blended;
    }
    if (!adds) return 0;
    const unsigned across =
        (2u << (column + end - 1u) / kPatchSide) - (1u << 1u * (column + begin) / kPatchSide);
    return across << 1u * row / kPatchSide * kPatchesAcross;
  }

  static __device__ __forceinline__ void Lower(int* least, int value) {
    value = LeastInWarp(value);
    if (threadIdx.x % kWarp == 0 && value < kBeyond) atomicMin(least, value);
  }

  alignas(16) unsigned touched[kStrips];  // a bit for each patch in which a strip has weights
  Corner origin;
  int next;
};

}  // namespace flowops
