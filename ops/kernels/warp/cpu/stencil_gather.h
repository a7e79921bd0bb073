// Samples and the positions' gradient, for every interpolation and border, of images and of
// volumes. A thread owns runs of positions. Vectors run across a pixel's channels, or with one
// channel across positions.
#pragma once

#include "cpu/simd_quads.h"
#include "kernels/warp/cpu/stencil_taps.h"

namespace flowops::FLOWOPS_TARGET {
namespace {

template <int K>
class RunReader {
 public:
  RunReader(const StencilGeometry& stencil, const CpuCall& call, const StencilRun& run)
      : stencil_(stencil),
        call_(call),
        run_(run),
        image_(call.inputs[0].as() + run.image * stencil.ImageSize()),
        ahead_(2 * sizeof(float) * stencil.axes[stencil.dimensions - 1].stride),
        taps_(stencil, call.inputs[1].as(), run) {}

  // Nearest sampling only moves bits, so that it serves integers too.
  void Sample() const {
    const int channels = stencil_.channels;
    const Buffer& samples = call_.outputs[0];
    if (channels > 4) {
      return SampleWide(samples.as() + run_.first * channels, StreamsPixels(samples, channels));
    }
    alignas(64) float out[4 * kRunLength];
    channels == 1 ? SampleGrey(out) : ReadsQuads() ? SampleQuads(out) : SampleWide(out, false);
    WriteOut(out, run_.length * channels, samples, run_.first * channels);
  }

  void FindSlopes() const {
    const int dimensions = stencil_.dimensions;
    const bool reads_quads = ReadsQuads();
    alignas(64) float out[kMostAxes * kRunLength];
    for (int i = 0; i < run_.length; i += kLanes) {
      Values products;  // of each tap's pixel with the incoming gradient
      stencil_.channels == 1 ? MultiplyGrey(i, products) : Multiply(i, reads_quads, products);
      AxisWeights<K, Vec> weights[kMostAxes];
      FLOWOPS_UNROLL for (int axis = 0; axis < kAxes; ++axis) {
        const AxisTaps<K>& along = taps_.axes[axis];
        weights[axis] = along.WeightsOf(stencil_.axes[axis], stencil_.cubic_slope,
                                        LoadInts(along.firsts + i), Load(along.fractions + i));
      }
      Vec slopes[kMostAxes];
      SurfaceSlopes(weights, products, slopes);
      for (Vec& slope : slopes) slope = LoadInts(taps_.lands + i) ? slope : Vec{};
      dimensions == 2 ? StorePairs(out + 2 * i, slopes[0], slopes[1])
                      : StoreTriples(out + 3 * i, slopes);
    }
    WriteOut(out, run_.length * dimensions, call_.outputs[1], run_.first * dimensions);
  }

 private:
  static constexpr int kRows = RunTaps<K>::kRows, kAxes = kPlanesOf<K> == 1 ? 2 : 3;
  using Values = Vec[kPlanesOf<K>][K][K];

  // Whether a pixel may be read as a whole Quad, with some of the next.
  bool ReadsQuads() const {
    return stencil_.channels <= 4 && !taps_.Passes(stencil_.ImageSize() - 4);
  }

  // Taps wander over too many rows for the hardware to foresee them.
  FLOWOPS_INLINE void PrefetchBeyond(const float* tap) const { Prefetch(tap, ahead_); }

  // Weighs `tap(row, x)` by `weight(axis, k)`.
  template <class Tap, class Weight>
  static FLOWOPS_INLINE auto Blend(Tap tap, Weight weight) {
    const auto along = [&](int axis, auto value) __attribute__((always_inline)) {
      auto sum = value(0);
      if constexpr (K > 1) sum *= weight(axis, 0);
      FLOWOPS_UNROLL for (int k = 1; k < K; ++k) sum += weight(axis, k) * value(k);
      return sum;
    };
    const auto plane = [&](int z) __attribute__((always_inline)) {
      return along(1, [&](int y) __attribute__((always_inline)) {
        return along(0, [&](int x) { return tap(z * K + y, x); });
      });
    };
    return kAxes == 3 ? along(2, plane) : plane(0);
  }

