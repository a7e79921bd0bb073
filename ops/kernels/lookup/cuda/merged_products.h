// The maps' gradients for many reads. A query's windows mostly overlap, so their weights are summed
// first, and multiplied once. A block owns a tile of the first map, and visits each region of each
// level that its windows reach. Half of its warps take either product, for 32 channels each:
//
//   first's gradient  += weights   x a patch of keys      kept in registers, and written at the end
//   second's gradient += weights^T x a strip of queries   added to memory after each patch
#pragma once

#include "kernels/lookup/cuda/merged_weights.h"

namespace flowops {
namespace {

constexpr int kWarpChannels = 32, kMostWarps = 16, kFewestWarps = 8;
static_assert(kChannelMultiple % kWarpChannels == 0);
static_assert(kMostWarps << 2 == kQueries && kFewestWarps << 3 == kQueries);

// A sum of 16 terms takes this many Mmas. Lane t brings terms 4t to 4t + 3.
template <class T>
constexpr int kDepth = sizeof(T) / 2;

// The lane's channels of four terms. Column g of product c is channel c of the lanes 4g + t.
template <class T>
struct Terms {
  __device__ __forceinline__ void Read(int term, const T* from) {
    words[term] = *reinterpret_cast<const Pack<uint32_t, sizeof(T)>*>(from);
  }

  // Word i of Mma's `b`, counted through the depth.
  template <bool kExact>
  __device__ __forceinline__ uint32_t Word(int c, int i) const {
    if constexpr (std::is_same_v<T, float>) return Rounded<kExact>(words[i][c]);
    return Halves(words[2 * i][c / 2], words[2 * i + 1][c / 2], c % 2);
  }

  Pack<uint32_t, sizeof(T)> words[4];
};

// `weight(row, term)` is for rows g and g + 8.
template <class T, bool kExact, class Weight>
__device__ __forceinline__ void AddWeighted(float (*sums)[4][4], int depth, Weight weight,
                                            const SplitWords<T, 2, kExact> (&b)[4][1]) {
  SplitWords<T, 4, kExact> a[1][1];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (std::is_same_v<T, float>) {
      a[0][0].Set(i, Rounded<kExact>(__float_as_uint(weight(i % 2, 2 * depth + i / 2))), true);
    } else {
      a[0][0].Set(i, PackHalves<T>(weight(i % 2, i / 2 * 2), weight(i % 2, i / 2 * 2 + 1)));
    }
  }
  AddProducts(sums, a, b);
}

// One warp's part in the products. For the first map's gradient it holds the sums of its strips,
// and for the second's the words of all the queries.
template <class T, bool kExact>
struct WarpProducts {
  using Merged = MergedWeights<T>;
  using Touched = Pack<unsigned, kStrips>;

  static __device__ __forceinline__ Corner PatchAt(unsigned patch) {
    return {int(patch / kPatchesAcross * kPatchSide), int(patch % kPatchesAcross * kPatchSide)};
  }

  // The terms are a patch's pixels: lane t has a column. Rows g and g + 8 are queries 2g and 2g
  // + 1.
  __device__ __forceinline__ void AddKeys(const PyramidGeometry& g, const T* second,
                                          const Level& level, const PixelBox& region,
                                          Touched touched, const float* weights) {
    constexpr int kAhead = !std::is_same_v<T, float> ? 3 : kExact ? 1 : 2;
    const MmaLane lane;
    unsigned pending = 0;
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      if (!Owns(strip)) touched[strip] = 0;
      pending |= touched[strip];
    }
    const unsigned start = g.Offset(n, level.start, channel + 4 * lane.g);
    Terms<T> keys[kAhead] = {};
    unsigned unread = pending;
    const auto read = [&](Terms<T>& terms) {
      if (!unread) return;
      const Corner at = PatchAt(__ffs(unread) - 1);
      unread &= unread - 1;
      // The region's last row and column stand in for any after them.
      const int x = min(region.left + at.left + lane.t, region.right - 1);
#pragma unroll
      for (int row = 0; row < kPatchSide; ++row) {
        const int y = min(region.top + at.top + row, region.bottom - 1);
        terms.Read(row, second + (start + (y * level.width + x) * kChunkChannels));
      }
    };
#pragma unroll
    for (int slot = 0; slot < kAhead; ++slot) read(keys[slot]);
    weights += lane.t * Merged::kCellPitch + 2 * lane.g;
#pragma unroll 1
    while (pending) {
#pragma unroll
      for (int slot = 0; slot < kAhead; ++slot, pending &= pending - 1) {
        if (!pending) break;
        AddPatchOfKeys(__ffs(pending) - 1, keys[slot], touched, weights);
        read(keys[slot]);
      }
    }
  }

