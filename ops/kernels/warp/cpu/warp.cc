// A thread owns runs of positions, or for the image's gradient a band of rows. These kernels
// sample images bilinearly. Up to four channels, a vector holds several pixels. With more, vectors
// run across channels.
#include "kernels/warp/warp.h"

#include <algorithm>

#include "core/kernel_choice.h"
#include "cpu/run_blocks.h"
#include "cpu/scatter.h"
#include "kernels/warp/cpu/add_tap.h"
#include "kernels/warp/cpu/colour_runs.h"
#include "kernels/warp/cpu/stencil_gather.h"
#include "kernels/warp/cpu/stencil_scatter.h"

namespace flowops {
namespace FLOWOPS_TARGET {
namespace {

bool IsBilinearImage(const Warp& op) { return op.stencil.taps == 2 && op.stencil.dimensions == 2; }

FlowRuns RunsOf(const WarpGeometry& warp, const CpuCall& call) {
  return {call.threads,
          {warp.batch, warp.rows, warp.columns},
          call.inputs[1].as(),
          4 + int64_t{warp.channels}};
}

RunBlocks BlocksOf(const WarpGeometry& warp, const FlowRun& run) {
  return {run, warp.height, warp.width, warp.channels, warp.relative};
}

// The taps of position i, under any border.
__attribute__((noinline)) WarpTaps FindTaps(const Warp& op, const FlowRun& run, int i) {
  const float dx = run.flow[2 * i], dy = run.flow[2 * i + 1];
  WarpTaps taps = op.geometry.TapsAt(run.x + i, run.y, dx, dy);
  if (op.is_plain) return taps;
  int columns[2], rows[2];
  float kept[2];
  const auto fold = [&](StencilAxis axis, int origin, float position, int (&places)[2]) {
    axis.stride = 1;
    return axis.Fold(Locate(origin * op.stencil.relative, position).index, position, places, kept);
  };
  const bool lands =
      fold(op.stencil.axes[0], run.x + i, dx, columns) && fold(op.stencil.axes[1], run.y, dy, rows);
  for (int tap = 0; tap < 4; ++tap) {
    taps.pixel[tap] = lands ? rows[tap / 2] * op.geometry.width + columns[tap % 2] : -1;
  }
  return taps;
}

class Sampler {
 public:
  Sampler(const Warp& op, const CpuCall& call)
      : op_(op),
        warp_(op.geometry),
        call_(call),
        row_size_(warp_.width * warp_.channels),
        pixels_(warp_.channels),
        zeros_(warp_.channels) {}

  void SampleFew(const FlowRun run) const {
    const RunBlocks blocks = BlocksOf(warp_, run);
    const QuadPixels pixels = pixels_;
    const int64_t channels = warp_.channels, row_size = row_size_;
    const float* image = ImageOf(run);
    alignas(64) float out[4 * kRunLength + kLanes];
    for (int i = 0, end = blocks.gathers ? run.length : 0; i < end; i += kQuads) {
      Vec taps[4];
      blocks.Gather(pixels, image, row_size, i, taps);
      const Vec x = Spread(&blocks.fraction_x[i]), y = Spread(&blocks.fraction_y[i]);
      pixels.Store(out + i * channels, Mix(Mix(taps[0], taps[1], x), Mix(taps[2], taps[3], x), y));
    }
    ForEachOther(run, blocks, [&](int i, const float* const* at) {
      const auto load = [&](int tap) { return LoadFirst<Quad>(at[tap], channels); };
      const Quad taps[4] = {load(0), load(1), load(2), load(3)};
      StoreFirst(out + i * channels, Blend(taps, blocks.fraction_x[i], blocks.fraction_y[i]),
                 channels);
    });
    WriteOut(out, run.length * channels, call_.outputs[0], run.first * channels);
  }

  void SampleColour(const FlowRun run) const {
    alignas(64) float out[kColours * kRunLength + kLanes];
    const float* image = ImageOf(run);
    SampleColourRun(warp_, run, image, out,
                    [&](int i) { SampleColourAt(run, i, image, out + kColours * i); });
    WriteOut(out, run.length * kColours, call_.outputs[0], run.first * kColours);
  }

