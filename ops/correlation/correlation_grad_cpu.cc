// Both gradients are gathers: a pixel sums its partners in the other map, weighted by the incoming
// gradient, with vectors across channels. No two threads write one output.
#include <algorithm>

#include "common/simd.h"
#include "correlation/correlation.h"

namespace flowops {
namespace FLOWOPS_TARGET {
namespace {

constexpr int kPixels = 4;
constexpr int kTileColumns = 32;  // keeps the rows that a tile shares with the next in the cache

// kPixels neighbours on a lattice row share their partners: window column q is displacement q - p
// of pixel p. Offsets are in floats.
struct Window {
  const float* features;
  int64_t feature_origin, feature_per_row, feature_per_column;
  const float* weights;
  int64_t weight_origin, weight_per_row, weight_per_column, weight_per_pixel;
  int row_begin, row_end, column_begin, column_end;  // the part that is in the image
  int patch;                                         // at least kPixels - 1
};

// kPartial is for groups of fewer `channels` than a vector has lanes.
template <int kVectors, bool kPartial>
__attribute__((noinline)) void GatherWindow(const Window w, int channel, int channels, float scale,
                                            float* out) {
  Vec total[kPixels][kVectors] = {};
  for (int row = w.row_begin; row < w.row_end; ++row) {
    const int64_t features = w.feature_origin + row * w.feature_per_row + channel;
    const int64_t weights = w.weight_origin + row * w.weight_per_row;
    const auto add = [&](int q, int first_pixel, int last_pixel) __attribute__((always_inline)) {
      Vec partner[kVectors];
      FLOWOPS_UNROLL for (int k = 0; k < kVectors; ++k) {
        const float* from = w.features + (features + q * w.feature_per_column + k * kLanes);
        partner[k] = kPartial ? LoadFirst(from, channels) : Load(from);
      }
      FLOWOPS_UNROLL for (int p = 0; p < kPixels; ++p) {
        if (p < first_pixel || p > last_pixel) continue;
        const float weight = w.weights[weights + q * w.weight_per_column + p * w.weight_per_pixel];
        FLOWOPS_UNROLL for (int k = 0; k < kVectors; ++k) total[p][k] += weight * partner[k];
      }
    };
    const auto in_image = [&](int q) { return q >= w.column_begin && q < w.column_end; };
    // The band's two triangular ends are unrolled, so that nothing is multiplied by zero.
    FLOWOPS_UNROLL for (int q = 0; q < kPixels - 1; ++q) {
      if (in_image(q)) add(q, 0, q);
    }
    for (int q = std::max(kPixels - 1, w.column_begin); q < std::min(w.patch, w.column_end); ++q) {
      add(q, 0, kPixels - 1);
    }
    FLOWOPS_UNROLL for (int p = 1; p < kPixels; ++p) {
      if (in_image(w.patch - 1 + p)) add(w.patch - 1 + p, p, kPixels - 1);
    }
  }
  FLOWOPS_UNROLL for (int p = 0; p < kPixels; ++p) {
    FLOWOPS_UNROLL for (int k = 0; k < kVectors; ++k) {
      float* to = out + p * w.feature_per_column + channel + k * kLanes;
      kPartial ? StoreFirst(to, scale * total[p][k], channels) : Store(to, scale * total[p][k]);
    }
  }
}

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
  return w;
}

// Blocks that would overhang the last pixel or channel step back and recompute a few instead.
template <int kVectors, bool kPartial = false>
void GatherBanded(const CorrelationGeometry& g, const CpuCall& call, bool of_second) {
  const int channels = g.GroupChannels(), height = g.y.LatticeSize();
  const int block_channels = kPartial ? channels : kVectors * kLanes;
  const int64_t across = std::max(1, g.x.size / g.x.step / kTileColumns);
  const int64_t tasks = height * across * g.x.Lattices() * g.y.Lattices() * g.batch;
  const int64_t cycles =
      g.x.LatticeSize() / across * g.OutputChannels() * CeilDiv(channels, kLanes);
  call.threads.ParallelFor(tasks, cycles, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t tile = task / height % across, lattice = task / height / across;
      const int residue_x = lattice % g.x.Lattices(), n = lattice / g.x.Lattices() / g.y.Lattices();
      const int y = lattice / g.x.Lattices() % g.y.Lattices() + task % height * g.y.step;
      if (y >= g.y.size) continue;
      const int left = tile * kTileColumns;
      const int right = tile + 1 < across ? left + kTileColumns : g.x.LatticeSize(residue_x);
      for (int group = 0; group < g.groups; ++group) {
        for (int c = 0; c < channels; c += block_channels) {
          const int channel = group * channels + std::min(c, channels - block_channels);
          for (int u = left; u < right; u += kPixels) {
            const int x = residue_x + std::min(u, right - kPixels) * g.x.step;
            Window window = WindowAt(g, call, of_second, n, y, x);
            window.weight_origin += group;
            float* out = call.outputs[of_second].as() + g.Offset(n, y, x);
            GatherWindow<kVectors, kPartial>(window, channel, channels, g.scale, out);
          }
        }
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

void Gather(const CorrelationGeometry& g, const CpuCall& call, bool of_second) {
  const int vectors = g.GroupChannels() / kLanes;
  const bool banded = g.IsPointwise() && g.x.patch >= kPixels - 1 && g.x.size / g.x.step >= kPixels;
  if (!banded) return GatherDirectly(g, call, of_second);
  if (vectors == 0) return GatherBanded<1, true>(g, call, of_second);
  if constexpr (kRegisters >= 32) {
    if (vectors % 4 == 0 || vectors > 8) return GatherBanded<4>(g, call, of_second);
  }
  (vectors >= 2 ? GatherBanded<2> : GatherBanded<1>)(g, call, of_second);
}

}  // namespace
}  // namespace FLOWOPS_TARGET

template <>
void RunCpu<kTarget>(const CorrelationGrad& op, const CpuCall& call) {
  if (op.want_first) FLOWOPS_TARGET::Gather(op.geometry, call, false);
  if (op.want_second) FLOWOPS_TARGET::Gather(op.geometry, call, true);
}

}  // namespace flowops