  __device__ __forceinline__ void AddPatchOfKeys(int patch, const Terms<T>& keys,
                                                 const Touched& touched, const float* weights) {
    const Corner at = PatchAt(patch);
    weights += at.top * Merged::kRowPitch + at.left * Merged::kCellPitch;
#pragma unroll
    for (int depth = 0; depth < kDepth<T>; ++depth) {
      SplitWords<T, 2, kExact> b[4][1];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        b[i / 2][0].Set(i % 2, keys.template Word<kExact>(i / 2, 2 * depth + i % 2));
      }
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        if (!(touched[strip] >> patch & 1)) continue;
        const auto weight = [&](int row, int term) {
          return Load<2>(weights + term * Merged::kRowPitch + strip * kWarpRows)[row];
        };
        AddWeighted(held + strip, depth, weight, b);
      }
    }
  }

  __device__ __forceinline__ void WriteFirst(const LookupGeometry& g, const QueryTile& tile,
                                             T* out) const {
    const MmaLane lane;
#pragma unroll
    for (int i = 0; i < 2 * kStrips; ++i) {
      const int strip = i / 2;
      if (!Owns(strip)) continue;
      const int pixel = tile.Pixel(g.first, strip * kWarpRows + 2 * lane.g + i % 2);
      if (pixel < 0) continue;
      Pack<float, 8> run;
#pragma unroll
      for (int c = 0; c < 8; ++c) run[c] = g.scale * held[strip][c % 4][i % 2 * 2 + c / 4];
      Store(out + g.first.Offset(n, pixel, channel + 8 * lane.t), run);
    }
  }

  // The terms are a strip's queries. The lanes' channels are so ordered that those of a row of sums
  // end up with a whole chunk.
  __device__ __forceinline__ void HoldQueries(const PyramidGeometry& g, const QueryTile& tile,
                                              const T* first) {
    const MmaLane lane;
    const unsigned start = g.Offset(n, 0, channel + lane.g % 2 * kChunkChannels + lane.g / 2 * 4);
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      // The map's last row and column stand in for any after them.
      const int y = min(tile.top + strip / 2 * kStripSide + lane.t, g.height - 1);
      Terms<T> queries;
#pragma unroll
      for (int term = 0; term < 4; ++term) {
        const int x = min(tile.left + strip % 2 * kStripSide + term, g.width - 1);
        queries.Read(term, first + (start + (y * g.width + x) * kChunkChannels));
      }
#pragma unroll
      for (int i = 0; i < 8 * kDepth<T>; ++i) {
        held[strip][i % 4][i / 4] = __uint_as_float(queries.template Word<kExact>(i % 4, i / 4));
      }
    }
  }

  // The rows are a patch's pixels, in an order that avoids bank conflicts.
  __device__ __forceinline__ void AddToKeys(const LookupGeometry& g, const Level& level,
                                            const PixelBox& region, const Touched& touched,
                                            const float* weights, float* out) const {
    const MmaLane lane;
    const unsigned start =
        Pinned(g.second.Offset(n, level.Pixel(region.top, region.left), channel + 4 * lane.t));
    const unsigned plane = g.second.pixels * kChunkChannels;
    unsigned pending = touched[0] | touched[1] | touched[2] | touched[3];
#pragma unroll 1
    for (int turn = 0; pending; ++turn, pending &= pending - 1) {
      if (!Owns(turn)) continue;
      const int patch = __ffs(pending) - 1;
      const int y = PatchAt(patch).top + lane.g / 4;
      const int x = PatchAt(patch).left + lane.g % 2 * 2 + lane.g / 2 % 2;
      const float* own = weights + y * Merged::kRowPitch + x * Merged::kCellPitch + 4 * lane.t;
      float sums[1][4][4] = {};
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        if (!(touched[strip] >> patch & 1)) continue;
        const Pack<float, 4> rows[2] = {Load<4>(own + strip * kWarpRows),
                                        Load<4>(own + strip * kWarpRows + 2 * Merged::kRowPitch)};
#pragma unroll
        for (int depth = 0; depth < kDepth<T>; ++depth) {
          SplitWords<T, 2, kExact> b[4][1];
#pragma unroll
          for (int i = 0; i < 8; ++i) {
            b[i / 2][0].Set(i % 2, __float_as_uint(held[strip][i / 2][2 * depth + i % 2]));
          }
          AddWeighted(sums, depth, [&](int row, int term) { return rows[row][term]; }, b);
        }
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int row = y + i / 2 * 2;
        const Pack<float, 4> quad{sums[0][0][i], sums[0][1][i], sums[0][2][i], sums[0][3][i]};
        // Most patches reach past the windows, and atomics are dear.
        const bool adds = (quad[0] != 0) | (quad[1] != 0) | (quad[2] != 0) | (quad[3] != 0);
        if (!adds || row >= region.bottom - region.top || x >= region.Width()) continue;
        AtomicAddScaled(out + (start + (row * level.width + x) * kChunkChannels + i % 2 * plane),
                        quad, g.scale);
      }
    }
  }

  // Where channels are few, several warps share out the strips or the patches.
  __device__ __forceinline__ bool Owns(int turn) const { return (turn & (sharers - 1)) == share; }

  const int n, channel, share, sharers;
  float held[kStrips][4][4] = {};
};

