// Both gradients are gathers: a pixel sums its partners in the other map, weighted by the incoming
// gradient, with vectors across channels. No two threads write one output.
#include <algorithm>

#include "cpu/simd_streams.h"
#include "kernels/correlation/cpu/pooled_costs.h"

namespace flowops {
namespace FLOWOPS_TARGET {
namespace {

constexpr int kTileColumns = 32;  // keeps the rows that a tile shares with the next in the cache

// Neighbours on a lattice row share their partners: window column q is displacement q - p of pixel
// p. Offsets are in floats.
struct Window {
  const float* features;
  int64_t feature_origin, feature_per_row, feature_per_column;
  const float* weights;
  int64_t weight_origin, weight_per_row, weight_per_column, weight_per_pixel;
  int64_t next_features, next_weights;               // what the window below adds to this one
  int row_begin, row_end, column_begin, column_end;  // the part that is in the image
  int patch;                                         // at least the number of neighbours, less one
};

// An address that may lie outside its tensor while it is not read.
class Cursor {
 public:
  FLOWOPS_INLINE Cursor(const float* base, int64_t offset)
      : address_(reinterpret_cast<uintptr_t>(base) + offset * sizeof(float)) {}
  FLOWOPS_INLINE const float* At(int64_t offset) const {
    return reinterpret_cast<const float*>(address_) + offset;
  }
  FLOWOPS_INLINE void Advance(int64_t floats) {
    address_ += floats * sizeof(float);
    asm("" : "+r"(address_));  // or GCC would keep every step's address, in too few registers
  }

 private:
  uintptr_t address_;
};

// kPartial is for groups of fewer `channels` than a vector has lanes.
template <int kPixels, int kVectors, bool kPartial = false>
void GatherWindow(const Window& w, int channel, int channels, float scale, float* out) {
  constexpr int kEnd = kPixels - 1;  // columns in each of the band's two triangular ends
  const auto in_image = [&](int q) { return unsigned{q >= w.column_begin && q < w.column_end}; };
  unsigned opening = 0, closing = 0;
  for (int k = 0; k < kEnd; ++k) opening |= in_image(k) << k, closing |= in_image(w.patch + k) << k;
  const int middle_begin = std::clamp(w.column_begin, kEnd, w.patch);
  const int middle_end = std::clamp(w.column_end, middle_begin, w.patch);
  const int64_t feature_step = w.feature_per_column, weight_step = w.weight_per_column;
  int64_t of_pixel[kPixels] = {};
  FLOWOPS_UNROLL for (int p = 1; p < kPixels; ++p) {
    of_pixel[p] = p * w.weight_per_pixel;
    asm("" : "+r"(of_pixel[p]));  // as in Cursor
  }

  Vec total[kPixels][kVectors] = {};
  for (int row = w.row_begin; row < w.row_end; ++row) {
    // Each row of a 9 x 9 window prefetches its share of the next window's new data.
    constexpr int kWeightLines = CeilDiv(9 * kPixels, kLineFloats);
    FLOWOPS_UNROLL for (int k = 0; k < kWeightLines; ++k) {
      Prefetch(w.weights,
               (w.next_weights + (row * kWeightLines + k) * kLineFloats) * sizeof(float));
    }
    FLOWOPS_UNROLL for (int k = 0; k < kVectors * kLanes; k += kLineFloats) {
      const int64_t offset = row % unsigned{kPixels} * feature_step + channel + k;
      Prefetch(w.features, (w.next_features + offset) * sizeof(float));
      Prefetch(out, offset * sizeof(float));
    }

    Cursor features(w.features, w.feature_origin + row * w.feature_per_row + channel);
    Cursor weights(w.weights, w.weight_origin + row * w.weight_per_row);
    const auto add = [&](int first_pixel, int last_pixel) __attribute__((always_inline)) {
      Vec partner[kVectors];
      FLOWOPS_UNROLL for (int k = 0; k < kVectors; ++k) {
        const float* from = features.At(k * kLanes);
        partner[k] = kPartial ? LoadFirst(from, channels) : Load(from);
      }
      FLOWOPS_UNROLL for (int p = 0; p < kPixels; ++p) {
        if (p < first_pixel || p > last_pixel) continue;
        const float weight = *weights.At(of_pixel[p]);
        FLOWOPS_UNROLL for (int k = 0; k < kVectors; ++k) total[p][k] += weight * partner[k];
      }
    };
    const auto advance = [&](int64_t columns) __attribute__((always_inline)) {
      features.Advance(columns * feature_step);
      weights.Advance(columns * weight_step);
    };
    // The ends are unrolled, so that nothing is multiplied by zero.
    FLOWOPS_UNROLL for (int k = 0; k < kEnd; ++k, advance(1)) {
      if (__builtin_expect(opening >> k & 1, 1)) add(0, k);
    }
    advance(middle_begin - kEnd);
    for (int q = middle_end - middle_begin; q > 0; --q, advance(1)) add(0, kEnd);
    FLOWOPS_UNROLL for (int k = 0; k < kEnd; ++k, advance(1)) {
      if (__builtin_expect(closing >> k & 1, 1)) add(k + 1, kEnd);
    }
  }
  FLOWOPS_UNROLL for (int p = 0; p < kPixels; ++p) {
    FLOWOPS_UNROLL for (int k = 0; k < kVectors; ++k) {
      float* to = out + p * feature_step + channel + k * kLanes;
      kPartial ? StoreFirst(to, scale * total[p][k], channels) : Store(to, scale * total[p][k]);
    }
  }
}

// The kernels that take a number of neighbours at once.
struct Gatherer {
  template <int kPixels>
  static Gatherer Of() {
    return {kPixels,
            {GatherWindow<kPixels, 1, true>, GatherWindow<kPixels, 2>, GatherWindow<kPixels, 3>}};
  }
  // No pixels if the map or the patch is too narrow.
  static Gatherer For(const CorrelationAxis& x) {
    const int most = std::min(x.patch + 1, x.size / x.step);
    if constexpr (kRegisters >= 32) {
      if (most >= 8) return Of<8>();
    }
    return most >= 4 ? Of<4>() : Gatherer{};
  }

