// The forward pass. For pointwise correlation both maps are transposed, so that a vector holds one
// channel of neighbouring pixels of a lattice, and a displacement is an offset into a row.
#include <algorithm>

#include "cpu/simd_positions.h"
#include "cpu/simd_streams.h"
#include "kernels/correlation/cpu/pooled_costs.h"

namespace flowops {
namespace FLOWOPS_TARGET {
namespace {

constexpr int kRows = 3;  // of `first`, which share each load of `second`
constexpr int kTileColumns = 32;
constexpr int kPlaneBudget = 160'000;       // floats of transposed rows, to stay in the L2 cache
constexpr int kMaxBandedOutputs = 1 << 16;  // of a pixel, which a thread holds for kRows vectors

// A rectangle of one lattice of one image, in lattice coordinates.
struct Tile {
  int n, residue_y, residue_x, top, rows, left, columns;
};

// to[c * to_pitch + k] = from[k * from_pitch + c], for k < min(rows, kLanes) and c < columns.
// Lanes past the rows repeat the last.
__attribute__((noinline)) void ToPlanes(const float* from, int64_t from_pitch, int rows,
                                        int columns, float* to, int64_t to_pitch) {
  for (int c = 0; c < columns; c += kLanes, from += kLanes) {
    const int count = std::min(kLanes, columns - c);
    Vec block[kLanes];
    const float* row = from;
    FLOWOPS_UNROLL for (int k = 0; k < kLanes; ++k) {
      block[k] = LoadFirst(row, count);
      if (k + 1 < rows) row += from_pitch;
    }
    Transpose(block);
    FLOWOPS_UNROLL for (int k = 0; k < kLanes; ++k, to += to_pitch) {
      if (k < count) Store(to, block[k]);
    }
  }
}

// The reverse, from planes that are one vector long.
__attribute__((noinline)) void FromPlanes(const float* from, int rows, int columns, float* to,
                                          int64_t to_pitch) {
  for (int c = 0; c < columns; c += kLanes, from += kLanes * kLanes) {
    const int count = std::min(kLanes, columns - c);
    Vec block[kLanes];
    FLOWOPS_UNROLL for (int k = 0; k < kLanes; ++k) block[k] = Load(from + k * kLanes);
    Transpose(block);
    FLOWOPS_UNROLL for (int k = 0; k < kLanes; ++k) {
      if (k < rows) StoreFirst(to + k * to_pitch + c, block[k], count);
    }
  }
}

// Up to kRows vectors of `first`, against consecutive displacements along one row of `second`.
struct Product {
  const float *first, *second;  // [row][channel][lane], and [channel][column]
  int64_t first_pitch, second_pitch;
  int channels;
  float scale;
  int column, columns;  // of the first lane's first partner, and how many are in the image
  int shifts;           // how many displacements to keep
  float* sums;
  int64_t sums_per_row, sums_per_shift;
  const float* ahead;  // a vector to prefetch for each channel
};

// Calls `body(j, the vector at from + j)` for each j < kShifts, and reads up to two vectors. A load
// that spans two cache lines takes as long as four multiplications, so some are spared by shuffles.
template <int kShifts, bool kFewUses, class Body>
FLOWOPS_INLINE void ForEachShift(const float* from, Body body) {
#ifdef __AVX512VL__
  const Vec low = Load(from), high = Load(from + kLanes);
  Vec shifted{};
  FLOWOPS_UNROLL for (int j = kShifts - 1; j >= 0; --j) {
    if (kFewUses) {
      shifted = Permute(low, high, LaneNumbers() + j);
    } else if ((kShifts - 1 - j) % 3) {
      const __m512i before = _mm512_castps_si512(_mm512_set1_ps(from[j]));
      shifted = _mm512_castsi512_ps(
          _mm512_maskz_alignr_epi32(-1, _mm512_castps_si512(shifted), before, kLanes - 1));
    } else {
      shifted = Load(from + j);
    }
    asm("" : "+v"(shifted));  // or GCC would load it again for each use
    body(j, shifted);
  }
#else
  FLOWOPS_UNROLL for (int j = 0; j < kShifts; ++j) body(j, Load(from + j));
#endif
}

template <int kFirstRows, int kShifts>
void Multiply(const Product& p) {
  Vec total[kFirstRows][kShifts] = {};
  const float *first = p.first, *second = p.second + p.column;
  const int64_t soon = 4 * p.second_pitch * sizeof(float);
  for (int64_t c = 0; c < p.channels; ++c, first += kLanes, second += p.second_pitch) {
    Prefetch(p.ahead, c * sizeof(Vec));
    Prefetch<1>(second, soon);
    Prefetch<1>(second + kShifts + kLanes - 2, soon);
    Vec own[kFirstRows];
    FLOWOPS_UNROLL for (int r = 0; r < kFirstRows; ++r) own[r] = Load(first + r * p.first_pitch);
    ForEachShift<kShifts, kFirstRows == 1>(
        second, [&](int j, Vec partner) __attribute__((always_inline)) {
          FLOWOPS_UNROLL for (int r = 0; r < kFirstRows; ++r) total[r][j] += own[r] * partner;
        });
  }
  const Product q = p;
  FLOWOPS_UNROLL for (int j = 0; j < kShifts; ++j) {
    if (j >= q.shifts) break;
    const IntVec inside = Inside(q.column + j + LaneNumbers(), q.columns);
    FLOWOPS_UNROLL for (int r = 0; r < kFirstRows; ++r) {
      Store(q.sums + r * q.sums_per_row + j * q.sums_per_shift,
            inside ? q.scale * total[r][j] : Vec{});
    }
  }
}

// The kernels that take a number of displacements at once.
struct Multiplier {
  template <int kShifts>
  static Multiplier Of() {
    return {kShifts, {Multiply<1, kShifts>, Multiply<2, kShifts>, Multiply<3, kShifts>}};
  }
  static Multiplier For(int patch) {
    if constexpr (kRegisters >= 32) {
      if (patch > 3) return CeilDiv(patch, 7) == CeilDiv(patch, 9) ? Of<7>() : Of<9>();
    }
    return Of<3>();
  }

