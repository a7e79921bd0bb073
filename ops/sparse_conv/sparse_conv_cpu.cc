// One filter's outputs for a tile stay in registers while its stored weights stream past a chunk
// of planes, which fits the L1 cache. The values' gradient reads the same planes.
#include <algorithm>

#include "common/simd.h"
#include "sparse_conv/checks.h"

namespace flowops {
namespace FLOWOPS_TARGET {
namespace {

constexpr int kRows = 2, kColumns = 4, kOutputs = kRows * kColumns;
constexpr int kFilterSize = kOutputs * kLanes;  // the floats of one filter's outputs in a tile
constexpr int kChunkBytes = 28 * 1024;
constexpr int kSlices = 16;  // of the values' gradient; fixed, so that threads change no bits

// Uninitialised, unlike a vector's.
using Ints = std::unique_ptr<int[]>;

// A kernel's columns as offsets into a chunk of planes.
struct Arranged : Tiling {
  Arranged(const Convolution& conv, const SparseRows& csr, const Threads& threads)
      : Tiling(conv, kRows, kColumns, kLanes),
        plane_size(Slots() * kLanes),
        chunk_planes(std::max<int>(1, kChunkBytes / sizeof(Vec) / plane_size) * kLanes),
        chunks(CeilDiv(conv.GroupChannels(), chunk_planes)),
        offsets(new int[csr.count]),
        bounds(new int[int64_t{chunks + 1} * conv.filters]) {
    const int taps = conv.Taps(), chunk_width = std::min(csr.width, chunk_planes * taps);
    const Ints offset_of(new int[chunk_width]);
    for (int column = 0; column < chunk_width; ++column) {
      offset_of[column] =
          column < taps ? FirstSlot(column) * kLanes : offset_of[column - taps] + plane_size;
    }
    const auto arrange = [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        CheckRow(csr, row);
        int i = csr.starts[row];
        for (int64_t chunk = 0, stop = csr.starts[row + 1]; chunk < chunks; ++chunk) {
          bounds[chunk * conv.filters + row] = i;
          for (int64_t column;
               i < stop && (column = csr.columns[i] - chunk * chunk_width) < chunk_width; ++i) {
            offsets[i] = offset_of[column];
          }
        }
        bounds[int64_t{chunks} * conv.filters + row] = i;
      }
    };
    // Rows that overlap would write the same offsets from two threads.
    for (int row = 0; row < csr.rows; ++row) {
      if (!csr.HasSoundRange(row)) CheckRow(csr, row);
    }
    threads.ParallelFor(conv.filters, 2 * int64_t{csr.count} / conv.filters + 20 * chunks, arrange);
  }

  int plane_size, chunk_planes, chunks;  // of one group
  Ints offsets, bounds;                  // bounds[chunk][filter] is a first stored weight
};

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

// The pixels that one stored weight multiplies.
class Window {
 public:
  FLOWOPS_INLINE Window(const float* first, int64_t row_size) {
    FLOWOPS_UNROLL for (int row = 0; row < kRows; ++row) {
      rows_[row] = first + row * row_size;
      asm("" : "+r"(rows_[row]));  // or each load gets its own index, at twice the instructions
    }
  }
  FLOWOPS_INLINE Vec operator[](int k) const {
    return Load(rows_[k / kColumns] + k % kColumns * kLanes);
  }