  void SampleMany(const FlowRun run) const {
    const RunBlocks blocks = BlocksOf(warp_, run);
    const int64_t channels = warp_.channels, row_bytes = row_size_ * sizeof(float);
    const bool streams = StreamsPixels(call_.outputs[0], channels);
    float* out = call_.outputs[0].as() + run.first * channels;
    ForEachOther(run, blocks, [&](int i, const float* const* at) {
      const float x = blocks.fraction_x[i], y = blocks.fraction_y[i];
      ForEachVector(channels, [&](int c, auto load, auto store) {
        const Vec taps[4] = {load(at[0] + c), load(at[1] + c), load(at[2] + c), load(at[3] + c)};
        Prefetch(at[3] + c, row_bytes);
        const Vec value = Blend(taps, x, y);
        streams ? Stream(out + c, value) : store(out + c, value);
      });
      out += channels;
    });
  }

  void PositionsGradient(const FlowRun run) const {
    const RunBlocks blocks = BlocksOf(warp_, run);
    const int64_t channels = warp_.channels;
    const float *image = ImageOf(run), *gradient = call_.inputs[2].as() + run.first * channels;
    alignas(64) float out[2 * kRunLength];
    for (int first = 0; blocks.gathers && first < run.length; first += kLanes) {
      Vec along_x[4], along_y[4];
      FLOWOPS_UNROLL for (int k = 0; k < 4; ++k) {
        const int i = first + k * kQuads;
        Vec taps[4];
        blocks.Gather(pixels_, image, row_size_, i, taps);
        const Vec x = Spread(&blocks.fraction_x[i]), y = Spread(&blocks.fraction_y[i]);
        const Vec incoming = pixels_.Load(gradient, i, run.length);
        along_x[k] = pixels_.Trim(incoming * Mix(taps[1] - taps[0], taps[3] - taps[2], y));
        along_y[k] = pixels_.Trim(incoming * Mix(taps[2] - taps[0], taps[3] - taps[1], x));
      }
      StorePairs(out + 2 * first, SumQuads(along_x), SumQuads(along_y));
    }
    ForEachOther(run, blocks, [&](int i, const float* const* at) {
      Vec along_x{}, along_y{};
      ForEachVector(channels, [&](int c, auto load, auto) {
        const Vec taps[4] = {load(at[0] + c), load(at[1] + c), load(at[2] + c), load(at[3] + c)};
        Prefetch(at[3] + c, row_size_ * sizeof(float));
        Prefetch(gradient + i * channels + c, kStreamAhead);
        const Vec incoming = load(gradient + i * channels + c);
        along_x += incoming * SlopeX(taps, blocks.fraction_y[i]);
        along_y += incoming * SlopeY(taps, blocks.fraction_x[i]);
      });
      out[2 * i] = Sum(along_x);
      out[2 * i + 1] = Sum(along_y);
    });
    WriteOut(out, 2 * run.length, call_.outputs[1], 2 * run.first);
  }

  // The two outputs of WarpGradGrad that are gathers.
  void SlopesAndTwists(const FlowRun run) const {
    const RunBlocks blocks = BlocksOf(warp_, run);
    const int64_t channels = warp_.channels;
    const float *image = ImageOf(run), *gradient = call_.inputs[2].as() + run.first * channels;
    const float* direction = call_.inputs[3].as() + 2 * run.first;
    const Buffer &of_positions = call_.outputs[1], &slopes = call_.outputs[2];
    alignas(64) float few[4 * kRunLength + kLanes], twists[kRunLength];
    float* out = !slopes.data ? nullptr : channels <= 4 ? few : slopes.as() + run.first * channels;
    for (int first = 0; blocks.gathers && first < run.length; first += kLanes) {
      float dx[kLanes + 4] = {}, dy[kLanes + 4] = {};
      for (int i = 0; i < std::min(kLanes, run.length - first); ++i) {
        dx[i] = direction[2 * (first + i)];
        dy[i] = direction[2 * (first + i) + 1];
      }
      Vec products[4];
      FLOWOPS_UNROLL for (int k = 0; k < 4; ++k) {
        const int i = first + k * kQuads;
        Vec taps[4];
        blocks.Gather(pixels_, image, row_size_, i, taps);
        const Vec x = Spread(&blocks.fraction_x[i]), y = Spread(&blocks.fraction_y[i]);
        pixels_.Store(few + i * channels,
                      Spread(dx + k * kQuads) * Mix(taps[1] - taps[0], taps[3] - taps[2], y) +
                          Spread(dy + k * kQuads) * Mix(taps[2] - taps[0], taps[3] - taps[1], x));
        products[k] = pixels_.Trim(pixels_.Load(gradient, i, run.length) * Twist(taps));
      }
      Store(twists + first, SumQuads(products));
    }
    ForEachOther(run, blocks, [&](int i, const float* const* at) {
      const float x = blocks.fraction_x[i], y = blocks.fraction_y[i];
      const float dx = direction[2 * i], dy = direction[2 * i + 1];
      Vec products{};
      ForEachVector(channels, [&](int c, auto load, auto store) {
        const Vec taps[4] = {load(at[0] + c), load(at[1] + c), load(at[2] + c), load(at[3] + c)};
        products += load(gradient + i * channels + c) * Twist(taps);
        if (out) store(out + i * channels + c, dx * SlopeX(taps, y) + dy * SlopeY(taps, x));
      });
      twists[i] = Sum(products);
    });
    if (out == few) WriteOut(few, run.length * channels, slopes, run.first * channels);
    if (!of_positions.data) return;
    float* pair = of_positions.as() + 2 * run.first;
    for (int i = 0; i < run.length; ++i) {
      pair[2 * i] = twists[i] * direction[2 * i + 1];
      pair[2 * i + 1] = twists[i] * direction[2 * i];
    }
  }