struct Division {
  TileGrid tiles;
  LaneRuns runs;
  Divisor slices;
  int group_bits, query_bits, row_bits;  // a slice has 2^group_bits warps' worth of channels
};

template <class T, bool kExact>
__global__ void __launch_bounds__(kMostWarps* kWarp, 1)
    MergedKernel(LookupGeometry g, Reads<T> reads, Division division, const T* __restrict__ first,
                 const T* __restrict__ second, T* first_gradient, float* second_sums) {
  auto& merged = *DynamicShared<MergedWeights<T>>();
  unsigned n = blockIdx.x;
  const int slice = division.slices.Take(n);
  const QueryTile tile(division.tiles, division.tiles.count.Take(n));
  const int half = blockDim.x / kWarp / 2, bits = division.group_bits;
  const bool of_second = WarpInBlock() >= half;
  const int warp = WarpInBlock() & (half - 1), group = (slice << bits) + (warp & ((1 << bits) - 1));
  WarpProducts<T, kExact> products{int(n), group * kWarpChannels, warp >> bits, half >> bits};
  const bool works = products.channel < g.first.padded_channels &&
                     (of_second ? second_sums != nullptr : first_gradient != nullptr);
  if (works && of_second) products.HoldQueries(g.first, tile, first);
  const int region_rows = 1 << division.row_bits;
  merged.Start(reads.count, region_rows);

  ForEachPiece(g, 0, g.second.levels, [&](const Level& level, const Piece& piece) {
    const int pixel = tile.Pixel(g.first, threadIdx.x % kQueries);
    const Corner origin = merged.Locate(g, reads, level, piece, n, pixel);
#pragma unroll 1
    for (Corner at = origin;; at.left += kRegionColumns) {
      at = merged.Next(reads.count, level, piece, origin, division.row_bits, at);
      if (at.top == kBeyond) break;
      const PixelBox region{at.top, at.left, min(at.top + region_rows, level.height),
                            min(at.left + kRegionColumns, level.width)};
      merged.Sum(g, reads, division.runs, division.query_bits, piece, n, tile, region);
      const auto touched = *reinterpret_cast<const Pack<unsigned, kStrips>*>(merged.touched);
      const float* weights = merged.Weights(reads.count);
      if (works && of_second) products.AddToKeys(g, level, region, touched, weights, second_sums);
      if (works && !of_second) products.AddKeys(g.second, second, level, region, touched, weights);
      __syncthreads();
      const int last_patch = 31 - __clz(touched[0] | touched[1] | touched[2] | touched[3] | 1);
      merged.Clear(reads.count, (last_patch / kPatchesAcross + 1) * kPatchSide);
    }
  });
  if (works && !of_second) products.WriteFirst(g, tile, first_gradient);
}

template <class T, bool kExact>
void MergeWindows(const MergedLookupGrad& op, const GpuCall& call) {
  const LookupGeometry& g = op.geometry;
  Reads<T> reads{op.reads};
  for (int read = 0; read < op.reads; ++read) {
    reads.coords[read] = call.inputs[op.kFirstCoords + read].as();
    reads.gradients[read] = call.inputs[op.kFirstCoords + op.reads + read].template as<T>();
  }
  const int groups = g.first.padded_channels / kWarpChannels;
  Division division{TileGrid(g.first), LaneRuns(g), Divisor(CeilDiv(groups, kMostWarps / 2))};
  while (1 << division.group_bits < std::min(groups, kMostWarps / 2)) ++division.group_bits;
  const int room = DeviceLimit(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  division.row_bits = MergedWeights<T>::Bytes(op.reads, 16) <= room ? 4 : 3;
  const int64_t blocks =
      int64_t{g.first.batch} * division.tiles.count.value * division.slices.value;
  const bool wide = blocks <= kProcessors || 2 << division.group_bits > kFewestWarps;
  division.query_bits = wide ? 2 : 3;
  float* second_sums = BeginSums(call, call.outputs[1], call.scratch);
  Launch(call, MergedKernel<T, kExact>, blocks, (wide ? kMostWarps : kFewestWarps) * kWarp,
         MergedWeights<T>::Bytes(op.reads, 1 << division.row_bits), g, reads, division,
         call.inputs[0].as<T>(), call.inputs[1].as<T>(), call.outputs[0].as<T>(), second_sums);
  FinishSums(call, call.outputs[1], second_sums);
}

}  // namespace
}  // namespace flowops
