// The CPU kernels that take every interpolation and border, of images and of volumes. A thread owns
// runs of positions, or for the image's gradient a band of the image. Vectors run across positions
// to list the taps and their weights, and then across channels to use them.
#pragma once

#include <algorithm>
#include <climits>
#include <vector>

#include "cpu/simd_positions.h"
#include "cpu/simd_streams.h"
#include "kernels/warp/cpu/add_tap.h"
#include "kernels/warp/stencil.h"

namespace flowops::FLOWOPS_TARGET {
namespace {

constexpr int kStencilRun = 64, kMostTaps = 16;

// Successive positions of one image. Relative ones lie in one row.
struct StencilRun {
  int image, length;
  int origin[kMostAxes];
  int64_t first;  // among the positions of the whole batch
};

class StencilRuns {
 public:
  explicit StencilRuns(const StencilGeometry& stencil)
      : stencil_(stencil),
        columns_(std::max(stencil.relative ? stencil.axes[0].size : stencil.count, 1)),
        per_row_(CeilDiv(columns_, kStencilRun)) {}

  int PerImage() const { return stencil_.count / columns_ * per_row_; }
  int64_t CyclesPerRun() const {
    return int64_t{std::min(columns_, kStencilRun)} * stencil_.taps * (8 + stencil_.channels);
  }

  // Runs are numbered through the whole batch.
  StencilRun At(int number) const {
    const int row = number / per_row_, x = number % per_row_ * kStencilRun;
    const int height = stencil_.axes[1].size, depth = stencil_.axes[2].size;
    StencilRun run{
        number / PerImage(), std::min(kStencilRun, columns_ - x), {}, int64_t{row} * columns_ + x};
    if (stencil_.relative) {
      run.origin[0] = x, run.origin[1] = row % height, run.origin[2] = row / height % depth;
    }
    return run;
  }

  // Calls `body(number)` for every run. It may stream its results.
  template <class Body>
  void ForEach(const Threads& threads, Body body) const {
    threads.ParallelFor(stencil_.batch * PerImage(), CyclesPerRun(), [&](int64_t at, int64_t end) {
      for (; at < end; ++at) body(at);
      FinishStreams();
    });
  }

 private:
  const StencilGeometry& stencil_;
  const int columns_, per_row_;
};

// The taps of a vector of positions along one axis.
template <int K>
struct AxisTaps {
  // Clears `lands` for a position that reads nothing.
  __attribute__((noinline)) void Find(const StencilAxis& axis, IntVec origin, Vec position,
                                      float cubic_slope, AxisWeights<K, Vec>& weights,
                                      IntVec& lands) {
    const Cells cells = Locate(origin, position);
    const IntVec first =
        K == 1 ? cells.index - (cells.fraction >= 0.5f) : cells.index - (K / 2 - 1);
    weights.Set(cells.fraction, cubic_slope);
    for (int k = 0; k < K; ++k) offsets[k] = Offsets(first + k, axis.stride, IntVec{}, 0);
    const IntVec held = Inside(first, std::max(axis.size - K + 1, 0));
    if (Sum(held ? Vec{} : Vec{} + 1) == 0) return;
#pragma GCC unroll 1
    for (int lane = 0; lane < kLanes; ++lane) {
      if (held[lane]) continue;
      int folded[K];
      float kept[K];
      if (!axis.Fold(first[lane], position[lane], folded, kept)) lands[lane] = 0;
      for (int k = 0; k < K; ++k) offsets[k][lane] = folded[k], weights.kept[k][lane] = kept[k];
    }
    weights.DropOthers();
  }

  IntVec offsets[K];
};

// The taps of a run's positions, with x the fastest and z the slowest.
struct TapList {
  template <int K>
  using Weights = AxisWeights<K, Vec>[kStencilRun / kLanes][kMostAxes];

