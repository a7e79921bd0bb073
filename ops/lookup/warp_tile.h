// What the lookup's CUDA kernels share: a warp's tile, and the boxes around its windows.
#pragma once

#include "common/portable_mma.h"
#include "lookup/lookup.h"

namespace flowops {

// The corner of a window that meets nothing.
constexpr int kNowhere = -(1 << 28);

struct alignas(8) Corner {
  int top, left;
};

// A lane's place in Mma's operands.
struct MmaLane {
  const int index = threadIdx.x % kWarp, g = index / 4, t = index % 4;
};

// Tile `index` of a level. Its pixels are numbered row by row.
struct WarpTile {
  __device__ __forceinline__ WarpTile(const Level& level, unsigned index) : level(level) {
    left = kLookupTile * TakeCoordinate(index, CeilDiv(level.width, kLookupTile));
    top = kLookupTile * index;
  }

  // Its place in a plane of the pyramid, or -1 past the level's edge.
  __device__ __forceinline__ int Pixel(int index) const {
    const int y = top + index / kLookupTile, x = left + index % kLookupTile;
    return y < level.height && x < level.width ? level.Pixel(y, x) : -1;
  }

  __device__ __forceinline__ int NearestPixel(int index) const {
    return level.Pixel(min(top + index / kLookupTile, level.height - 1),
                       min(left + index % kLookupTile, level.width - 1));
  }

  Level level;
  int top, left;
};

__device__ __forceinline__ LookupWindow WindowOf(const LookupGeometry& g, const float* coords,
                                                 const Level& level, int n, int pixel) {
  if (pixel < 0) return {kNowhere, kNowhere, 0, 0};
  const Pack<float, 2> xy = Load<2>(coords + 2 * (n * g.first.pixels + pixel));
  return g.WindowAt(level, xy[0], xy[1]);
}

// Adds nothing to the box around it and another.
__device__ __forceinline__ PixelBox NoBox() { return {-kNowhere, -kNowhere, kNowhere, kNowhere}; }

template <int kLanes>
__device__ __forceinline__ PixelBox BoxAroundLanes(PixelBox box) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    const auto other = [&](int side) { return __shfl_xor_sync(kWholeWarp, side, distance); };
    box = box.Around({other(box.top), other(box.left), other(box.bottom), other(box.right)});
  }
  return box;
}

// A group of a tile's windows, and the pixels of the box around them, numbered row by row.
struct WindowGroup {
  __device__ __forceinline__ Corner PixelAt(int index) const {
    index = min(index, area - 1);
    const int row = uint64_t{2u * index} * inverse_width >> 32;
    return {box.top + row, box.left + index - row * box.Width()};
  }

  PixelBox box;
  int area;
  unsigned inverse_width;
  Corner corners[2];  // of pixels g and g + 8; nowhere if they are in another group
};

// Calls `body(group)` until every window is served. Lanes i and i + 16 bring pixel i's.
template <class Body>
__device__ __forceinline__ void ForEachGroup(const LookupGeometry& g, const Level& level,
                                             Corner own, Body body) {
  const MmaLane lane;
  const PixelBox inside = g.Clip(level, own.top, own.left);
  bool pending = !inside.IsEmpty();
  while (const unsigned lanes = __ballot_sync(kWholeWarp, pending)) {
    const int leader = __ffs(lanes) - 1;
    const bool member = pending & InOneGroup(own.top - __shfl_sync(kWholeWarp, own.top, leader),
                                             own.left - __shfl_sync(kWholeWarp, own.left, leader));
    WindowGroup group;
    group.box = BoxAroundLanes<kLookupTilePixels>(member ? inside : NoBox());
    group.area = group.box.Area();
    group.inverse_width = 0x80000000u / group.box.Width() + 1;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      group.corners[half] = {
          __shfl_sync(kWholeWarp, member ? own.top : kNowhere, lane.g + 8 * half),
          __shfl_sync(kWholeWarp, own.left, lane.g + 8 * half)};
    }
    body(group);
    pending &= !member;
  }
}

// The shuffle tells the compiler that the whole warp branches alike on it.
__device__ __forceinline__ int WarpInBlock() {
  return __shfl_sync(kWholeWarp, threadIdx.x / kWarp, 0);
}

// Keeps the loads before it in flight together. The compiler would sink each to its first use.
__device__ __forceinline__ void IssueLoads() { __syncwarp(); }

// Mma's `a` for two products, prepared once for many a `b`. Floats are split as in AccurateMma.
template <class T>
struct DeepOperand {
  __device__ __forceinline__ DeepOperand(uint4 upper, uint4 lower)
      : high{{upper.x, lower.x, upper.y, lower.y}, {upper.z, lower.z, upper.w, lower.w}} {
    if constexpr (kSplitsFloats<T>) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        uint32_t& word = high[i / 4][i % 4];
        const float value = __uint_as_float(word);
        word += 0x1000;  // so that Mma's truncation rounds to nearest
        low[i / 4][i % 4] = __float_as_uint(value - __uint_as_float(word & 0xffffe000));
      }
    }
  }

  __device__ __forceinline__ void AddProduct(float (&c)[4], uint4 b) const {
    if constexpr (kSplitsFloats<T>) {
      float product[4] = {};
      Mma<T>(product, low[0], {b.x, b.y});
      Mma<T>(product, low[1], {b.z, b.w});
      Mma<T>(product, high[0], {Remainder(b.x), Remainder(b.y)});
      Mma<T>(product, high[1], {Remainder(b.z), Remainder(b.w)});
      Mma<T>(product, high[0], {b.x, b.y});
      Mma<T>(product, high[1], {b.z, b.w});
#pragma unroll
      for (int i = 0; i < 4; ++i) c[i] += product[i];
    } else {
      PortableMma<T>(c, high[0], {b.x, b.y});
      PortableMma<T>(c, high[1], {b.z, b.w});
    }
  }

  uint32_t high[2][4], low[2][4];
};

template <class T>
__device__ __forceinline__ uint4 LoadWords(const T* from) {
  return *reinterpret_cast<const uint4*>(from);
}

// Shares the forward kernel, since it needs the same products.
void LaunchCoordsGradient(const LookupGeometry& g, const GpuCall& call);

}  // namespace flowops
