// The products of a tile's queries with their windows. What the windows cover is cut into patches,
// which the warps take in turn. A patch goes straight from memory to a warp's tensor cores, so a
// block reads each key once. The queries wait in shared memory.
//
//   +--+--+--+--+
//   | .|..|..|  |      a row of patches
//   +-:+--+-:+--+--+
//     |:.|..:|  |  |   the next, and a window across both
//     +--+---+--+--+
#pragma once

#include "kernels/lookup/cuda/tile.h"

namespace flowops {
namespace {

constexpr int kPatchColumns = 4;  // an octet is a row from each half of a patch

// All of a block's warps share its patches.
struct SharedPatches {
  static constexpr int kWarps = 8, kBlocks = 2, kSharers = kWarps, kStrips = 4, kOctets = 4,
                       kAhead = 2;
};

// Each warp has a strip to itself, which takes fewer instructions but reads more.
struct OwnPatches {
  static constexpr int kWarps = 4, kBlocks = 5, kSharers = 1, kStrips = 1, kOctets = 6, kAhead = 1;
};

// A query's products, column by column, with a pitch of LaneRuns::length. Padded against conflicts.
constexpr int kCells = (Piece::kSide + 1) * (Piece::kSide + 1) + 4;
using Cells = float[kCells];

// A step is as many channels as two Mmas take.
template <class T>
constexpr int kStepChannels = 4 * kWidest<T>;

using Words = Pack<uint32_t, 4>;
using QueryStep = Words[kStrips][2][kWarp];  // Mma's `a`

// Any order of the channels will do, so lane t takes the same four of each chunk.
template <class T>
__device__ __forceinline__ Words LoadStep(const PyramidGeometry& g, const T* map, unsigned at,
                                          int step) {
  at += step * kStepChannels<T> * g.pixels;
  if constexpr (std::is_same_v<T, float>) return *reinterpret_cast<const Words*>(map + at);
  using Half = Pack<uint32_t, 2>;
  const Half near = *reinterpret_cast<const Half*>(map + at);
  const Half far = *reinterpret_cast<const Half*>(map + (at + kChunkChannels * g.pixels));
  return {near[0], near[1], far[0], far[1]};
}

struct Steps {
  int begin, end;
};

// `at` is where the lane's channels of rows g and g + 8 start, in strip warp % kStrips.
template <class T, bool kExact, int kWarps>
__device__ __forceinline__ void StageQueries(const PyramidGeometry& g, const T* first,
                                             const unsigned (&at)[2], int warp, Steps steps,
                                             QueryStep* staged) {
  constexpr int kSharers = kWarps / kStrips, kAtOnce = 2 * kSharers;
#pragma unroll 1
  for (int step = steps.begin + warp / kStrips; step < steps.end; step += kAtOnce * kSharers) {
    Words rows[kAtOnce][2] = {};
#pragma unroll
    for (int i = 0; i < 2 * kAtOnce; ++i) {
      const int own = step + i / 2 * kSharers;
      if (own < steps.end) rows[i / 2][i % 2] = LoadStep(g, first, at[i % 2], own);
    }
#pragma unroll
    for (int i = 0; i < 2 * kAtOnce; ++i) {
      const int own = step + i / 2 * kSharers, k = i % 2;
      if (own >= steps.end) break;
      Words& a = staged[own - steps.begin][warp % kStrips][k][MmaLane().index];
      const auto word = [&](int j) { return Rounded<kExact>(rows[i / 2][j % 2][2 * k + j / 2]); };
      a = {word(0), word(1), word(2), word(3)};
    }
  }
}

// Calls `body(patch, a bit for each strip whose windows reach it)` for this warp's patches.
// `boxes` are those of Piece::Box.
template <class Team, class Body>
__device__ __forceinline__ void ForEachPatch(const PixelBox* boxes, int warp, Body body) {
  constexpr int kPatchRows = 2 * Team::kOctets, kHeld = CeilDiv(Team::kStrips, 2);
  boxes += threadIdx.x % (Team::kStrips * kWarpRows / kHeld);
  const auto least = [&](auto of) {
    return LeastInWarp(min(of(PixelBox(boxes[0])), of(PixelBox(boxes[(kHeld - 1) * kWarp]))));
  };
  unsigned turn = warp % Team::kSharers;
#pragma unroll 1
  for (int top = 0;; top += kPatchRows) {
    top = least([&](PixelBox box) { return box.bottom > top ? max(box.top, top) : kBeyond; });
    if (top == kBeyond) return;
    const auto in_row = [&](PixelBox box) {
      return box.top < top + kPatchRows && box.bottom > top;
    };
    const int left = least([&](PixelBox box) { return in_row(box) ? max(box.left, 0) : kBeyond; });
    const int right = -least([&](PixelBox box) { return in_row(box) ? -box.right : 0; });
    const int bottom = -least([&](PixelBox box) { return in_row(box) ? -box.bottom : 0; });
#pragma unroll 1
    for (int x = left + turn * kPatchColumns; x < right; x += Team::kSharers * kPatchColumns) {
      unsigned strips = 0;
#pragma unroll
      for (int half = 0; half < kHeld; ++half) {
        const PixelBox box = boxes[half * kWarp];
        const unsigned lanes =
            __ballot_sync(kWholeWarp, in_row(box) && box.left < x + kPatchColumns && box.right > x);
        strips |= ((lanes & 0xffff ? 1 : 0) | (lanes >> 16 ? 2 : 0)) << 2 * half;
      }
      if (strips) body(PixelBox{top, x, bottom, right}, strips);
    }
    turn = (turn - (right - left + kPatchColumns - 1u) / kPatchColumns) % Team::kSharers;
  }
}

// A warp's products of its team's queries with one patch, whose bottom and right may lie further
// out.
template <class T, bool kExact, class Team>
struct PatchProducts {
  static constexpr int kStrips = Team::kStrips, kOctets = Team::kOctets;

