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
  __attribute__((noinline)) void Find(const StencilAxis& __restrict axis, IntVec origin,
                                      Vec position, float cubic_slope, AxisWeights<K, Vec>& weights,
                                      IntVec& lands) {
    const Cells cells = Locate(origin, position);
    const IntVec first =
        K == 1 ? cells.index - (cells.fraction >= 0.5f) : cells.index - (K / 2 - 1);
    weights.Set(cells.fraction, cubic_slope);
    for (int k = 0; k < K; ++k) offsets[k] = Offsets(first + k, axis.stride, IntVec{}, 0);
    if (!axis.period) {  // Fold, for all lanes at once
      for (int k = 0; k < K; ++k) {
        const IntVec place = first + k, inside = Inside(place, axis.size);
        offsets[k] = inside ? offsets[k] : (place > 0) & ((axis.size - 1) * axis.stride);
        if (!axis.clamps) weights.kept[k] = inside ? weights.kept[k] : Vec{};
      }
      lands &= axis.clamps ? position == position : (first > -K) & (first < axis.size);
      return weights.DropOthers();
    }
    const IntVec held = Inside(first, std::max(axis.size - K + 1, 0));
    if (Sum(held ? Vec{} : Vec{} + 1) == 0) return;
#pragma GCC unroll 1
    for (int lane = 0; lane < kLanes; ++lane) {
      if (held[lane]) continue;
      int folded[K];
      float kept[K];
      if (!axis.Fold(first[lane], position[lane], folded, kept)) lands[lane] = 0;
      for (int k = 0; k < K; ++k) offsets[k][lane] = folded[k];
    }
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
      parts[part] = floats == kLanes ? Load(from + part * kLanes)
                                     : LoadFirst(from + (floats ? part * kLanes : 0), floats);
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

// Lane i is image[offsets[i]].
FLOWOPS_INLINE Vec GatherFloats(const float* image, const int* offsets) {
  Vec values{};
  FLOWOPS_UNROLL for (int lane = 0; lane < kLanes; ++lane) values[lane] = image[offsets[lane]];
  return values;
}

// For one channel, vectors stay across positions.
struct GreyReader {
  __attribute__((noinline)) void Blend(const TapList& taps, int length, const float* image,
                                       float* out) const {
    for (int i = 0; i < length; i += kLanes) {
      Vec sum{};
      for (int tap = 0; tap < taps.count; ++tap) {
        sum += Load(taps.weights[tap] + i) * GatherFloats(image, taps.offsets[tap] + i);
      }
      Store(out + i, LoadInts(taps.lands + i) ? sum : Vec{});
    }
  }

  __attribute__((noinline)) void Multiply(const TapList& taps, int length, const float* image,
                                          const float* gradient,
                                          float (&products)[kMostTaps][kStencilRun]) const {
    for (int i = 0; i < length; i += kLanes) {
      const Vec incoming = LoadFirst(gradient + i, std::min(kLanes, length - i));
      for (int tap = 0; tap < taps.count; ++tap) {
        Store(products[tap] + i, incoming * GatherFloats(image, taps.offsets[tap] + i));
      }
    }
  }
};

// Reads a pixel's channels as one Quad, or as whole and partial Vecs.
template <class V>
struct PixelReader {
  template <class Body>
  FLOWOPS_INLINE void ForEachPart(Body body) const {
    if constexpr (std::is_same_v<V, Quad> && kLanes > 4) {
      // A partial store is slow on some processors, so `out` has room for a whole one.
      body(
          0, [&](const float* from) { return LoadFirst<Quad>(from, channels); },
          [](float* to, V value) { Store(to, value); });
    } else {
      ForEachVector<V>(channels, body);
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
        FLOWOPS_UNROLL for (int k = 0; k < 4; ++k) products[tap + k][i] = Sum(sums[k]);
      }
    }
  }

  int channels;
};

template <class Body>
void WithPixelReader(int channels, Body body) {
  if (channels == 1) return body(GreyReader{});
  if (channels <= 4) return body(PixelReader<Quad>{channels});
  body(PixelReader<Vec>{channels});
}

// Moves bits, so that it serves integers too. Up to four channels, it writes whole quads.
void CopyNearest(const TapList& taps, int length, int channels, const float* image, float* out) {
  for (int i = 0; i < length; ++i, out += channels) {
    const float* pixel = image + taps.offsets[0][i];
    if (channels <= 4) {
      Store(out, taps.lands[i] ? LoadFirst<Quad>(pixel, channels) : Quad{});
    } else if (taps.lands[i]) {
      std::memcpy(out, pixel, channels * sizeof(float));
    } else {
      std::memset(out, 0, channels * sizeof(float));
    }
  }
}

void SampleStencils(const StencilGeometry& stencil, const CpuCall& call) {
  const StencilRuns runs(stencil);
  const int channels = stencil.channels;
  runs.ForEach(call.threads, [&](int number) {
    const StencilRun run = runs.At(number);
    const float* image = call.inputs[0].as() + run.image * stencil.ImageSize();
    alignas(64) float few[4 * kStencilRun];
    float* out = channels <= 4 ? few : call.outputs[0].as() + run.first * channels;
    TapList taps;
    taps.Fill(stencil, call.inputs[1].as(), run);
    if (taps.count == 1) {
      CopyNearest(taps, run.length, channels, image, out);
    } else {
      WithPixelReader(channels, [&](auto read) { read.Blend(taps, run.length, image, out); });
    }
    if (out == few) WriteOut(few, run.length * channels, call.outputs[0], run.first * channels);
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
  alignas(64) float out[kMostAxes * kStencilRun];
  for (int i = 0; i < run.length; i += kLanes) {
    Vec values[kPlanesOf<K>][K][K], slopes[kMostAxes];
    for (int tap = 0; tap < kPlanesOf<K> * K * K; ++tap) {
      values[tap / K / K][tap / K % K][tap % K] = Load(products[tap] + i);
    }
    SurfaceSlopes(axes[i / kLanes], values, slopes);
    for (Vec& slope : slopes) slope = LoadInts(taps.lands + i) ? slope : Vec{};
    if (stencil.dimensions == 2) {
      StorePairs(out + 2 * i, slopes[0], slopes[1]);
      continue;
    }
    FLOWOPS_UNROLL for (int e = 0; e < 3 * kLanes; ++e) out[3 * i + e] = slopes[e % 3][e / 3];
  }
  WriteOut(out, run.length * stencil.dimensions, call.outputs[1], run.first * stencil.dimensions);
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
#pragma GCC unroll 4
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
