// The forward pass. Pointwise correlation is a banded matrix product on each lattice: channels of
// `first` are broadcast against vectors that run along the rows of a transposed `second`.
#include <algorithm>

#include "common/simd.h"
#include "correlation/correlation.h"

namespace flowops {
namespace FLOWOPS_TARGET {
namespace {

// The sums of kPixels x kPanels vectors stay in registers.
constexpr int kPixels = kRegisters / 4, kPanels = 3;
constexpr int kTileColumns = 32;
constexpr int kPlaneBudget = 160'000;  // floats of transposed rows, to stay in the L2 cache
constexpr int kMaxBandedPatch = 4096;

// A rectangle of one lattice of one image, in lattice coordinates.
struct Tile {
  int n, residue_y, residue_x, top, rows, left, columns;
};

// planes[c * pitch + q] = channel c of pixel q < count, and 0 up to the next whole vector.
void TransposeRow(const float* pixels, int64_t pixel_stride, int count, int channels, float* planes,
                  int64_t pitch) {
  for (int q = 0; q < count; q += kLanes) {
    ForEachVector(channels, [&](int c, auto load, auto) {
      Vec block[kLanes];
      FLOWOPS_UNROLL for (int k = 0; k < kLanes; ++k) {
        block[k] = q + k < count ? load(pixels + (q + k) * pixel_stride + c) : Vec{};
      }
      Transpose(block);
      FLOWOPS_UNROLL for (int k = 0; k < kLanes; ++k) {
        if (c + k < channels) Store(planes + (c + k) * pitch + q, block[k]);
      }
    });
  }
}

// sums[k][p * sums_pitch + lane] = scale * sum over c of pixels[p][c] * panels[k][c * pitch + lane]
__attribute__((noinline)) void MultiplyPanels(const float* const* pixels,
                                              const float* const* panels, int64_t pitch,
                                              int channels, float scale, float* const* sums,
                                              int64_t sums_pitch) {
  Vec total[kPixels][kPanels] = {};
  for (int64_t c = 0; c < channels; ++c) {
    Vec panel[kPanels];
    FLOWOPS_UNROLL for (int k = 0; k < kPanels; ++k) panel[k] = Load(panels[k] + c * pitch);
    FLOWOPS_UNROLL for (int p = 0; p < kPixels; ++p) {
      FLOWOPS_UNROLL for (int k = 0; k < kPanels; ++k) total[p][k] += pixels[p][c] * panel[k];
    }
  }
  FLOWOPS_UNROLL for (int k = 0; k < kPanels; ++k) {
    float* out = sums[k];
    FLOWOPS_UNROLL for (int p = 0; p < kPixels; ++p)
        Store(out + p * sums_pitch, scale * total[p][k]);
  }
}

class BandedProduct {
 public:
  BandedProduct(const CorrelationGeometry& geometry, const CpuCall& call, int tile_columns)
      : g_(geometry),
        call_(call),
        pitch_(PlanePitch(geometry, tile_columns)),
        ring_rows_(RingRows(geometry)),
        window_pitch_(CeilDiv(kPixels + g_.x.patch - 1, kLanes) * kLanes + kLanes),
        planes_(ring_rows_ * pitch_ * g_.channels + kLanes),
        sums_(kPixels * window_pitch_ * g_.y.patch) {}

  static int64_t PlanePitch(const CorrelationGeometry& g, int tile_columns) {
    return CeilDiv(std::min(tile_columns + g.x.patch - 1, g.x.LatticeSize()), kLanes) * kLanes;
  }
  static int RingRows(const CorrelationGeometry& g) {
    return std::min(g.y.patch, g.y.LatticeSize());
  }

