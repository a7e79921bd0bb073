// Taps are found with vectors across positions, and applied with vectors across channels.
#include <algorithm>

#include "common/scatter.h"
#include "common/simd.h"
#include "warp/warp.h"

namespace flowops {
namespace FLOWOPS_TARGET {
namespace {

constexpr int kSegmentLength = 128;

int SegmentsPerImage(const WarpGeometry& warp) {
  return warp.rows * CeilDiv(warp.columns, kSegmentLength);
}

int64_t CyclesPerSegment(const WarpGeometry& warp) {
  return int64_t{std::min(warp.columns, kSegmentLength)} * (10 + warp.channels);
}

// The taps of a run of positions within one row.
struct Segment {
  Segment(const WarpGeometry warp, const float* positions, int image, int segment) {
    const int per_row = CeilDiv(warp.columns, kSegmentLength);
    const int y = segment / per_row, x = segment % per_row * kSegmentLength;
    first = (int64_t{image} * warp.rows + y) * warp.columns + x;
    const int count = length = std::min(kSegmentLength, warp.columns - x);
    const float* offsets = positions + 2 * first;
#pragma GCC ivdep
    for (int i = 0; i < count; ++i) {
      const WarpTaps taps = warp.TapsAt(x + i, y, offsets[2 * i], offsets[2 * i + 1]);
      FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) pixel[tap][i] = taps.pixel[tap];
      fraction_x[i] = taps.fraction_x;
      fraction_y[i] = taps.fraction_y;
    }
  }

  alignas(64) int pixel[4][kSegmentLength];
  float fraction_x[kSegmentLength], fraction_y[kSegmentLength];
  int64_t first;  // among the positions of the whole batch
  int length;
};

// Calls `body(position, taps' channels, fraction_x, fraction_y)` for every position.
template <class Body>
void ForEachPosition(const WarpGeometry& warp, const CpuCall& call, Body shared_body) {
  const int segments = SegmentsPerImage(warp);
  const std::vector<float> zero_pixel(warp.channels);
  const auto run = [&](int64_t begin, int64_t end) {
    const Body body = shared_body;  // local copies stay in registers across stores
    const int64_t channels = warp.channels;
    const float* zeros = zero_pixel.data();
    for (int64_t task = begin; task < end; ++task) {
      const int n = task / segments;
      const Segment segment(warp, call.inputs[1].as(), n, task % segments);
      const float* image = call.inputs[0].as() + n * channels * warp.height * warp.width;
      const int64_t first = segment.first;
      for (int i = 0, length = segment.length; i < length; ++i) {
        const float* taps[4];
        FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) {
          const int pixel = segment.pixel[tap][i];
          taps[tap] = pixel < 0 ? zeros : image + pixel * channels;
        }
        body(first + i, taps, segment.fraction_x[i], segment.fraction_y[i]);
      }
    }
  };
  call.threads.ParallelFor(int64_t{warp.batch} * segments, CyclesPerSegment(warp), run);
}

template <class V>
void Sample(const WarpGeometry& warp, const CpuCall& call) {
  const int channels = warp.channels;
  float* samples = call.outputs[0].as();
  ForEachPosition(warp, call, [=](int64_t position, const float* const* taps, float fx, float fy) {
    ForEachVector<V>(channels, [&](int c, auto load, auto store) {
      const V values[4] = {load(taps[0] + c), load(taps[1] + c), load(taps[2] + c),
                           load(taps[3] + c)};
      store(samples + position * channels + c, Blend(values, fx, fy));
    });
  });
}

template <class V>
void PositionsGradient(const WarpGeometry& warp, const CpuCall& call) {
  const int channels = warp.channels;
  const float* gradient = call.inputs[2].as();
  float* out = call.outputs[1].as();
  ForEachPosition(warp, call, [=](int64_t position, const float* const* taps, float fx, float fy) {
    V along_x{}, along_y{};
    ForEachVector<V>(channels, [&](int c, auto load, auto) {
      const V values[4] = {load(taps[0] + c), load(taps[1] + c), load(taps[2] + c),
                           load(taps[3] + c)};
      const V incoming = load(gradient + position * channels + c);
      along_x += incoming * SlopeX(values, fy);
      along_y += incoming * SlopeY(values, fx);
    });
    out[2 * position] = Sum(along_x);
    out[2 * position + 1] = Sum(along_y);
  });
}

void ImageGradient(const WarpGeometry& warp, const CpuCall& call) {
  const float* positions = call.inputs[1].as();
  const int64_t row_size = int64_t{warp.width} * warp.channels;
  const auto image_of = [&](int n) { return call.outputs[0].as() + n * row_size * warp.height; };

  const auto reach = [&](int n, int index) {
    const Segment segment(warp, positions, n, index);
    unsigned lowest = kMaxElements;  // unsigned, so that -1 is never the lowest
    int highest = -1;
    for (const int* pixels : segment.pixel) {
      for (int i = 0; i < segment.length; ++i) {
        lowest = std::min<unsigned>(lowest, pixels[i]);
        highest = std::max(highest, pixels[i]);
      }
    }
    return Rows{static_cast<int>(lowest / warp.width), highest / warp.width + 1};
  };
  const auto clear = [&](int n, Rows band) {
    std::fill(image_of(n) + band.begin * row_size, image_of(n) + band.end * row_size, 0.0f);
  };
  const auto scatter = [&](int n, int index, Rows band) {
    const Segment segment(warp, positions, n, index);
    const int64_t channels = warp.channels;
    const int first_pixel = band.begin * warp.width, pixels = band.end * warp.width - first_pixel;
    const float* incoming = call.inputs[2].as() + segment.first * channels;
    float* out = image_of(n);
    for (int i = 0, length = segment.length; i < length; ++i, incoming += channels) {
      const float fx = segment.fraction_x[i], fy = segment.fraction_y[i];
      FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) {
        const int pixel = segment.pixel[tap][i];
        if (!Inside(pixel - first_pixel, pixels)) continue;
        AddScaled(out + pixel * channels, incoming, TapWeight(tap, fx, fy), channels);
      }
    }
  };
  ScatterInBands(call.threads, warp.batch, SegmentsPerImage(warp), warp.height,
                 2 * CyclesPerSegment(warp), reach, clear, scatter);
}

}  // namespace
}  // namespace FLOWOPS_TARGET

using namespace FLOWOPS_TARGET;

template <>
void RunCpu<kTarget>(const Warp& op, const CpuCall& call) {
  (op.geometry.channels <= 4 ? Sample<Quad> : Sample<Vec>)(op.geometry, call);
}

template <>
void RunCpu<kTarget>(const WarpGrad& op, const CpuCall& call) {
  const WarpGeometry& warp = op.geometry;
  if (op.want_image) ImageGradient(warp, call);
  if (op.want_positions) {
    (warp.channels <= 4 ? PositionsGradient<Quad> : PositionsGradient<Vec>)(warp, call);
  }
}

}  // namespace flowops
