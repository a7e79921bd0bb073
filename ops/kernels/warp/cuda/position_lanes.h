// How the GPU kernels read an image: a run of 2^lane_bits lanes owns one position and strides
// over its channels. A block owns a tile of positions.
//
//            32 / lanes positions
//          +---------------------+
//   warp 0 | p0 | p1 | p2 | ...  |
//   warp 1 |                     |
//          +---------------------+
#pragma once

#include "cuda/cuda.h"
#include "kernels/warp/warp.h"

namespace flowops {

// A lane takes kPacks packs of N channels at once, so that their loads are in flight together.
// With kWhole those are all the channels, which makes the strides constants and frees registers.
template <int kWidth, int kPacksAtOnce, bool kWholePixel = false>
struct Share {
  static constexpr int N = kWidth, kPacks = kPacksAtOnce;
  static constexpr bool kWhole = kWholePixel;
  static constexpr int kWarps = kWhole ? 8 : 4;  // in a block

  // The fewest lanes, up to a warp, that cover the channels in one pass.
  explicit Share(int channels) : channels_(channels) {
    while (lane_bits_ < 5 && (N * kPacks << lane_bits_) < channels) ++lane_bits_;
  }

  FLOWOPS_INLINE int Channels() const { return kWhole ? N * kPacks : channels_; }
  FLOWOPS_INLINE int LaneBits() const { return kWhole ? 0 : lane_bits_; }
  __device__ int Lane() const { return threadIdx.x & ((1 << LaneBits()) - 1); }
  __device__ int Step() const { return N << LaneBits(); }  // between two packs of a lane

 private:
  int channels_, lane_bits_ = 0;
};

template <int kWidth, int kPacks>
using WholePixel = Share<kWidth, kPacks, /*kWholePixel=*/true>;

template <class T, class Body>
void WithShare(int channels, Body body) {
  if (channels == 2) return body(WholePixel</*kWidth=*/2, /*kPacks=*/1>(channels));  // flow
  if (channels == 3) return body(WholePixel</*kWidth=*/1, /*kPacks=*/3>(channels));  // colour
  if (channels % kWidest<T>) return body(Share</*kWidth=*/1, /*kPacksAtOnce=*/2>(channels));
  constexpr int kChannelsAtOnce = 8;
  body(Share<kWidest<T>, kChannelsAtOnce / kWidest<T>>(channels));
}

struct Position {
  int index;             // in the whole batch, or -1 for a thread past the edge
  WarpTaps taps;         // with pixels counted through the whole batch
  int image, left, top;  // where tap 0 lies, before any clamping
};

// A block owns a tile of positions, a warp wide, so that the taps which two rows share are fetched
// once. Positions that form no grid, or a small one, are wrapped to the width of a tile.
struct PositionTiles {
  PositionTiles(const Warp& op, int lane_bits, int tile_rows)
      : warp(op.geometry), count(op.positions.elements() / 2), tile_rows(tile_rows) {
    const int rank = op.positions.rank(), tile_width = kWarp >> lane_bits;
    pitch = rank >= 4 ? op.positions[rank - 2] : 0;
    if (pitch < tile_width || count / pitch < tile_rows) pitch = tile_width;
    tiles_across = CeilDiv(pitch, tile_width);
  }

  int Blocks() const { return CeilDiv(CeilDiv(count, pitch), tile_rows) * tiles_across; }

  // This lane's position in a row of the tile. It has no branch, so that two can load together.
  __device__ __forceinline__ Position Find(const float* positions, int lane_bits, int row) const {
    unsigned tile = blockIdx.x;
    const int column = TakeCoordinate(tile, tiles_across) * (kWarp >> lane_bits) +
                       (threadIdx.x % kWarp >> lane_bits);
    const unsigned index = (tile * tile_rows + row) * pitch + column;
    const bool real = column < pitch && index < count;
    unsigned image = real ? index : 0;
    const Pack<float, 2> offset = Load<2>(positions + 2 * image);
    const int x = TakeCoordinate(image, warp.columns), y = TakeCoordinate(image, warp.rows);
    Position at{real ? static_cast<int>(index) : -1, warp.TapsAt(x, y, offset[0], offset[1]),
                static_cast<int>(image), Locate(x * warp.relative, offset[0]).index,
                Locate(y * warp.relative, offset[1]).index};
    for (int& pixel : at.taps.pixel) {
      pixel = real && pixel >= 0 ? pixel + at.image * warp.height * warp.width : -1;
    }
    return at;
  }

  WarpGeometry warp;
  int count, tile_rows, pitch, tiles_across;
};

// One pass of a lane: values[k][i][tap] is channel i of its pack k, or 0 past the last channel.
template <class S>
struct TapValues {
  template <class T>
  __device__ __forceinline__ TapValues(const S& share, const T* image, const WarpTaps& taps,
                                       unsigned first) {
#pragma unroll
    for (int k = 0; k < 4 * S::kPacks; ++k) {
      const unsigned channel = first + k / 4 * share.Step();
      const int pixel = taps.pixel[k % 4];
      Pack<float, S::N> pack{};
      if (pixel >= 0 && channel < share.Channels()) {
        pack = Load<S::N>(image + pixel * share.Channels() + channel);
      }
#pragma unroll
      for (int i = 0; i < S::N; ++i) values[k / 4][i][k % 4] = pack[i];
    }
  }

  float values[S::kPacks][S::N][4];
};

}  // namespace flowops
