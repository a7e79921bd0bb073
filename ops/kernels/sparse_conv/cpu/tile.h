// How a tile's pixels reach the L1 cache, and how tiles are shared among threads.
#pragma once

#include "kernels/sparse_conv/cpu/arrange.h"

namespace flowops::FLOWOPS_TARGET {
namespace {

constexpr int kFilterSize = kOutputs * kLanes;  // the floats of one filter's outputs in a tile

// From pixels, at `offsets`[slot][lane] or else 0, to `planes`[channel][slot][lane]. It fills
// whole vectors of channels.
void Gather(const float* pixels, const int* offsets, int slots, int channels, float* planes) {
  for (int c = 0; c < channels; c += kLanes) {
    const int count = std::min(kLanes, channels - c);
    for (int slot = 0; slot < slots; ++slot) {
      Vec block[kLanes];
      FLOWOPS_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
        const int offset = offsets[slot * kLanes + lane];
        block[lane] = offset < 0 ? Vec{} : LoadFirst(pixels + offset + c, count);
      }
      Transpose(block);
      FLOWOPS_UNROLL for (int i = 0; i < kLanes; ++i) {
        Store(planes + (int64_t{c + i} * slots + slot) * kLanes, block[i]);
      }
    }
  }
}

// Asks for a cache line of each of some pixels, a few in each step, so that they arrive during
// other work. They are too far apart for the hardware to see them coming.
class Prefetcher {
 public:
  Prefetcher() = default;
  Prefetcher(const float* pixels, const int* offsets, int count, int steps)
      : pixels_(pixels), next_(offsets), end_(offsets + count), pace_(CeilDiv(count, steps)) {}

  FLOWOPS_INLINE void Step() {
    const int* next = next_;
    for (next_ += std::min(pace_, end_ - next); next < next_; ++next) {
      __builtin_prefetch(pixels_ + *next, 0, 2);
    }
  }

 private:
  const float* pixels_ = nullptr;
  const int *next_ = nullptr, *end_ = nullptr;
  ptrdiff_t pace_ = 0;
};

// At most a vector of filters, with their stored weights in one chunk.
struct Block {
  int chunk, first, count;
  const Run* runs;
  const float* planes;
  float* filters;  // outputs, or their gradients
};

// Some filters of one group, for which a thread visits tiles.
struct Band {
  int first, count;
};

// One thread's view of a tile.
class Tile {
 public:
  Tile(const Arranged& kernel, int band_size)
      : kernel_(kernel),
        sources_(new int[kernel.plane_size]),
        source_columns_(new int[kernel.x.Slots()]),
        planes_(int64_t{kernel.chunk_planes} * kernel.plane_size),
        filters_(int64_t{band_size + kLanes} * kFilterSize) {}

  void MoveTo(int tile) {
    const Tiling tiling = kernel_;
    const int rows = tiling.y.Slots(), columns = tiling.x.Slots();
    const unsigned first = unsigned{kLanes} * tile;
    folded_ = tiling.PatchAt(first + kLanes / kRows).n >= tiling.conv.batch;
    for (int lane = 0; lane < kLanes; ++lane) {
      Patch patch = tiling.PatchAt(first + (folded_ ? lane / kRows : lane));
      if (folded_) patch.y += lane % kRows * tiling.y.spacing;
      for (int i = 0; i < kOutputs; ++i) {
        targets_[i * kLanes + lane] =
            folded_ && i >= kColumns ? -1 : tiling.OutputOffset(patch, i / kColumns, i % kColumns);
      }
      for (int column = 0; column < columns; ++column) {
        source_columns_[column] = tiling.x.SlotSource(tiling.conv.x, patch.x, column);
      }
      for (int row = 0; row < rows; ++row) {
        const int y = tiling.y.SlotSource(tiling.conv.y, patch.y, row);
        int* sources = &sources_[row * columns * kLanes + lane];
        for (int column = 0; column < columns; ++column) {
          sources[column * kLanes] = tiling.conv.PixelOffset(patch.n, y, source_columns_[column]);
        }
      }
    }
  }