  int shifts;
  void (*by_rows[kRows])(const Product&);
};

class BandedProduct {
 public:
  BandedProduct(const CorrelationGeometry& geometry, const CpuCall& call, int tile_columns)
      : g_(geometry),
        call_(call),
        multiplier_(Multiplier::For(g_.x.patch)),
        pitch_(PlanePitch(geometry, tile_columns)),
        ring_rows_(RingRows(geometry)),
        sums_pitch_(CeilDiv(g_.OutputChannels(), kLanes) * kLanes * kLanes),
        first_(kRows * kLanes * int64_t{g_.channels}),
        second_(ring_rows_ * pitch_ * g_.channels + 2 * kMargin),
        sums_(kRows * sums_pitch_) {}

  static int64_t PlanePitch(const CorrelationGeometry& g, int tile_columns) {
    const int vectors = CeilDiv(std::min(tile_columns + g.x.patch - 1, g.x.LatticeSize()), kLanes);
    return (vectors + (vectors % 4 == 0)) * kLanes;  // a power of two would crowd a few cache sets
  }
  static int RingRows(const CorrelationGeometry& g) {
    return std::min(g.y.patch + kRows - 1, g.y.LatticeSize());
  }

  // A window coordinate is a lattice coordinate plus a displacement index.
  void Run(const Tile& tile) {
    const int origin_y = tile.residue_y + g_.y.shift, origin_x = tile.residue_x + g_.x.shift;
    rows_ = InImage(g_.y, origin_y, tile.top, tile.rows);
    columns_ = InImage(g_.x, origin_x, tile.left, tile.columns);
    const int64_t channels = g_.channels, depth = g_.OutputChannels();
    int transposed = rows_.begin;
    for (int v = tile.top; v < tile.top + tile.rows; v += kRows) {
      const int rows = std::min(kRows, tile.top + tile.rows - v);
      for (; transposed < std::min(v + rows - 1 + g_.y.patch, rows_.end); ++transposed) {
        for (int u = columns_.begin; u < columns_.end; u += kLanes) {
          const int offset =
              g_.Offset(tile.n, origin_y + transposed * g_.y.step, origin_x + u * g_.x.step);
          ToPlanes(call_.inputs[1].as() + offset, g_.x.step * channels, columns_.end - u, channels,
                   Planes(transposed) + (u - columns_.begin), pitch_);
        }
      }
      for (int u = tile.left; u < tile.left + tile.columns; u += kLanes) {
        const int count = tile.left + tile.columns - u;
        const auto pixel = [&](int r) {
          const int64_t row = int64_t{tile.n} * g_.y.size + tile.residue_y + (v + r) * g_.y.step;
          return row * g_.x.size + tile.residue_x + u * g_.x.step;
        };
        for (int r = 0; r < rows; ++r) {
          ToPlanes(call_.inputs[0].as() + pixel(r) * channels, g_.x.step * channels, count,
                   channels, first_.data() + r * kLanes * channels, kLanes);
        }
        ahead_.clear();
        for (int r = 0; r < rows && g_.x.step == 1; ++r) {
          const int64_t below = pixel(r + kRows);
          Expect(call_.outputs[0], pixel(r), depth);
          Expect(call_.inputs[0], count > kLanes ? pixel(r) + kLanes : below - (u - tile.left),
                 channels);
          Expect(
              call_.inputs[1],
              below + int64_t{g_.y.Shift(g_.y.patch - 1)} * g_.x.size + g_.x.Shift(g_.x.patch / 2),
              channels);
        }
        MultiplyWindow(v, rows, u);
        for (int r = 0; r < rows; ++r) {
          FromPlanes(sums_.data() + r * sums_pitch_, count, depth,
                     call_.outputs[0].as() + pixel(r) * depth, g_.x.step * depth);
        }
      }
    }
  }

 private:
  // Lanes whose partners are outside the image read this far past a plane, and are then dropped.
  static constexpr int kMargin = 2 * kLanes + 16;

  struct Range {
    int begin, end;
  };