  template <int K>
  __attribute__((noinline)) void Fill(const StencilGeometry& stencil, const float* positions,
                                      const StencilRun& run, Weights<K>& axes) {
    const int dimensions = stencil.dimensions, planes = dimensions == 3 ? kPlanesOf<K> : 1;
    count = planes * K * K;
    for (int i = 0; i < run.length; i += kLanes) {
      Vec position[kMostAxes];
      LoadPositions(positions + (run.first + i) * dimensions, dimensions, run.length - i, position);
      AxisWeights<K, Vec>(&along)[kMostAxes] = axes[i / kLanes];
      AxisTaps<K> taps[kMostAxes];
      IntVec landed = ~IntVec{};
      taps[2] = {};
      along[2].Set(Vec{}, 0);
      for (int axis = 0; axis < dimensions; ++axis) {
        const IntVec steps = axis == 0 && stencil.relative ? i + LaneNumbers() : IntVec{};
        taps[axis].Find(stencil.axes[axis], run.origin[axis] + steps, position[axis],
                        stencil.cubic_slope, along[axis], landed);
      }
      Store(lands + i, landed);
      for (int row = 0; row < planes * K; ++row) {
        const IntVec offset = taps[2].offsets[row / K] + taps[1].offsets[row % K];
        const Vec weight =
            along[1].weights[row % K] * (kPlanesOf<K> > 1 ? along[2].weights[row / K] : Vec{} + 1);
        for (int x = 0; x < K; ++x) {
          Store(offsets[row * K + x] + i, offset + taps[0].offsets[x]);
          Store(weights[row * K + x] + i, weight * along[0].weights[x]);
        }
      }
    }
  }

  void Fill(const StencilGeometry& stencil, const float* positions, const StencilRun& run) {
    stencil.WithTaps([&](auto taps) {
      Weights<taps> axes;
      Fill<taps>(stencil, positions, run, axes);
    });
  }

  // Lanes past `count` are 0.
  static void LoadPositions(const float* from, int dimensions, int count, Vec (&to)[kMostAxes]) {
    Prefetch(from, kStreamAhead);
    if (dimensions == 2) return LoadPairs(from, count, to[0], to[1]);
    Vec parts[3];
    for (int part = 0; part < 3; ++part) {
      const int floats = std::clamp(3 * count - part * kLanes, 0, kLanes);
      parts[part] = LoadFirst(from + (floats ? part * kLanes : 0), floats);
    }
    FLOWOPS_UNROLL for (int axis = 0; axis < 3; ++axis) {
      const IntVec picks = 3 * LaneNumbers() + axis;
      to[axis] = Permute(Permute(parts[0], parts[1], picks & (2 * kLanes - 1)), parts[2],
                         picks < 2 * kLanes ? LaneNumbers() : picks - kLanes);
    }
  }

  alignas(64) int offsets[kMostTaps][kStencilRun];
  float weights[kMostTaps][kStencilRun];
  int lands[kStencilRun];  // 0 for a position that reads nothing
  int count;
};

// How a pixel's channels are read: as one float, as one quad, or as whole and partial vectors.
template <class V>
struct PixelReader {
  // Calls `body(channel, load, store)` for each part of a pixel.
  template <class Body>
  FLOWOPS_INLINE void ForEachPart(Body body) const {
    if constexpr (std::is_same_v<V, float>) {
      body(0, [](const float* from) { return *from; }, [](float* to, V value) { *to = value; });
    } else {
      ForEachVector<V>(channels, body);
    }
  }
  static FLOWOPS_INLINE float Total(V value) {
    if constexpr (std::is_same_v<V, float>) {
      return value;
    } else {
      return Sum(value);
    }
  }

  // Taps come in fours, which gives four independent sums.
  __attribute__((noinline)) void Blend(const TapList& taps, int length, const float* image,
                                       float* out) const {
    for (int i = 0; i < length; ++i, out += channels) {
      const int count = taps.lands[i] ? taps.count : 0;
      ForEachPart([&](int c, auto load, auto store) {
        V sums[4] = {};
        for (int tap = 0; tap < count; tap += 4) {
          FLOWOPS_UNROLL for (int k = 0; k < 4; ++k) {
            sums[k] += taps.weights[tap + k][i] * load(image + c + taps.offsets[tap + k][i]);
          }
        }
        store(out + c, (sums[0] + sums[1]) + (sums[2] + sums[3]));
      });
    }
  }