  // The taps of one position, in registers.
  struct Stencil {
    FLOWOPS_INLINE Stencil(const RunTaps<K>& taps, const float* image, int i) {
      FLOWOPS_UNROLL for (int row = 0; row < kRows; ++row) rows[row] = image + taps.Row(row, i);
      FLOWOPS_UNROLL for (int x = 0; x < K; ++x) columns[x] = taps.Column(x, i);
      if constexpr (K == 1) return;
      FLOWOPS_UNROLL for (int k = 0; k < kAxes * K; ++k) {
        weights[k / K][k % K] = taps.axes[k / K].weights[k % K][i];
      }
    }
    FLOWOPS_INLINE const float* At(int row, int x) const { return rows[row] + columns[x]; }
    FLOWOPS_INLINE const float* Last() const { return At(kRows - 1, K - 1); }
    template <class Read>
    FLOWOPS_INLINE auto Blend(int channel, Read load) const {
      return RunReader::Blend([&](int row, int x) { return load(At(row, x) + channel); },
                              [&](int axis, int k) { return weights[axis][k]; });
    }

    const float* rows[kRows];
    int64_t columns[K];
    float weights[kAxes][K];
  };

  __attribute__((noinline)) void SampleQuads(float* __restrict out) const {
    const int64_t channels = stencil_.channels;
    for (int i = 0; i < taps_.length; ++i, out += channels) {
      const Stencil stencil(taps_, image_, i);
      PrefetchBeyond(stencil.Last());
      const auto load = [](const float* from) { return Load<Quad>(from); };
      Store(out, __builtin_expect(taps_.lands[i] != 0, true) ? stencil.Blend(0, load) : Quad{});
    }
  }

  __attribute__((noinline)) void SampleWide(float* __restrict out, bool streams) const {
    const int channels = stencil_.channels;
    for (int i = 0; i < taps_.length; ++i, out += channels) {
      const Stencil stencil(taps_, image_, i);
      const bool lands = taps_.lands[i];
      ForEachVector(channels, [&](int c, auto load, auto store) __attribute__((always_inline)) {
        PrefetchBeyond(stencil.Last() + c);
        const Vec value = lands ? stencil.Blend(c, load) : Vec{};
        streams ? Stream(out + c, value) : store(out + c, value);
      });
    }
  }

  // The taps of a vector of positions from i on. Away from the sides, a row is one load.
  FLOWOPS_INLINE void GatherGrey(int i, Values& values) const {
    for (int at = i; at < i + kLanes; at += 4) {
      PrefetchBeyond(image_ + taps_.Row(kRows - 1, at) + taps_.Column(K - 1, at));
    }
    const IntVec left = taps_.Columns(0, i);
    const bool is_whole = K > 1 && !Any((taps_.Columns(K - 1, i) != left + (K - 1)) |
                                        (left > stencil_.axes[0].size - 4));
    if (!is_whole) return GatherGreyTaps(i, values);
    alignas(64) int starts[kRows][kLanes];
    FLOWOPS_UNROLL for (int row = 0; row < kRows; ++row) {
      Store(starts[row], taps_.Rows(row, i) + left);
    }
#pragma GCC unroll 1
    for (int row = 0; row < kRows; ++row) {
      Vec quads[4], taps[4];
      FLOWOPS_UNROLL for (int k = 0; k < 4; ++k) {
        quads[k] = GatherQuads([&](int q) { return image_ + starts[row][k * kQuads + q]; });
      }
      SplitQuads(quads, taps);
      FLOWOPS_UNROLL for (int x = 0; x < K; ++x) values[row / K][row % K][x] = taps[x];
    }
  }

  __attribute__((noinline)) void GatherGreyTaps(int i, Values& values) const {
#pragma GCC unroll 1
    for (int tap = 0; tap < kRows * K; ++tap) {
      alignas(64) int offsets[kLanes];
      Store(offsets, taps_.Rows(tap / K, i) + taps_.Columns(tap % K, i));
      Vec value{};
      FLOWOPS_UNROLL for (int lane = 0; lane < kLanes; ++lane) value[lane] = image_[offsets[lane]];
      values[tap / K / K][tap / K % K][tap % K] = value;
    }
  }

  __attribute__((noinline)) void SampleGrey(float* __restrict out) const {
    for (int i = 0; i < taps_.length; i += kLanes) {
      Values values;
      GatherGrey(i, values);
      const Vec sample =
          Blend([&](int row, int x) { return values[row / K][row % K][x]; },
                [&](int axis, int k) { return Load(taps_.axes[axis].weights[k] + i); });
      Store(out + i, LoadInts(taps_.lands + i) ? sample : Vec{});
    }
  }