  // Calls `body(block, prefetcher)` chunk by chunk. The prefetcher takes a step for each filter.
  template <class Body>
  void ForEachBlock(const float* image, Band band, Body body) {
    const Convolution& conv = kernel_.conv;
    image += conv.FirstChannel(band.first);
    for (int chunk = 0, channel = 0; chunk < kernel_.chunks; ++chunk) {
      const int channels = std::min(kernel_.chunk_planes, conv.GroupChannels() - channel);
      Gather(image + channel, sources_.get(), kernel_.Slots(), channels, planes_.data());
      channel += channels;
      Prefetcher next_chunk;
      if (channel < conv.GroupChannels()) {
        next_chunk = {image + channel, sources_.get(), kernel_.plane_size, band.count};
      }
      for (int i = 0; i < band.count; i += kLanes) {
        const int first = band.first + i;
        body(Block{chunk, first, std::min(kLanes, band.count - i), kernel_.RunsOf(chunk) + first,
                   planes_.data(), filters_.data() + int64_t{i} * kFilterSize},
             next_chunk);
      }
    }
  }

  // Whether the last tile has lanes to spare, so that each takes just one row of a patch.
  bool folded() const { return folded_; }

  Prefetcher PrefetcherOf(const Block& block, const float* outputs) const {
    return {outputs + block.first, targets_, kFilterSize, block.count};
  }

  void Read(const float* outputs, Band band) {
    Gather(outputs + band.first, targets_, kOutputs, band.count, filters_.data());
  }

  void Write(const Block& block, bool relu, float* outputs) const {
    for (int slot = 0; slot < kOutputs; ++slot) {
      Vec rows[kLanes];
      FLOWOPS_UNROLL for (int i = 0; i < kLanes; ++i) {
        rows[i] = Load(block.filters + i * kFilterSize + slot * kLanes);
        if (relu) rows[i] = rows[i] < 0 ? Vec{} : rows[i];
      }
      Transpose(rows);
      FLOWOPS_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
        const int offset = targets_[slot * kLanes + lane];
        if (offset >= 0) StoreFirst(outputs + offset + block.first, rows[lane], block.count);
      }
    }
  }

 private:
  const Arranged& kernel_;
  Ints sources_, source_columns_;
  int targets_[kFilterSize];
  bool folded_;
  Floats planes_, filters_;
};

// Calls `body(tile, slice, band)` for every tile and filter. A slice is a run
// of tiles that one thread takes in order.
template <class Body>
void ForEachTile(const Arranged& kernel, int slices, const Threads& threads, Body body) {
  const Convolution& conv = kernel.conv;
  const int filters = conv.GroupFilters();
  // Each band stages the planes again, so there are only enough to feed the threads and fit L2.
  const int wanted =
      std::max(CeilDiv(2 * threads.count, int64_t{slices} * conv.groups), CeilDiv(filters, 512));
  const int band_size = CeilDiv(CeilDiv(filters, wanted), kLanes) * kLanes;
  const int group_bands = CeilDiv(filters, band_size), bands = group_bands * conv.groups;
  const int64_t tile_cycles = int64_t{kernel.stored} * kOutputs / bands + 1000;
  const auto run = [&](int64_t begin, int64_t end) {
    Tile tile(kernel, band_size);
    for (int64_t task = begin, current = -1; task < end; ++task) {
      const int64_t slice = task / bands;
      const int group = task % bands / group_bands, first = task % group_bands * band_size;
      const Band band{group * filters + first, std::min(band_size, filters - first)};
      for (int i = kernel.tiles * slice / slices; i < kernel.tiles * (slice + 1) / slices; ++i) {
        if (i != current) tile.MoveTo(current = i);
        body(tile, slice, band);
      }
    }
  };
  threads.ParallelFor(int64_t{slices} * bands, tile_cycles * (kernel.tiles / slices), run);
}

}  // namespace
}  // namespace flowops::FLOWOPS_TARGET
