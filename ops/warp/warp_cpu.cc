// Taps are found with vectors across positions, and applied with vectors across channels.
#include <algorithm>

#include "common/scatter.h"
#include "common/simd_positions.h"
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

// WarpGeometry::TapsAt for a run of positions within one row, a vector at a time.
struct Segment {
  Segment(const WarpGeometry warp, const float* positions, int image, int segment) {
    const int per_row = CeilDiv(warp.columns, kSegmentLength);
    const int y = segment / per_row, x = segment % per_row * kSegmentLength;
    first = (int64_t{image} * warp.rows + y) * warp.columns + x;
    length = std::min(kSegmentLength, warp.columns - x);
    for (int i = 0; i < length; i += kLanes) {
      Vec dx, dy;
      LoadPairs(positions + 2 * (first + i), length - i, dx, dy);
      const Cells column = Locate((x + i + LaneNumbers()) * warp.relative, dx);
      const Cells row = Locate(IntVec{} + y * warp.relative, dy);
      const IntVec clamps = (dx == dx) & (dy == dy) & -int{warp.clamp};
      FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) {
        const IntVec tap_x = column.index + tap % 2, tap_y = row.index + tap / 2;
        const IntVec nearest_x = Nearest(tap_x, warp.width),
                     nearest_y = Nearest(tap_y, warp.height);
        const IntVec counts = clamps | ((nearest_x == tap_x) & (nearest_y == tap_y));
        Store(&pixel[tap][i], (nearest_y * warp.width + nearest_x) | ~counts);
        Store(&weight[tap][i], (tap % 2 ? column.fraction : 1 - column.fraction) *
                                   (tap / 2 ? row.fraction : 1 - row.fraction));
      }
      Store(&fraction_x[i], column.fraction);
      Store(&fraction_y[i], row.fraction);
    }
  }

  alignas(64) int pixel[4][kSegmentLength];
  float weight[4][kSegmentLength];
  float fraction_x[kSegmentLength], fraction_y[kSegmentLength];
  int64_t first;  // among the positions of the whole batch
  int length;
};

// The channels of a segment's taps, or zeros for those that do not count.
using TapPointers = const float* [4][kSegmentLength];

void PointAt(const Segment& segment, const float* image, int64_t channels, const float* zeros,
             TapPointers& __restrict taps) {
  for (int tap = 0; tap < 4; ++tap) {
    for (int i = 0; i < segment.length; ++i) {
      const int pixel = segment.pixel[tap][i];
      taps[tap][i] = pixel < 0 ? zeros : image + pixel * channels;
    }
  }
}

template <class Body>
void ForEachSegment(const WarpGeometry& warp, const CpuCall& call, Body body) {
  const int segments = SegmentsPerImage(warp);
  const int64_t channels = warp.channels;
  const std::vector<float> zeros(channels);
  const auto run = [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int n = task / segments;
      const Segment segment(warp, call.inputs[1].as(), n, task % segments);
      const float* image = call.inputs[0].as() + n * channels * warp.height * warp.width;
      TapPointers taps;
      PointAt(segment, image, channels, zeros.data(), taps);
      body(segment, taps);
    }
  };
  call.threads.ParallelFor(int64_t{warp.batch} * segments, CyclesPerSegment(warp), run);
}

// ForEachVector, without its loop for a pixel that fits one Quad.
template <bool kFew, class Body>
FLOWOPS_INLINE void ForEachChannel(int channels, Body body) {
  if constexpr (kFew) {
    body(
        0, [=](const float* from) { return LoadFirst<Quad>(from, channels); },
        [=](float* to, Quad value) { StoreFirst(to, value, channels); });
  } else {
    ForEachVector(channels, body);
  }
}

template <bool kFew>
void Sample(const WarpGeometry& warp, const CpuCall& call) {
  ForEachSegment(warp, call, [&](const Segment& segment, const TapPointers& taps) {
    const int channels = warp.channels, length = segment.length;
    float* out = call.outputs[0].as() + segment.first * channels;
    for (int i = 0; i < length; ++i, out += channels) {
      const float *a = taps[0][i], *b = taps[1][i], *c = taps[2][i], *d = taps[3][i];
      const float w[4] = {segment.weight[0][i], segment.weight[1][i], segment.weight[2][i],
                          segment.weight[3][i]};
      ForEachChannel<kFew>(channels, [&](int k, auto load, auto store) {
        store(out + k,
              w[0] * load(a + k) + w[1] * load(b + k) + w[2] * load(c + k) + w[3] * load(d + k));
      });
    }
  });
}

template <bool kFew>
void PositionsGradient(const WarpGeometry& warp, const CpuCall& call) {
  using V = std::conditional_t<kFew, Quad, Vec>;
  ForEachSegment(warp, call, [&](const Segment& segment, const TapPointers& taps) {
    const int channels = warp.channels, length = segment.length;
    const float* gradient = call.inputs[2].as() + segment.first * channels;
    float* out = call.outputs[1].as() + 2 * segment.first;
    for (int i = 0; i < length; ++i, gradient += channels) {
      V along_x{}, along_y{};
      ForEachChannel<kFew>(channels, [&](int k, auto load, auto) {
        const V values[4] = {load(taps[0][i] + k), load(taps[1][i] + k), load(taps[2][i] + k),
                             load(taps[3][i] + k)};
        along_x += load(gradient + k) * SlopeX(values, segment.fraction_y[i]);
        along_y += load(gradient + k) * SlopeY(values, segment.fraction_x[i]);
      });
      out[2 * i] = Sum(along_x);
      out[2 * i + 1] = Sum(along_y);
    }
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
      FLOWOPS_UNROLL for (int tap = 0; tap < 4; ++tap) {
        const int pixel = segment.pixel[tap][i];
        if (!Inside(pixel - first_pixel, pixels)) continue;
        AddScaled(out + pixel * channels, incoming, segment.weight[tap][i], channels);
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
  (op.geometry.channels <= 4 ? Sample<true> : Sample<false>)(op.geometry, call);
}

template <>
void RunCpu<kTarget>(const WarpGrad& op, const CpuCall& call) {
  const WarpGeometry& warp = op.geometry;
  if (op.want_image) ImageGradient(warp, call);
  if (op.want_positions) {
    (warp.channels <= 4 ? PositionsGradient<true> : PositionsGradient<false>)(warp, call);
  }
}

}  // namespace flowops
