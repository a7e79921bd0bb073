// The weights between a square of the first map and a square of a level: the gradients of the
// windows' cells, summed over all the reads.
#pragma once

#include "cuda/tensor_cores.h"
#include "kernels/lookup/cuda/groups.h"
#include "kernels/lookup/merged.h"

namespace flowops {

constexpr int kSide = 8, kSquare = kSide * kSide;
constexpr int kMaxReads = MergedLookupGrad::kMaxReads;

template <class T>
struct Reads {
  int count;
  const float* coords[kMaxReads];
  const T* gradients[kMaxReads];
};

// In shared memory. The whole block must call every method.
template <class T>
struct MergedWeights {
  static constexpr int kPitch = kSquare + 4, kNone = 1 << 30;

  // Finds the windows of the square at `corner`, and the origin from which the level is cut up.
  __device__ __forceinline__ void Locate(const LookupGeometry& g, const Reads<T>& reads,
                                         const Level& level, int n, Corner corner) {
    if (threadIdx.x == 0) origin = {kNone, kNone};
    if (threadIdx.x < reads.count) gradients[threadIdx.x] = reads.gradients[threadIdx.x];
    Corner least{kNone, kNone};
#pragma unroll 4
    for (int i = threadIdx.x; i < reads.count * kSquare; i += blockDim.x) {
      const int y = corner.top + i / kSide % kSide, x = corner.left + i % kSide;
      const int pixel = y < g.first.height && x < g.first.width ? y * g.first.width + x : -1;
      const Pack<float, 2> xy = CoordsOf(g, reads.coords[i / kSquare], n, pixel);
      const LookupWindow window = g.WindowAt(level, xy[0], xy[1]);
      const PixelBox box = g.Clip(level, window.top, window.left);
      windows[i / kSquare][i % kSquare] = {box.IsEmpty() ? kNowhere : window.top, window.left,
                                           window.fraction_y, window.fraction_x};
      if (!box.IsEmpty()) least = {min(least.top, box.top), min(least.left, box.left)};
    }
    __syncthreads();
    Lower(&origin.top, least.top), Lower(&origin.left, least.left);
    __syncthreads();
  }

  // The first square after `square` that a window reaches, or kNone. They count row by row from the
  // origin, `across` to a row. No thread may still be reading `weights` when any returns.
  __device__ __forceinline__ int Next(const LookupGeometry& g, int reads, const Level& level,
                                      int square, int across) {
    if (threadIdx.x == 0) next = kNone;
    const int row = (square + 1) / across, column = (square + 1) % across;
    int least = kNone;
    for (int i = threadIdx.x; i < reads * kSquare; i += blockDim.x) {
      const LookupWindow window = windows[i / kSquare][i % kSquare];
      if (window.top == kNowhere) continue;
      const PixelBox box = g.Clip(level, window.top, window.left);
      const int top = (box.top - origin.top) / kSide, left = (box.left - origin.left) / kSide;
      const bool row_is_done = origin.left + column * kSide >= box.right;
      const int y = max(top, row + row_is_done), x = y == row ? max(left, column) : left;
      if (origin.top + y * kSide < box.bottom) least = min(least, y * across + x);
    }
    __syncthreads();
    Lower(&next, least);
    __syncthreads();
    return next;
  }

  // A warp takes one pixel of the first map at a time, and a lane two cells side by side.
  __device__ __forceinline__ void Sum(const LookupGeometry& g, int reads, const Level& level,
                                      int first_cost, Corner source, Corner target) {
    constexpr int kAtOnce = 3;  // reads whose loads are in flight together
    const int lane = threadIdx.x % kWarp, y = lane % kSide, x = lane / kSide * 2;
#pragma unroll 1
    for (int i = WarpInBlock(); i < kSquare; i += blockDim.x / kWarp) {
      const int pixel = (source.top + i / kSide) * g.first.width + source.left + i % kSide;
      const unsigned first = first_cost + 1u * pixel * g.PixelCosts();
      const LookupWindow& own = windows[min(lane, reads - 1)][i];
      unsigned pending = __ballot_sync(
          kWholeWarp, (lane < reads) & Inside(target.top + kSide - 1 - own.top, g.rows + kSide) &
                          Inside(target.left + kSide - 1 - own.left, g.columns + kSide));
      Pack<float, 2> cells{};
      while (pending) {
        T level_with[kAtOnce][3], above[kAtOnce][3];
        float fx[kAtOnce], fy[kAtOnce];
#pragma unroll
        for (int k = 0; k < kAtOnce; ++k, pending &= pending - 1) {
          const int read = max(__ffs(pending) - 1, 0);
          const LookupWindow window = windows[read][i];
          fx[k] = window.fraction_x, fy[k] = window.fraction_y;
          const int row = pending ? target.top + y - window.top : -1;
          const int column = target.left + x - 1 - window.left;
          const T* from = gradients[read] + static_cast<int>(first + 1u * column * g.rows + row);
#pragma unroll
          for (int c = 0; c < 3; ++c, from += g.rows) {
            const bool exists = Inside(column + c, g.columns);
            level_with[k][c] = exists & Inside(row, g.rows) ? from[0] : T{};
            above[k][c] = exists & Inside(row - 1, g.rows) ? from[-1] : T{};
          }
        }
#pragma unroll
        for (int k = 0; k < kAtOnce; ++k) {
          const auto column = [&](int c) {
            return (1 - fy[k]) * float(level_with[k][c]) + fy[k] * float(above[k][c]);
          };
#pragma unroll
          for (int c = 0; c < 2; ++c) cells[c] += fx[k] * column(c) + (1 - fx[k]) * column(c + 1);
        }
      }
#pragma unroll
      for (int c = 0; c < 2; ++c) {
        const bool exists = (target.top + y < level.height) & (target.left + x + c < level.width);
        cells[c] = exists ? g.scale * cells[c] : 0;
      }
      Store(weights + i * kPitch + y * kSide + x, cells);
    }
    __syncthreads();
  }

  static __device__ __forceinline__ void Lower(int* least, int value) {
#pragma unroll
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      value = min(value, __shfl_xor_sync(kWholeWarp, value, distance));
    }
    if (threadIdx.x % kWarp == 0) atomicMin(least, value);
  }

  // The top of a window that meets nothing is kNowhere. Both arrays are padded against conflicts.
  alignas(16) LookupWindow windows[kMaxReads][kSquare + 1];
  alignas(16) float weights[kSquare * kPitch];  // [pixel of the first map][pixel of the level]
  const T* gradients[kMaxReads];
  Corner origin;
  int next;
};

}  // namespace flowops