  // A window coordinate is a lattice coordinate plus a displacement index.
  void Run(const Tile& tile) {
    const int origin_y = tile.residue_y + g_.y.shift, origin_x = tile.residue_x + g_.x.shift;
    rows_ = InImage(g_.y, origin_y, tile.top, tile.rows);
    columns_ = InImage(g_.x, origin_x, tile.left, tile.columns);
    if (columns_.begin >= columns_.end) rows_.end = rows_.begin;
    int transposed = rows_.begin;
    for (int v = tile.top; v < tile.top + tile.rows; ++v) {
      for (; transposed < std::min(v + g_.y.patch, rows_.end); ++transposed) {
        const int offset = g_.Offset(tile.n, origin_y + transposed * g_.y.step,
                                     origin_x + columns_.begin * g_.x.step);
        TransposeRow(call_.inputs[1].as() + offset, int64_t{g_.x.step} * g_.channels,
                     columns_.end - columns_.begin, g_.channels, Planes(transposed), pitch_);
      }
      for (int u = tile.left; u < tile.left + tile.columns; u += kPixels) {
        const int count = std::min(kPixels, tile.left + tile.columns - u);
        const int row = tile.n * g_.y.size + tile.residue_y + v * g_.y.step;
        const int64_t pixel = row * g_.x.size + tile.residue_x + u * g_.x.step;
        for (int group = 0; group < g_.groups; ++group) {
          Multiply(pixel, count, v, u, group);
          Write(pixel, count, group);
        }
      }
    }
  }

 private:
  struct Range {
    int begin, end;
  };

  static Range InImage(const CorrelationAxis& axis, int origin, int begin, int count) {
    return {std::max(begin, CeilDiv(-origin, axis.step)),
            std::min(begin + count + axis.patch - 1, CeilDiv(axis.size - origin, axis.step))};
  }

  float* Planes(int row) const { return planes_.data() + row % ring_rows_ * pitch_ * g_.channels; }

  // Fills sums_[pixel][displacement row][window column - u].
  void Multiply(int64_t pixel, int count, int v, int u, int group) {
    const int channels = g_.GroupChannels(), window_end = u + count + g_.x.patch - 1;
    const int begin = std::max(u, columns_.begin), end = std::min(window_end, columns_.end);
    const int64_t sums_pitch = window_pitch_ * g_.y.patch;
    const bool clipped =
        begin > u || end < window_end || v < rows_.begin || v + g_.y.patch > rows_.end;
    if (clipped) std::fill_n(sums_.data(), count * sums_pitch, 0.0f);

    const float* pixels[kPixels];
    for (int p = 0; p < kPixels; ++p) {
      const int64_t index = pixel + std::min(p, count - 1) * g_.x.step;
      pixels[p] = call_.inputs[0].as() + index * g_.channels + group * channels;
    }
    const float* panels[kPanels];
    float* sums[kPanels];
    int pending = 0;
    const auto flush = [&] {
      for (; pending < kPanels; ++pending) panels[pending] = panels[0], sums[pending] = sums[0];
      MultiplyPanels(pixels, panels, pitch_, channels, g_.scale, sums, sums_pitch);
      pending = 0;
    };
    for (int row = std::max(v, rows_.begin); row < std::min(v + g_.y.patch, rows_.end); ++row) {
      const float* planes = Planes(row) + group * channels * pitch_;
      for (int column = begin; column < end; column += kLanes) {
        panels[pending] = planes + (column - columns_.begin);
        sums[pending] = sums_.data() + (row - v) * window_pitch_ + (column - u);
        if (++pending == kPanels) flush();
      }
    }
    if (pending) flush();

    // The last panel of a row may have run past the image, into the next channel's plane.
    for (int row = 0; begin < end && end < window_end && row < count * g_.y.patch; ++row) {
      Store(sums_.data() + row * window_pitch_ + (end - u), Vec{});
    }
  }

  void Write(int64_t pixel, int count, int group) const {
    const int rows = g_.y.patch, columns = g_.x.patch;
    const int64_t groups = g_.groups, window_pitch = window_pitch_;
    for (int p = 0; p < count; ++p) {
      float* out = call_.outputs[0].as() + (pixel + p * g_.x.step) * g_.OutputChannels() + group;
      const float* sums = sums_.data() + p * rows * window_pitch + p;
      for (int i = 0; i < rows; ++i, sums += window_pitch, out += columns * groups) {
        if (groups == 1) {
          ForEachVector(columns, [&](int j, auto, auto store) { store(out + j, Load(sums + j)); });
        } else {
          for (int j = 0; j < columns; ++j) out[j * groups] = sums[j];
        }
      }
    }
  }

