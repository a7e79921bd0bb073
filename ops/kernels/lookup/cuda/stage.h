// One step of a gradient's matrix product: a slice of the channels of 32 pixels, in shared memory.
#pragma once

#include "kernels/lookup/cuda/operands.h"
#include "kernels/lookup/gpu_scratch.h"

namespace flowops {

constexpr int kGradientThreads = kBlockRows / kWarpRows * kWarp, kStepPixels = 32;

// A piece is 16 bytes of a pixel.
template <class T>
class PixelStage {
 public:
  static constexpr int kPieces = kSliceBytes / sizeof(uint4), kChannels = kPieces * kWidest<T>;

  // The pixel of a step that this thread copies.
  static __device__ __forceinline__ unsigned OwnPixel() {
    return threadIdx.x / kChunkPieces % kStepPixels;
  }

  // Where this thread's copies from a slice of a map start. Offsets are kept apart from the map's
  // address, which makes each access a single instruction.
  static __device__ __forceinline__ unsigned Source(const PyramidGeometry& g, int n,
                                                    int first_channel) {
    return g.Offset(n, 0, first_channel + OwnPiece() * kWidest<T>);
  }

  // Starts copying this thread's share of `pixel`, or zeros if that is negative. The map has
  // `channels` more channels.
  __device__ __forceinline__ void Fill(const PyramidGeometry& g, const T* map, unsigned source,
                                       int channels, int pixel) {
    constexpr int kAtOnce = kGradientThreads / kStepPixels, kStep = kAtOnce * kWidest<T>;
    uint4* to = &pieces_[Row(OwnPixel())][OwnPiece()];
    source += max(pixel, 0) * kChunkChannels;
    const auto copy = [&](int i) {
      CopyAsync(to + i * kAtOnce, map + (source + 1u * i * kStep * g.pixels), pixel >= 0);
    };
    if (channels >= kChannels) {
#pragma unroll
      for (int i = 0; i < kChannels / kStep; ++i) copy(i);
    } else {
#pragma unroll 1
      for (int i = 0; i < channels / kStep; ++i) copy(i);
    }
  }

  // Pixel 8 * octet + within.
  __device__ __forceinline__ uint4 Piece(int octet, int within, int piece) const {
    return pieces_[8 * octet + Row(within)][piece];
  }

 private:
  static constexpr int kChunkPieces = kChunkChannels / kWidest<T>;

  static __device__ __forceinline__ unsigned OwnPiece() {
    return threadIdx.x % kChunkPieces + threadIdx.x / (kChunkPieces * kStepPixels) * kChunkPieces;
  }

  // With the padding, this keeps reading free of bank conflicts.
  static __device__ __forceinline__ int Row(unsigned pixel) {
    return pixel / 8 * 8 + pixel % 2 * 4 + pixel / 2 % 4;
  }

  uint4 pieces_[kStepPixels][kPieces + 1];
};

}  // namespace flowops