 private:
  __attribute__((noinline)) void SampleColourAt(const FlowRun& run, int i, const float* image,
                                                float* out) const {
    const WarpTaps at = FindTaps(op_, run, i);
    const auto load = [&](int tap) {
      return at.pixel[tap] < 0 ? Quad{}
                               : LoadFirst<Quad>(image + at.pixel[tap] * kColours, kColours);
    };
    const Quad taps[4] = {load(0), load(1), load(2), load(3)};
    const Quad sample = Blend(taps, at.fraction_x, at.fraction_y);
    std::memcpy(out, &sample, kColours * sizeof(float));
  }
  static FLOWOPS_INLINE Vec Mix(Vec from, Vec to, Vec fraction) {
    return (1 - fraction) * from + fraction * to;
  }
  // Calls `body(i, taps)` for each position that `blocks` does not gather.
  template <class Body>
  FLOWOPS_INLINE void ForEachOther(const FlowRun& run, const RunBlocks& blocks, Body body) const {
    const float* image = ImageOf(run);
    const int64_t channels = warp_.channels, row_size = row_size_;
    blocks.ForEachOther(run.length, [&](int i) __attribute__((always_inline)) {
      const float* corner = image + blocks.offset[i];
      const float* taps[4];
      if (blocks.is_block[i]) {
        FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) taps[tap] =
            corner + tap / 2 * row_size + tap % 2 * channels;
      } else {
        const WarpTaps found = FindTaps(op_, run, i);
        FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) taps[tap] =
            found.pixel[tap] < 0 ? zeros_.data() : image + found.pixel[tap] * channels;
      }
      body(i, taps);
    });
  }
  const float* ImageOf(const FlowRun& run) const {
    return call_.inputs[0].as() + run.image * row_size_ * warp_.height;
  }

  const Warp& op_;
  const WarpGeometry warp_;
  const CpuCall& call_;
  const int64_t row_size_;
  const QuadPixels pixels_;
  const std::vector<float> zeros_;
};

// kChannels is 0 where the count is not a constant. With kSlopes, a tap's weight gives way to its
// slope in the position's `direction`.
template <int kChannels, bool kSlopes = false>
void AddTaps(const Warp& op, const FlowRun run, Rows band, const float* __restrict gradient,
             const float* __restrict direction, float* __restrict image) {
  const WarpGeometry& warp = op.geometry;
  const RunBlocks blocks = BlocksOf(warp, run);
  const int channels = kChannels ? kChannels : warp.channels, row_size = warp.width * channels;
  const int begin = band.begin * row_size, size = band.end * row_size - begin;
  for (int i = 0; i < run.length; ++i, gradient += channels) {
    const float x = blocks.fraction_x[i], y = blocks.fraction_y[i];
    const float dx = kSlopes ? direction[2 * i] : 0, dy = kSlopes ? direction[2 * i + 1] : 0;
    const auto weight = [&](int tap) {
      return kSlopes ? TapSlope(tap, x, y, dx, dy) : TapWeight(tap, x, y);
    };
    if (__builtin_expect(blocks.is_block[i] && Inside(blocks.offset[i] - begin, size - row_size),
                         true)) {
      float* corner = image + blocks.offset[i];
      for (int c = 0; c < channels; c += kLineFloats) {
        Prefetch(corner + row_size + c, row_size * sizeof(float));
        Prefetch(gradient + c, kStreamAhead);
      }
      FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) {
        AddTap(corner + tap / 2 * row_size + tap % 2 * channels, gradient, weight(tap), channels);
      }
    } else {
      const WarpTaps taps = FindTaps(op, run, i);
      for (int tap = 0; tap < 4; ++tap) {
        const int offset = taps.pixel[tap] * channels;
        if (Inside(offset - begin, size)) AddTap(image + offset, gradient, weight(tap), channels);
      }
    }
  }
}