 private:
  const float* rows_[kRows];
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
    for (int lane = 0; lane < kLanes; ++lane) {
      const Patch patch = tiling.PatchAt(unsigned{kLanes} * tile + lane);
      for (int i = 0; i < kOutputs; ++i) {
        targets_[i * kLanes + lane] = tiling.OutputOffset(patch, i / kColumns, i % kColumns);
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

  // Calls `body(a filter's floats, planes, first weight, end of weights)` chunk by chunk.
  template <class Body>
  void ForEachRun(const float* image, Band band, Body body) {
    const Convolution& conv = kernel_.conv;
    for (int chunk = 0; chunk < kernel_.chunks; ++chunk) {
      const int first = chunk * kernel_.chunk_planes;
      Gather(image + conv.FirstChannel(band.first) + first, sources_.get(), kernel_.Slots(),
             std::min(kernel_.chunk_planes, conv.GroupChannels() - first), planes_.data());
      const int* begins = &kernel_.bounds[int64_t{chunk} * conv.filters + band.first];
      const int* ends = begins + conv.filters;
      const float* planes = planes_.data();
      float* filter = filters_.data();
      for (int i = 0; i < band.count; ++i, filter += kFilterSize) {
        body(filter, planes, begins[i], ends[i]);
      }
    }
  }

  void Fill(const float* bias, Band band) {
    for (int64_t i = 0; i < CeilDiv(band.count, kLanes) * kLanes; ++i) {
      const float value = bias && i < band.count ? bias[band.first + i] : 0;
      std::fill_n(filters_.data() + i * kFilterSize, kFilterSize, value);
    }
  }

  void Read(const float* outputs, Band band) {
    Gather(outputs + band.first, targets_, kOutputs, band.count, filters_.data());
  }

  void Write(float* outputs, Band band, bool relu) const {
    for (int slot = 0; slot < kOutputs; ++slot) {
      for (int first = 0; first < band.count; first += kLanes) {
        Vec block[kLanes];
        FLOWOPS_UNROLL for (int i = 0; i < kLanes; ++i) {
          block[i] = Load(filters_.data() + int64_t{first + i} * kFilterSize + slot * kLanes);
          if (relu) block[i] = block[i] < 0 ? Vec{} : block[i];
        }
        Transpose(block);
        const int count = std::min(kLanes, band.count - first);
        FLOWOPS_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
          const int offset = targets_[slot * kLanes + lane];
          if (offset >= 0) StoreFirst(outputs + offset + band.first + first, block[lane], count);
        }
      }
    }
  }

 private:
  const Arranged& kernel_;
  Ints sources_, source_columns_;
  int targets_[kFilterSize];
  Floats planes_, filters_;  // the latter holds outputs or their gradients
};

// Calls `body(tile, slice, band)` for every tile and filter. A slice is a run
// of tiles that one thread takes in order.
template <class Body>
void ForEachTile(const Arranged& kernel, int slices, int stored, const Threads& threads,
                 Body body) {
  const Convolution& conv = kernel.conv;
  const int filters = conv.GroupFilters();
  // Each band stages the planes again, so there are only enough to feed the threads and fit L2.
  const int wanted =
      std::max(CeilDiv(2 * threads.count, int64_t{slices} * conv.groups), CeilDiv(filters, 512));
  const int band_size = CeilDiv(CeilDiv(filters, wanted), kLanes) * kLanes;
  const int group_bands = CeilDiv(filters, band_size), bands = group_bands * conv.groups;
  const int64_t tile_cycles = int64_t{stored} * kOutputs / bands + 1000;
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

void Convolve(const Arranged& kernel, const float* values, int stored, const float* image,
              const float* bias, bool relu, float* outputs, const Threads& threads) {
  const int* offsets = kernel.offsets.get();
  const int64_t row_size = kernel.x.Slots() * kLanes;
  const auto add_run = [=](float* filter, const float* planes, int64_t begin, int64_t end) {
    Vec sums[kOutputs];
    FLOWOPS_UNROLL for (int k = 0; k < kOutputs; ++k) sums[k] = Load(filter + k * kLanes);
    for (int64_t i = begin; i < end; ++i) {
      const Window pixels(planes + offsets[i], row_size);
      FLOWOPS_UNROLL for (int k = 0; k < kOutputs; ++k) { sums[k] += values[i] * pixels[k]; }
    }
    FLOWOPS_UNROLL for (int k = 0; k < kOutputs; ++k) Store(filter + k * kLanes, sums[k]);
  };
  ForEachTile(kernel, kernel.tiles, stored, threads, [&](Tile& tile, int64_t, Band band) {
    tile.Fill(bias, band);
    tile.ForEachRun(image, band, add_run);
    tile.Write(outputs, band, relu);
  });
}

void ValuesGradient(const Arranged& kernel, int stored, const float* image, const float* gradient,
                    float* out, const Threads& threads) {
  const int slices = std::min(kernel.tiles, kSlices);
  std::vector<float> slice_sums(int64_t{slices} * stored);
  const int* offsets = kernel.offsets.get();
  const int64_t row_size = kernel.x.Slots() * kLanes;
  ForEachTile(kernel, slices, stored, threads, [&](Tile& tile, int64_t slice, Band band) {
    float* sums = slice_sums.data() + slice * stored;
    tile.Read(gradient, band);
    tile.ForEachRun(image, band, [=](float* filter, const float* planes, int64_t i, int64_t end) {
      Vec incoming[kOutputs];
      FLOWOPS_UNROLL for (int k = 0; k < kOutputs; ++k) incoming[k] = Load(filter + k * kLanes);
      for (; i < end; ++i) {
        const Window pixels(planes + offsets[i], row_size);
        Vec halves[2] = {};
        FLOWOPS_UNROLL for (int k = 0; k < kOutputs; ++k) {
          halves[k % 2] += incoming[k] * pixels[k];
        }
        sums[i] += Sum(halves[0] + halves[1]);
      }
    });
  });
  std::fill_n(out, stored, 0.0f);
  for (int64_t slice = 0; slice < slices; ++slice) {
    AddScaled(out, slice_sums.data() + slice * stored, 1, stored);
  }
}

// Convolves the gradient with the transposed kernel, which a counting sort makes.
void ImageGradient(const Convolution& conv, const SparseRows& csr, const CpuCall& call) {
  const int taps = conv.Taps();
  std::vector<int> starts(conv.channels + 1), channel_of(csr.width);
  for (int column = 0; column < csr.width; ++column) channel_of[column] = column / taps;
  for (int row = 0; row < csr.rows; ++row) {
    int* counts = &starts[conv.FirstChannel(row)];
    for (int i = csr.starts[row], end = csr.starts[row + 1]; i < end; ++i) {
      ++counts[channel_of[csr.columns[i]]];
    }
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());

  // Filled from the back, which turns each channel's end into its start.
  const Ints columns(new int[csr.count]);
  const Floats values(csr.count);
  const float* old_values = call.inputs[3].as();
  for (int row = csr.rows - 1; row >= 0; --row) {
    int* ends = &starts[conv.FirstChannel(row)];
    const int last_column = row % conv.GroupFilters() * taps + taps - 1;
    for (int i = csr.starts[row], end = csr.starts[row + 1]; i < end; ++i) {
      const int channel = channel_of[csr.columns[i]], to = --ends[channel];
      columns[to] = last_column - (csr.columns[i] - channel * taps);
      values.data()[to] = old_values[i];
    }
  }
  const SparseRows transposed{starts.data(), columns.get(), conv.channels,
                              conv.GroupFilters() * taps, csr.count};
  Convolve(Arranged(conv.Transposed(), transposed, call.threads), values.data(), csr.count,
           call.inputs[4].as(), nullptr, false, call.outputs[0].as(), call.threads);
}

}  // namespace
}  // namespace FLOWOPS_TARGET

using namespace FLOWOPS_TARGET;

template <>
void RunCpu<kTarget>(const SparseConv2D& op, const CpuCall& call) {
  const SparseRows csr = op.RowsOf(call);
  Convolve(Arranged(op.conv, csr, call.threads), call.inputs[3].as(), csr.count,
           call.inputs[0].as(), call.inputs[4].as(), op.relu, call.outputs[0].as(), call.threads);
}

template <>
void RunCpu<kTarget>(const SparseConv2DGrad& op, const CpuCall& call) {
  const SparseRows csr = op.RowsOf(call);
  for (int row = 0; row < csr.rows; ++row) CheckRow(csr, row);
  if (op.want_image) ImageGradient(op.conv, csr, call);
  if (op.want_values) {
    ValuesGradient(Arranged(op.conv, csr, call.threads), csr.count, call.inputs[0].as(),
                   call.inputs[4].as(), call.outputs[1].as(), call.threads);
  }
}

}  // namespace flowops