  const CorrelationGeometry g_;
  const CpuCall& call_;
  const int64_t pitch_;
  const int ring_rows_;
  const int64_t window_pitch_;
  Floats planes_;  // the latest rows of `second`: [row][channel][column]
  Floats sums_;
  Range rows_, columns_;  // the part of the tile's window that is in the image
};

void CorrelateBanded(const CorrelationGeometry& g, const CpuCall& call) {
  const int height = g.y.LatticeSize(), width = g.x.LatticeSize();
  int tile_columns = kTileColumns;
  while (tile_columns < width && BandedProduct::PlanePitch(g, 2 * tile_columns) * g.channels <=
                                     kPlaneBudget / BandedProduct::RingRows(g)) {
    tile_columns *= 2;
  }
  const int64_t across = CeilDiv(width, tile_columns);
  const int64_t strips = across * g.x.Lattices() * g.y.Lattices() * g.batch;
  // Each band transposes its own halo, so there are only as many as the threads need.
  const int tile_rows = CeilDiv(height, CeilDiv(4 * call.threads.count, strips));
  const int64_t down = CeilDiv(height, tile_rows);
  const int64_t cycles = int64_t{tile_rows} * std::min(tile_columns, width) * g.OutputChannels() *
                         (1 + g.GroupChannels() / kLanes);
  call.threads.ParallelFor(strips * down, cycles, [&](int64_t begin, int64_t end) {
    BandedProduct product(g, call, tile_columns);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t lattice = task / across / down;
      Tile tile;
      tile.n = lattice / g.x.Lattices() / g.y.Lattices();
      tile.residue_y = lattice / g.x.Lattices() % g.y.Lattices();
      tile.residue_x = lattice % g.x.Lattices();
      tile.top = task / across % down * tile_rows;
      tile.left = task % across * tile_columns;
      tile.rows = std::min(tile_rows, g.y.LatticeSize(tile.residue_y) - tile.top);
      tile.columns = std::min(tile_columns, g.x.LatticeSize(tile.residue_x) - tile.left);
      if (tile.rows > 0 && tile.columns > 0) product.Run(tile);
    }
  });
}

// Any kernel, stride and padding: one dot product per output, with vectors across channels.
void CorrelateDirectly(const CorrelationGeometry g, const CpuCall& call) {
  const int channels = g.GroupChannels();
  const int64_t cycles =
      int64_t{g.OutputChannels()} * g.y.kernel * g.x.kernel * (8 + channels / kLanes);
  const int64_t pixels = int64_t{g.batch} * g.y.outputs * g.x.outputs;
  call.threads.ParallelFor(pixels, cycles, [&](int64_t begin, int64_t end) {
    float* out = call.outputs[0].as() + begin * g.OutputChannels();
    for (int pixel = begin; pixel < end; ++pixel) {
      const int x = pixel % g.x.outputs, row = pixel / g.x.outputs;
      const int y = row % g.y.outputs, n = row / g.y.outputs;
      for (int i = 0; i < g.y.patch; ++i) {
        for (int j = 0; j < g.x.patch; ++j) {
          for (int group = 0; group < g.groups; ++group) {
            const float* first = call.inputs[0].as() + group * channels;
            const float* second = call.inputs[1].as() + group * channels;
            Vec total{};
            g.ForEachPair(n, y, x, i, j, [&](int in_first, int in_second) {
              Vec product{};
              ForEachVector(channels, [&](int c, auto load, auto) {
                product += load(first + in_first + c) * load(second + in_second + c);
              });
              total += product;
            });
            *out++ = g.scale * Sum(total);
          }
        }
      }
    }
  });
}

}  // namespace
}  // namespace FLOWOPS_TARGET

using namespace FLOWOPS_TARGET;

template <>
void RunCpu<kTarget>(const Correlation& op, const CpuCall& call) {
  const CorrelationGeometry& g = op.geometry;
  // A narrow patch would leave most lanes of a panel unused.
  const bool banded = g.IsPointwise() && g.x.patch > 2 && g.y.patch <= kMaxBandedPatch;
  banded ? CorrelateBanded(g, call) : CorrelateDirectly(g, call);
}

}  // namespace flowops
