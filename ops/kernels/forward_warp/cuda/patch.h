// A block owns a tile of sources, and keeps the patch of the image that they land on in shared
// memory. A source whose window is not in the patch goes to global memory by itself.
#pragma once

#include "cuda/cuda.h"
#include "kernels/forward_warp/forward_warp.h"

namespace flowops {
namespace {

constexpr int kTile = 32, kSteps = kTile * kTile / kBlockThreads, kSquare = 4 * 4;
constexpr int kPatchRows = 84;

// In distances scaled by this, a weight is 2^-(distance^2).
constexpr float kToBaseTwo = 0.849321800f, kExponentScale = -kToBaseTwo * kToBaseTwo;

struct Source {
  int pixel;  // in its image, or -1 past the edge
  DensityAxis x, y;
  bool lands;
};

struct Tile {
  __device__ Tile(int height, int width, const float* flows) : height(height), width(width) {
    unsigned rest = blockIdx.x;
    left = TakeCoordinate(rest, CeilDiv(width, kTile)) * kTile;
    top = TakeCoordinate(rest, CeilDiv(height, kTile)) * kTile;
    first_pixel = rest * height * width;
    flow = flows + 2 * first_pixel;
  }

  // Each half of a warp takes a square of pixels.
  __device__ Source SourceAt(int step) const {
    const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
    const int x = left + warp % 4 * 8 + lane / kSquare * 4 + lane % 4;
    const int y = top + step * 8 + warp / 4 * 4 + lane % kSquare / 4;
    const int pixel = x < width && y < height ? y * width + x : -1;
    const Pack<float, 2> offset = Load<2>(flow + 2 * max(pixel, 0));
    const DensityAxis columns(x, offset[0]), rows(y, offset[1]);
    return {pixel, columns, rows, pixel >= 0 && columns.Overlaps(width) && rows.Overlaps(height)};
  }

  __device__ bool InImage(int y, int x) const { return Inside(y, height) && Inside(x, width); }

  int height, width, left, top, first_pixel;
  const float* flow;
};

// The bounding box of a tile's windows, cut to what shared memory holds.
template <int kPitch>
struct Patch {
  __device__ explicit Patch(const Tile& tile) {
    constexpr int kNone = 1 << 29;
    __shared__ int lowest[4];  // of x, y, -x and -y
    if (threadIdx.x < 4) lowest[threadIdx.x] = kNone;
    int own[4] = {kNone, kNone, kNone, kNone};
    bool inside = false;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const Source source = tile.SourceAt(step);
      const int corner[4] = {source.x.first, source.y.first, -source.x.first, -source.y.first};
#pragma unroll
      for (int i = 0; i < 4; ++i) own[i] = min(own[i], source.lands ? corner[i] : kNone);
      inside |= source.lands &&
                tile.InImage(source.y.first + kDensityRadius, source.x.first + kDensityRadius);
    }
    has_target_inside = __syncthreads_or(inside);
#pragma unroll
    for (int i = 0; i < 4; ++i) atomicMin(lowest + i, own[i]);
    __syncthreads();
    left = lowest[0];
    top = lowest[1];
    width = min(kDensityWindow - lowest[2] - left, kPitch);
    height = min(kDensityWindow - lowest[3] - top, kPatchRows);
  }

  // Where a source's window starts in shared memory, or -1.
  __device__ int OffsetOf(const Source& source) const {
    const int x = source.x.first - left, y = source.y.first - top;
    const bool held = source.lands && x + kDensityWindow <= width && y + kDensityWindow <= height;
    return held ? y * kPitch + x : -1;
  }

  // Shares out `body(offset, y, x)` over the block.
  template <class Body>
  __device__ void ForEachPixel(Body body) const {
    for (int x = threadIdx.x % 16; x < width; x += 16) {
#pragma unroll 4
      for (int y = threadIdx.x / 16; y < height; y += kBlockThreads / 16) {
        body(y * kPitch + x, top + y, left + x);
      }
    }
  }

  int left, top, width, height;
  bool has_target_inside;  // the image
};

// Calls `body(pixel, row, column, weight)` for the part of a window that is in the image.
template <class Body>
__device__ void ForEachWindowPixel(const Tile& tile, const Source& source, Body body) {
#pragma unroll 1
  for (int j = 0; j < kDensityWindow; ++j) {
#pragma unroll
    for (int i = 0; i < kDensityWindow; ++i) {
      const int y = source.y.first + j, x = source.x.first + i;
      if (tile.InImage(y, x)) {
        body(tile.first_pixel + y * tile.width + x, j, i, source.y.Weight(j) * source.x.Weight(i));
      }
    }
  }
}

template <class Kernel, class... Arguments>
void LaunchTiles(const GpuCall& call, Kernel kernel, const Shape& flow, Arguments... arguments) {
  const int height = flow[1], width = flow[2];
  Launch(call, kernel, flow[0] * CeilDiv(height, kTile) * CeilDiv(width, kTile), kBlockThreads, 0,
         height, width, call.inputs[0].as(), arguments...);
}

}  // namespace
}  // namespace flowops