  static Range InImage(const CorrelationAxis& axis, int origin, int begin, int count) {
    return {std::max(begin, CeilDiv(-origin, axis.step)),
            std::min(begin + count + axis.patch - 1, CeilDiv(axis.size - origin, axis.step))};
  }

  float* Planes(int row) const {
    return second_.data() + kMargin + row % ring_rows_ * pitch_ * g_.channels;
  }

  // Has the products prefetch a vector of pixels from `pixel` on, if there are such.
  void Expect(const Buffer& map, int64_t pixel, int64_t depth) {
    const int64_t end = std::min((pixel + kLanes) * depth, map.elements);
    for (int64_t at = std::max<int64_t>(pixel * depth, 0); at < end;
         at += g_.GroupChannels() * kLanes)
      ahead_.push_back(map.as() + at);
  }

  // Fills sums_[row][output channel][lane].
  void MultiplyWindow(int v, int rows, int u) const {
    Product p;
    p.first_pitch = kLanes * int64_t{g_.channels};
    p.second_pitch = pitch_;
    p.channels = g_.GroupChannels();
    p.scale = g_.scale;
    p.columns = columns_.end - columns_.begin;
    p.sums_per_shift = g_.groups * kLanes;
    p.sums_per_row =
        sums_pitch_ - g_.x.patch * p.sums_per_shift;  // a row down is a displacement up
    size_t fetched = 0;
    for (int row = v; row < v + rows - 1 + g_.y.patch; ++row) {
      const int top = std::max(0, row - v - g_.y.patch + 1),
                count = std::min(rows, row - v + 1) - top;
      for (int j = 0; j < g_.x.patch; j += multiplier_.shifts) {
        p.shifts = std::min(multiplier_.shifts, g_.x.patch - j);
        p.column = u + j - columns_.begin;
        float* sums =
            sums_.data() + top * p.sums_per_row + ((row - v) * g_.x.patch + j) * p.sums_per_shift;
        if (row < rows_.begin || row >= rows_.end || p.columns <= 0 || p.column >= p.columns ||
            p.column + p.shifts + kLanes <= 1) {
          for (int r = 0; r < count; ++r)
            std::fill_n(sums + r * p.sums_per_row, p.shifts * p.sums_per_shift, 0.0f);
          continue;
        }
        for (int group = 0; group < g_.groups; ++group) {
          p.first = first_.data() + top * p.first_pitch + group * p.channels * kLanes;
          p.second = Planes(row) + group * p.channels * pitch_;
          p.sums = sums + group * kLanes;
          p.ahead = fetched < ahead_.size() ? ahead_[fetched++] : p.first;
          multiplier_.by_rows[count - 1](p);
        }
      }
    }
  }

  const CorrelationGeometry g_;
  const CpuCall& call_;
  const Multiplier multiplier_;
  const int64_t pitch_;
  const int ring_rows_;
  const int64_t sums_pitch_;
  Floats first_;
  Floats second_;  // the latest rows: [row][channel][column]
  Floats sums_;
  Range rows_, columns_;             // the part of the tile's window that is in the image
  std::vector<const float*> ahead_;  // what each product of this window prefetches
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
  const int tile_rows =
      CeilDiv(CeilDiv(height, kRows), CeilDiv(2 * call.threads.count, strips)) * kRows;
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

void Correlate(const CorrelationGeometry& g, const CpuCall& call) {
  const bool banded = g.IsPointwise() && g.OutputChannels() <= kMaxBandedOutputs;
  banded ? CorrelateBanded(g, call) : CorrelateDirectly(g, call);
}

void CorrelatePooled(const CorrelationGeometry& g, const CpuCall& call) {
  const int depth = g.OutputChannels(), slab_outputs = CeilDiv(Slab::Rows(g), g.y.stride);
  for (int n = 0; n < g.batch; ++n) {
    for (int begin = 0; begin < g.y.outputs; begin += slab_outputs) {
      const int rows = std::min(slab_outputs, g.y.outputs - begin);
      Slab slab(g, call, n, g.y.Source(begin, 0), g.y.Source(begin + rows - 1, g.y.kernel - 1) + 1);
      const Floats costs(slab.Size(depth));
      slab.call.outputs[0] = slab.Pixels(costs.data(), depth);
      Correlate(slab.geometry, slab.call);
      float* out = call.outputs[0].as() + (n * g.y.outputs + begin) * g.x.outputs * depth;
      SumTaps(g, call.threads, rows, g.x.outputs, out, [&](int row, int column, int a, int b) {
        const int y = g.y.Source(begin + row, a), x = g.x.Source(column, b);
        const bool inside = Inside(y, g.y.size) && Inside(x, g.x.size);
        return inside ? costs.data() + ((y - slab.top) * g.x.size + x) * depth : nullptr;
      });
    }
  }
}

}  // namespace
}  // namespace FLOWOPS_TARGET

using namespace FLOWOPS_TARGET;

template <>
void RunCpu<kTarget>(const Correlation& op, const CpuCall& call) {
  (IsWorthPooling(op.geometry) ? CorrelatePooled : Correlate)(op.geometry, call);
}

}  // namespace flowops