  // The product of each tap's pixel with its position's incoming gradient.
  __attribute__((noinline)) void Multiply(const TapList& taps, int length, const float* image,
                                          const float* gradient,
                                          float (&products)[kMostTaps][kStencilRun]) const {
    for (int i = 0; i < length; ++i, gradient += channels) {
      for (int tap = 0; tap < taps.count; tap += 4) {
        V sums[4] = {};
        ForEachPart([&](int c, auto load, auto) {
          const V incoming = load(gradient + c);
          FLOWOPS_UNROLL for (int k = 0; k < 4; ++k) {
            sums[k] += incoming * load(image + c + taps.offsets[tap + k][i]);
          }
        });
        FLOWOPS_UNROLL for (int k = 0; k < 4; ++k) products[tap + k][i] = Total(sums[k]);
      }
    }
  }

  int channels;
};

template <class Body>
void WithPixelReader(int channels, Body body) {
  if (channels == 1) return body(PixelReader<float>{1});
  if (channels <= 4) return body(PixelReader<Quad>{channels});
  body(PixelReader<Vec>{channels});
}

// Moves bits, so that it serves integers too.
void CopyNearest(const TapList& taps, int length, int channels, const float* image, float* out) {
  for (int i = 0; i < length; ++i, out += channels) {
    if (!taps.lands[i]) {
      std::memset(out, 0, channels * sizeof(float));
    } else if (channels <= 4) {
      StoreFirst(out, LoadFirst<Quad>(image + taps.offsets[0][i], channels), channels);
    } else {
      std::memcpy(out, image + taps.offsets[0][i], channels * sizeof(float));
    }
  }
}

void SampleStencils(const StencilGeometry& stencil, const CpuCall& call) {
  const StencilRuns runs(stencil);
  runs.ForEach(call.threads, [&](int number) {
    const StencilRun run = runs.At(number);
    const float* image = call.inputs[0].as() + run.image * stencil.ImageSize();
    float* out = call.outputs[0].as() + run.first * stencil.channels;
    TapList taps;
    taps.Fill(stencil, call.inputs[1].as(), run);
    if (taps.count == 1) return CopyNearest(taps, run.length, stencil.channels, image, out);
    WithPixelReader(stencil.channels, [&](auto read) { read.Blend(taps, run.length, image, out); });
  });
}

template <int K>
void StencilSlopes(const StencilGeometry& stencil, const CpuCall& call, const StencilRun& run) {
  TapList taps;
  TapList::Weights<K> axes;
  taps.Fill<K>(stencil, call.inputs[1].as(), run, axes);
  alignas(64) float products[kMostTaps][kStencilRun];
  if (run.length < kStencilRun || taps.count < kPlanesOf<K> * K * K) {
    std::memset(products, 0, kPlanesOf<K> * K * K * sizeof products[0]);
  }
  WithPixelReader(stencil.channels, [&](auto read) {
    read.Multiply(taps, run.length, call.inputs[0].as() + run.image * stencil.ImageSize(),
                  call.inputs[2].as() + run.first * stencil.channels, products);
  });
  float* out = call.outputs[1].as() + run.first * stencil.dimensions;
  for (int i = 0; i < run.length; i += kLanes) {
    Vec values[kPlanesOf<K>][K][K], slopes[kMostAxes];
    for (int tap = 0; tap < kPlanesOf<K> * K * K; ++tap) {
      values[tap / K / K][tap / K % K][tap % K] = Load(products[tap] + i);
    }
    SurfaceSlopes(axes[i / kLanes], values, slopes);
    const int lanes = std::min(kLanes, run.length - i);
    for (int axis = 0; axis < stencil.dimensions; ++axis) {
      const Vec slope = LoadInts(taps.lands + i) ? slopes[axis] : Vec{};
#pragma GCC unroll 1
      for (int lane = 0; lane < lanes; ++lane) {
        out[(i + lane) * stencil.dimensions + axis] = slope[lane];
      }
    }
  }
}

// Elements of one image.
struct Band {
  int begin, end;
};

// kChannels is 0 where the count is not a constant.
template <int kChannels>
void AddStencils(const TapList& taps, int length, int any_channels, Band band,
                 const float* __restrict gradient, float* __restrict image) {
  const int channels = kChannels ? kChannels : any_channels, count = taps.count;
  for (int i = 0; i < length; ++i, gradient += channels) {
    if (!taps.lands[i]) continue;
    for (int tap = 0; tap < count; ++tap) {
      const int offset = taps.offsets[tap][i];
      if (Inside(offset - band.begin, band.end - band.begin)) {
        AddTap(image + offset, gradient, taps.weights[tap][i], channels);
      }
    }
  }
}

// The least and the greatest offset of the run's taps, or an empty band.
Band Reach(const TapList& taps, int length) {
  IntVec least = IntVec{} + INT_MAX, most = IntVec{} - 1;
  for (int i = 0; i < length; i += kLanes) {
    const IntVec counts = LoadInts(taps.lands + i) & (i + LaneNumbers() < length);
    for (int tap = 0; tap < taps.count; ++tap) {
      const IntVec offset = LoadInts(taps.offsets[tap] + i);
      least = counts & (offset < least) ? offset : least;
      most = counts & (offset > most) ? offset : most;
    }
  }
  Band band{INT_MAX, 0};
  for (int lane = 0; lane < kLanes; ++lane) {
    band = {std::min(band.begin, least[lane]), std::max(band.end, most[lane] + 1)};
  }
  return band;
}

// Each band visits in order the runs that reach it, so no thread count changes a sum.
void ScatterStencils(const StencilGeometry& stencil, const CpuCall& call) {
  const StencilRuns runs(stencil);
  const int channels = stencil.channels, per_image = runs.PerImage();
  const int64_t pixels = stencil.ImageSize() / channels;
  const int64_t bands = std::min<int64_t>(pixels, CeilDiv(call.threads.count, stencil.batch));
  std::vector<Band> reached(stencil.batch * per_image, Band{0, INT_MAX});
  if (bands > 1) {
    runs.ForEach(call.threads, [&](int number) {
      const StencilRun run = runs.At(number);
      TapList taps;
      taps.Fill(stencil, call.inputs[1].as(), run);
      reached[number] = Reach(taps, run.length);
    });
  }
  const auto add = channels == 1 ? AddStencils<1> : channels == 3 ? AddStencils<3> : AddStencils<0>;
  const int64_t cycles = (runs.CyclesPerRun() * per_image + pixels) / bands + 1;
  call.threads.ParallelFor(stencil.batch * bands, cycles, [&](int64_t task, int64_t end) {
    for (; task < end; ++task) {
      const int image = task / bands;
      const Band band{static_cast<int>(pixels * (task % bands) / bands * channels),
                      static_cast<int>(pixels * (task % bands + 1) / bands * channels)};
      float* sums = call.outputs[0].as() + image * stencil.ImageSize();
      std::fill(sums + band.begin, sums + band.end, 0.0f);
      for (int number = image * per_image; number < (image + 1) * per_image; ++number) {
        if (reached[number].begin >= band.end || reached[number].end <= band.begin) continue;
        const StencilRun run = runs.At(number);
        TapList taps;
        taps.Fill(stencil, call.inputs[1].as(), run);
        add(taps, run.length, channels, band, call.inputs[2].as() + run.first * channels, sums);
      }
    }
  });
}

void DifferentiateStencils(const StencilGeometry& stencil, const CpuCall& call) {
  if (call.outputs[0].data) ScatterStencils(stencil, call);
  const Buffer& slopes = call.outputs[1];
  if (!slopes.data) return;
  if (stencil.taps == 1) return std::fill(slopes.as(), slopes.as() + slopes.elements, 0.0f);
  const StencilRuns runs(stencil);
  const auto find = stencil.taps == 2 ? StencilSlopes<2> : StencilSlopes<4>;
  runs.ForEach(call.threads, [&](int number) { find(stencil, call, runs.At(number)); });
}

}  // namespace
}  // namespace flowops::FLOWOPS_TARGET