  __device__ __forceinline__ bool Reaches(int strip) const {
    return kStrips == 1 || strips >> strip & 1;
  }

  // The patch's last row and column stand in for any after them.
  __device__ __forceinline__ void Add(const PyramidGeometry& g, const T* second, int n,
                                      const Level& level, Steps steps, const QueryStep* staged) {
    constexpr int kAhead = SplitWords<T, 2, kExact>::kIsSplit ? 1 : Team::kAhead;
    const MmaLane lane;
    const int x = min(patch.left + lane.g % kPatchColumns, patch.right - 1);
    unsigned at[kOctets];
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      const int y = min(patch.top + i + lane.g / kPatchColumns * kOctets, patch.bottom - 1);
      at[i] = g.Offset(n, level.Pixel(y, x), 4 * lane.t);
    }
    Words keys[kAhead][kOctets] = {};
    const auto load = [&](int slot, int step) {
      if (step >= steps.end) return;
#pragma unroll
      for (int i = 0; i < kOctets; ++i) keys[slot][i] = LoadStep(g, second, at[i], step);
    };
#pragma unroll
    for (int slot = 0; slot < kAhead; ++slot) load(slot, steps.begin + slot);
#pragma unroll 1
    for (int step = steps.begin; step < steps.end; step += kAhead) {
#pragma unroll
      for (int slot = 0; slot < kAhead; ++slot, ++staged) {
        if (step + slot >= steps.end) break;
        AddStep(*staged, keys[slot]);
        load(slot, step + slot + kAhead);
      }
    }
  }

  __device__ __forceinline__ void AddStep(const QueryStep& queries, const Words (&keys)[kOctets]) {
    constexpr int kDepth = SplitWords<T, 2, kExact>::kIsSplit ? 1 : 2;  // as registers allow
#pragma unroll
    for (int first = 0; first < 2; first += kDepth) {
      SplitWords<T, 2, kExact> b[kOctets][kDepth];
#pragma unroll
      for (int i = 0; i < 2 * kDepth * kOctets; ++i) {
        const int octet = i % kOctets, word = i / kOctets;
        b[octet][word / 2].Set(word % 2, Rounded<kExact>(keys[octet][2 * first + word]));
      }
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        if (!Reaches(strip)) continue;
        SplitWords<T, 4, kExact> a[1][kDepth];
#pragma unroll
        for (int k = 0; k < kDepth; ++k) {
          const Words words = queries[first_strip + strip][first + k][MmaLane().index];
#pragma unroll
          for (int i = 0; i < 4; ++i) a[0][k].Set(i, words[i], true);
        }
        AddProducts(sums + strip, a, b);
      }
    }
  }

  // Calls `body(sum, its cell)` for the lane's sums that lie in their query's window.
  template <class Body>
  __device__ __forceinline__ void ForEachCell(const PixelBox (&boxes)[kQueries], int pitch,
                                              Cells* cells, Body body) {
    const MmaLane lane;
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      if (!Reaches(strip)) continue;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int query = (first_strip + strip) * kWarpRows + half * 8 + lane.g;
        const PixelBox box = boxes[query];
        const int y = patch.top + lane.t / 2 * kOctets - box.top;
        // Bit i says whether row y + i is in the window.
        const unsigned rows =
            ((0x10000u << (box.bottom - box.top)) - 0x10000u) >> min(1u * (y + 16), 31u);
#pragma unroll
        for (int side = 0; side < 2; ++side) {
          const int x = patch.left + lane.t % 2 * 2 + side - box.left;
          const unsigned inside = Inside(x, box.Width()) ? rows : 0;
          float* cell = cells[query] + (x * pitch + y);
#pragma unroll
          for (int i = 0; i < kOctets; ++i) {
            if (inside >> i & 1) body(sums[strip][i][2 * half + side], cell[i]);
          }
        }
      }
    }
  }

  const PixelBox patch;
  const int first_strip;
  const unsigned strips;
  float sums[kStrips][kOctets][4] = {};
};

}  // namespace
}  // namespace flowops