  const float* Incoming(int i) const {
    return call_.inputs[2].as() + (run_.first + i) * stencil_.channels;
  }

  FLOWOPS_INLINE void MultiplyGrey(int i, Values& products) const {
    GatherGrey(i, products);
    const Vec incoming = LoadFirst(Incoming(i), std::min(kLanes, run_.length - i));
    FLOWOPS_UNROLL for (int tap = 0; tap < kRows * K; ++tap) {
      products[tap / K / K][tap / K % K][tap % K] *= incoming;
    }
  }

  // Each product is left as a Quad, so that a vector of positions is summed at once.
  __attribute__((noinline)) void Multiply(int first, bool reads_quads, Values& products) const {
    const int channels = stencil_.channels, count = std::min(kLanes, run_.length - first);
    alignas(64) float parts[kRows * K][4 * kLanes];
    if (count < kLanes) std::memset(parts, 0, sizeof parts);
    const float* gradient = Incoming(first);
    for (int i = 0; i < count; ++i, gradient += channels) {
      const Stencil stencil(taps_, image_, first + i);
      if (reads_quads) {
        PrefetchBeyond(stencil.Last());
        const Quad incoming = LoadFirst<Quad>(gradient, channels);
        FLOWOPS_UNROLL for (int tap = 0; tap < kRows * K; ++tap) {
          Store(parts[tap] + 4 * i, incoming * Load<Quad>(stencil.At(tap / K, tap % K)));
        }
        continue;
      }
      for (int c = 0; c < channels; c += kLineFloats) {
        PrefetchBeyond(stencil.Last() + c);
        Prefetch(gradient + c, kStreamAhead);
      }
      constexpr int kAtOnce = 8;  // sums that fit the registers
      FLOWOPS_UNROLL for (int tap = 0; tap < kRows * K; tap += kAtOnce) {
        Vec sums[kAtOnce] = {};
        ForEachVector(channels, [&](int c, auto load, auto) __attribute__((always_inline)) {
          const Vec incoming = load(gradient + c);
          FLOWOPS_UNROLL for (int k = 0; k < kAtOnce; ++k) {
            sums[k] += incoming * load(stencil.At((tap + k) / K, k % K) + c);
          }
        });
        FLOWOPS_UNROLL for (int k = 0; k < kAtOnce; ++k) {
          Store(parts[tap + k] + 4 * i, SumToQuad(sums[k]));
        }
      }
    }
    const IntVec counts = LaneNumbers() % 4 < (reads_quads ? channels : 4);
    for (int tap = 0; tap < kRows * K; ++tap) {
      Vec quads[4];
      FLOWOPS_UNROLL for (int k = 0; k < 4; ++k) {
        quads[k] = counts ? Load(parts[tap] + k * kLanes) : Vec{};
      }
      products[tap / K / K][tap / K % K][tap % K] = SumQuads(quads);
    }
  }

  const StencilGeometry& stencil_;
  const CpuCall& call_;
  const StencilRun run_;
  const float* const image_;
  const int64_t ahead_;  // the bytes of two rows of an image, or slices of a volume
  const RunTaps<K> taps_;
};

void SampleStencils(const StencilGeometry& stencil, const CpuCall& call) {
  const StencilRuns runs(stencil);
  runs.ForEach(call.threads, [&](int number) {
    stencil.WithTaps([&](auto taps) { RunReader<taps>(stencil, call, runs.At(number)).Sample(); });
  });
}

void FindStencilSlopes(const StencilGeometry& stencil, const CpuCall& call) {
  const Buffer& slopes = call.outputs[1];
  if (stencil.taps == 1) return std::fill(slopes.as(), slopes.as() + slopes.elements, 0.0f);
  const StencilRuns runs(stencil);
  runs.ForEach(call.threads, [&](int number) {
    stencil.taps == 2 ? RunReader<2>(stencil, call, runs.At(number)).FindSlopes()
                      : RunReader<4>(stencil, call, runs.At(number)).FindSlopes();
  });
}

}  // namespace
}  // namespace flowops::FLOWOPS_TARGET