void ImageGradient(const Warp& op, const CpuCall& call, const float* directions = nullptr) {
  const WarpGeometry& warp = op.geometry;
  const int64_t row_size = int64_t{warp.width} * warp.channels;
  const auto row = [&](int n, int y) {
    return call.outputs[0].as() + (n * warp.height + y) * row_size;
  };
  auto add = warp.channels == 2 ? AddTaps<2> : warp.channels == 3 ? AddTaps<3> : AddTaps<0>;
  if (directions) add = warp.channels == 3 ? AddTaps<3, true> : AddTaps<0, true>;
  BandScatter(RunsOf(warp, call), warp.height, 0, 1)
      .Run([&](int n, Rows rows) { std::fill(row(n, rows.begin), row(n, rows.end), 0.0f); },
           [&](const FlowRun& run, Rows band) {
             add(op, run, band, call.inputs[2].as() + run.first * warp.channels,
                 directions ? directions + 2 * run.first : nullptr, row(run.image, 0));
           });
}

void DifferentiatePlainly(const WarpGrad& op, const CpuCall& call) {
  // BandScatter takes a position to reach only the rows near it.
  if (op.want_image) op.is_plain ? ImageGradient(op, call) : ScatterStencils(op.stencil, call);
  if (!op.want_positions) return;
  const Sampler sampler(op, call);
  RunsOf(op.geometry, call).ForEach([&](const FlowRun& run) { sampler.PositionsGradient(run); });
}

void DifferentiateStencils(const WarpGrad& op, const CpuCall& call) {
  if (call.outputs[0].data) ScatterStencils(op.stencil, call);
  if (call.outputs[1].data) FindStencilSlopes(op.stencil, call);
}

}  // namespace
}  // namespace FLOWOPS_TARGET

using namespace FLOWOPS_TARGET;

template <>
void RunCpu<kTarget>(const Warp& op, const CpuCall& call) {
  const auto plainly = [&](void (Sampler::*sample)(FlowRun) const) {
    return [&, sample] {
      const Sampler sampler(op, call);
      RunsOf(op.geometry, call).ForEach([&](const FlowRun& run) { (sampler.*sample)(run); });
    };
  };
  const int channels = op.geometry.channels;
  ChooseKernel({
      {"warp/colour", IsBilinearImage(op) && TakesColourRuns(op.geometry), true,
       plainly(&Sampler::SampleColour)},
      {"warp/quads", IsBilinearImage(op) && channels <= 4, true, plainly(&Sampler::SampleFew)},
      {"warp/plain", IsBilinearImage(op) && channels > 4, true, plainly(&Sampler::SampleMany)},
      {"warp/stencils", true, true, [&] { SampleStencils(op.stencil, call); }},
  });
}

template <>
void RunCpu<kTarget>(const WarpLabels& op, const CpuCall& call) {
  SampleStencils(op.stencil, call);
}

template <>
void RunCpu<kTarget>(const WarpGrad& op, const CpuCall& call) {
  ChooseKernel({
      {"warp_grad/plain", IsBilinearImage(op), true, [&] { DifferentiatePlainly(op, call); }},
      {"warp_grad/stencils", true, true, [&] { DifferentiateStencils(op, call); }},
  });
}

template <>
void RunCpu<kTarget>(const WarpGradGrad& op, const CpuCall& call) {
  if (op.want_image) ImageGradient(op, call, call.inputs[3].as());
  if (!op.want_positions && !op.want_gradient) return;
  const Sampler sampler(op, call);
  RunsOf(op.geometry, call).ForEach([&](const FlowRun& run) { sampler.SlopesAndTwists(run); });
}

}  // namespace flowops