  int pixels;
  void (*by_vectors[3])(const Window&, int channel, int channels, float scale, float* out);
};

Window WindowAt(const CorrelationGeometry& g, const CpuCall& call, bool of_second, int n, int y,
                int x) {
  const int top = y + (of_second ? g.y.MirroredShift() : g.y.shift);
  const int left = x + (of_second ? g.x.MirroredShift() : g.x.shift);
  const int64_t width = g.x.size, depth = g.OutputChannels(), groups = g.groups;
  const int64_t corner = (int64_t{n} * g.y.size + top) * width + left;
  Window w;
  w.features = call.inputs[of_second ? 0 : 1].as();
  w.feature_origin = corner * g.channels;
  w.feature_per_row = g.y.step * width * g.channels;
  w.feature_per_column = int64_t{g.x.step} * g.channels;
  w.weights = call.inputs[2].as();
  if (of_second) {  // the weights belong to the partners, and their displacements run backwards
    w.weight_origin = corner * depth + depth - groups;
    w.weight_per_row = g.y.step * width * depth - g.x.patch * groups;
    w.weight_per_column = g.x.step * depth - groups;
    w.weight_per_pixel = groups;
  } else {
    w.weight_origin = ((int64_t{n} * g.y.size + y) * width + x) * depth;
    w.weight_per_row = g.x.patch * groups;
    w.weight_per_column = groups;
    w.weight_per_pixel = g.x.step * depth - groups;
  }
  w.row_begin = std::max(0, CeilDiv(-top, g.y.step));
  w.row_end = std::min(g.y.patch, CeilDiv(g.y.size - top, g.y.step));
  w.column_begin = CeilDiv(-left, g.x.step);
  w.column_end = CeilDiv(g.x.size - left, g.x.step);
  w.patch = g.x.patch;
  const int64_t next_partner = corner + g.y.patch * g.y.step * width + (x - left);
  const int64_t next_pixel = (int64_t{n} * g.y.size + y + g.y.step) * width + x;
  w.next_features = next_partner * g.channels;
  w.next_weights = (of_second ? next_partner : next_pixel) * depth;
  return w;
}

// Blocks that would overhang the last pixel or channel step back and recompute a few instead.
void GatherRow(const CorrelationGeometry& g, const CpuCall& call, const Gatherer& gatherer,
               bool of_second, int n, int y, int residue_x, int left, int right) {
  const int channels = g.GroupChannels();
  for (int u = left; u < right; u += gatherer.pixels) {
    const int x = residue_x + std::min(u, right - gatherer.pixels) * g.x.step;
    Window window = WindowAt(g, call, of_second, n, y, x);
    float* out = call.outputs[of_second].as() + g.Offset(n, y, x);
    for (int group = 0; group < g.groups; ++group, ++window.weight_origin) {
      for (int c = 0, vectors; c < channels; c += vectors * kLanes) {
        const int rest = CeilDiv(channels - c, kLanes);
        vectors = std::min(rest == 4 ? 2 : std::min(rest, 3), std::max(channels / kLanes, 1));
        const int count = std::min(vectors * kLanes, channels);
        gatherer.by_vectors[vectors - 1](window, group * channels + std::min(c, channels - count),
                                         count, g.scale, out);
      }
    }
  }
}

void GatherBanded(const CorrelationGeometry& g, const CpuCall& call, const Gatherer& gatherer) {
  const int height = g.y.LatticeSize();
  const int64_t across = std::max(1, g.x.size / g.x.step / kTileColumns);
  const int64_t tasks = height * across * g.x.Lattices() * g.y.Lattices() * g.batch;
  const int64_t cycles =
      g.x.LatticeSize() / across * g.OutputChannels() * CeilDiv(g.GroupChannels(), kLanes);
  call.threads.ParallelFor(tasks, cycles, [&](int64_t begin, int64_t end) {
    for (const bool of_second : {true, false}) {
      if (!call.outputs[of_second].data) continue;
      for (int64_t task = begin; task < end; ++task) {
        const int64_t tile = task / height % across, lattice = task / height / across;
        const int residue_x = lattice % g.x.Lattices(),
                  n = lattice / g.x.Lattices() / g.y.Lattices();
        const int y = lattice / g.x.Lattices() % g.y.Lattices() + task % height * g.y.step;
        if (y >= g.y.size) continue;
        const int left = tile * kTileColumns;
        const int right = tile + 1 < across ? left + kTileColumns : g.x.LatticeSize(residue_x);
        GatherRow(g, call, gatherer, of_second, n, y, residue_x, left, right);
      }
    }
  });
}

// Any kernel, stride and padding.
void GatherDirectly(const CorrelationGeometry g, const CpuCall& call, bool of_second) {
  const int channels = g.GroupChannels();
  const int64_t cycles =
      int64_t{g.OutputChannels()} * (4 * g.y.kernel * g.x.kernel + channels / kLanes);
  const int64_t pixels = int64_t{g.batch} * g.y.size * g.x.size;
  call.threads.ParallelFor(pixels, cycles, [&](int64_t begin, int64_t end) {
    // Whole vectors, since a load cannot be forwarded from a partial store.
    const int padded = CeilDiv(channels, kLanes) * kLanes;
    const Floats sums(padded);
    float* total = sums.data();
    for (int pixel = begin; pixel < end; ++pixel) {
      const int x = pixel % g.x.size, y = pixel / g.x.size % g.y.size;
      const int n = pixel / g.x.size / g.y.size;
      for (int group = 0; group < g.groups; ++group) {
        const float* other = call.inputs[of_second ? 0 : 1].as() + group * channels;
        std::fill_n(total, padded, 0.0f);
        g.ForEachPartner(of_second, call.inputs[2].as(), n, y, x, group, [&](int at, float weight) {
          ForEachVector(channels, [&](int c, auto load, auto) {
            Store(total + c, Load(total + c) + weight * load(other + at + c));
          });
        });
        std::copy_n(total, channels,
                    call.outputs[of_second].as() + g.Offset(n, y, x) + group * channels);
      }
    }
  });
}

void Gather(const CorrelationGeometry& g, const CpuCall& call) {
  const Gatherer gatherer = Gatherer::For(g.x);
  if (g.IsPointwise() && gatherer.pixels) return GatherBanded(g, call, gatherer);
  for (const bool of_second : {false, true}) {
    if (call.outputs[of_second].data) GatherDirectly(g, call, of_second);
  }
}

void GatherPooled(const CorrelationGeometry& g, const CpuCall& call) {
  const int depth = g.OutputChannels(), slab_rows = Slab::Rows(g);
  for (int n = 0; n < g.batch; ++n) {
    const float* gradient = call.inputs[2].as() + n * g.y.outputs * g.x.outputs * depth;
    for (int begin = 0; begin < g.y.size; begin += slab_rows) {
      const int rows = std::min(slab_rows, g.y.size - begin);
      Slab slab(g, call, n, begin, begin + rows);
      const Floats weights(slab.Size(depth)), gradients(2 * slab.Size(g.channels));
      SumTaps(g, call.threads, slab.geometry.y.size, g.x.size, weights.data(),
              [&](int row, int column, int a, int b) {
                const int y = g.y.Output(slab.top + row, a), x = g.x.Output(column, b);
                return y >= 0 && x >= 0 ? gradient + (y * g.x.outputs + x) * depth : nullptr;
              });
      slab.call.inputs[2] = slab.Pixels(weights.data(), depth);
      for (int map = 0; map < 2; ++map) {
        if (!call.outputs[map].data) continue;
        slab.call.outputs[map] =
            slab.Pixels(gradients.data() + map * slab.Size(g.channels), g.channels);
      }
      Gather(slab.geometry, slab.call);
      for (int map = 0; map < 2; ++map) {
        if (!call.outputs[map].data) continue;
        std::copy_n(slab.call.outputs[map].as() + g.Offset(0, begin - slab.top, 0),
                    g.Offset(0, rows, 0), call.outputs[map].as() + g.Offset(n, begin, 0));
      }
    }
  }
}

}  // namespace
}  // namespace FLOWOPS_TARGET

using namespace FLOWOPS_TARGET;

template <>
void RunCpu<kTarget>(const CorrelationGrad& op, const CpuCall& call) {
  (IsWorthPooling(op.geometry) ? GatherPooled : Gather)(op.geometry, call);
}

}  // namespace flowops
