// The image's gradient with few atomics. A block owns a tile of positions. It chains their taps by
// the pixel that they land on, and a run of lanes then sums each chain and adds it once.
//
//   heads_[hash of a pixel] -> tap -> tap -> tap -> end
//
// Two pixels may share a hash. A sum is added whenever the pixel changes, so that only costs time.
#pragma once

#include "kernels/warp/cuda/stencil_tiles.h"

namespace flowops {

constexpr int kChainLaneBits = 3;  // the most lanes for one chain, with 4 channels each

// Lives in shared memory. The whole block must call each method.
template <int K, int kPositions>
class TapChains {
 public:
  __device__ __forceinline__ void Link(const StencilTiles& tiles) {
    for (int i = threadIdx.x; i < kHashes; i += kBlockThreads) heads_[i] = kEnd;
    if (threadIdx.x == 0) chains_ = 0;
    __syncthreads();
    if (threadIdx.x < kPositions) {
      // No two pixels of a patch of 32 x 32, or of 13 x 9 x 8, share a hash.
      const unsigned per_row = tiles.stencil.dimensions == 2 ? 32 : 13, per_slice = 13 * 9;
      tiles.ForEachPosition<K>([&](const OwnedPosition& at, const Stencil<K>& taps) {
        positions_[threadIdx.x] = at.real && taps.lands ? at.index : kEnd;
        if (!at.real || !taps.lands) return;
        const unsigned corner = taps.first[0] + taps.first[1] * per_row + taps.first[2] * per_slice;
        taps.ForEachTap(at.image_start, [&](int z, int y, int x, int offset) {
          const float weight = taps.Weight(z, y, x);
          if (weight == 0) return;
          const int slot = ((z * K + y) * K + x) * kPositions + threadIdx.x;
          const int hash = (corner + x + y * per_row + z * per_slice) % kHashes;
          const int next = atomicExch(heads_ + hash, slot);
          taps_[slot] = {weight, offset};
          next_[slot] = next;
          if (next == kEnd) used_[atomicAdd(&chains_, 1)] = hash;
        });
      });
    }
    __syncthreads();
  }

  // Adds the channels from `first` on, as many as the lanes hold.
  template <class T>
  __device__ __forceinline__ void Add(const T* gradient, int channels, int first, int lane_bits,
                                      float* sums) {
    const int lane = threadIdx.x & ((1 << lane_bits) - 1), channel = first + 4 * lane;
    const int count = min(channels - channel, 4);
    const bool packed = channels % 4 == 0;
#pragma unroll 4
    for (int i = threadIdx.x; i < kPositions << lane_bits; i += kBlockThreads) {
      const int position = positions_[i >> lane_bits];
      Pack<float, 4> values{};
      if (position != kEnd && count > 0) {
        const T* from = gradient + (position * channels + channel);
        if (packed) values = Load<4>(from);
#pragma unroll
        for (int c = 0; c < 4; ++c) {
          if (!packed && c < count) values[c] = static_cast<float>(from[c]);
        }
      }
      incoming_[i] = values;
    }
    __syncthreads();

    for (int i = threadIdx.x >> lane_bits; count > 0 && i < chains_;
         i += kBlockThreads >> lane_bits) {
      int slot = heads_[used_[i]];
      Tap tap = taps_[slot];
      while (slot != kEnd) {
        const int offset = tap.offset;
        Pack<float, 4> sum{};
        do {
          const Pack<float, 4> values = incoming_[((slot & kPositionMask) << lane_bits) + lane];
          const float weight = tap.weight;
          slot = next_[slot];
          if (slot != kEnd) tap = taps_[slot];
#pragma unroll
          for (int c = 0; c < 4; ++c) sum[c] += weight * values[c];
        } while (slot != kEnd && tap.offset == offset);
        float* to = sums + (offset + channel);
        if (packed) AtomicAddVector<4>(to, sum.values);
#pragma unroll
        for (int c = 0; c < 4; ++c) {
          if (!packed && c < count) atomicAdd(to + c, sum[c]);
        }
      }
    }
    __syncthreads();
  }

  // `incoming_` comes last, and is only as long as the lanes need.
  static int Bytes(int lane_bits) {
    return sizeof(TapChains) - sizeof incoming_ +
           (sizeof incoming_ >> (kChainLaneBits - lane_bits));
  }

 private:
  static constexpr int kHashes = 1024, kEnd = -1, kPositionMask = kPositions - 1;
  static constexpr int kSlots = kPlanesOf<K> * K * K * kPositions;

  struct alignas(8) Tap {
    float weight;
    int offset;  // of its pixel, in elements of the whole batch
  };
  Tap taps_[kSlots];
  int16_t next_[kSlots], used_[kHashes];
  int heads_[kHashes], positions_[kPositions], chains_;
  Pack<float, 4> incoming_[kPositions << kChainLaneBits];
};

template <class T, int K, int kPositions>
__global__ void __launch_bounds__(kBlockThreads)
    ChainKernel(StencilTiles tiles, int lane_bits, const T* __restrict__ gradient,
                float* __restrict__ sums) {
  auto& chains = *DynamicShared<TapChains<K, kPositions>>();
  chains.Link(tiles);
  for (unsigned first = 0; first < tiles.stencil.channels; first += 4 << lane_bits) {
    chains.Add(gradient, tiles.stencil.channels, first, lane_bits, sums);
  }
}

}  // namespace flowops
