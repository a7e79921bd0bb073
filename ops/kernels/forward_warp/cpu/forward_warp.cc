// The Gaussian separates by axis. Vectors span a row of the window.
#include "kernels/forward_warp/forward_warp.h"

#include <algorithm>

#include "cpu/scatter.h"

namespace flowops {
namespace FLOWOPS_TARGET {
namespace {

constexpr int kCyclesPerPixel = 80;
constexpr int kPadded = CeilDiv(kDensityWindow, kLanes) * kLanes;

// The part of a window's axis that lies within [low, high).
struct ClippedAxis {
  FLOWOPS_INLINE ClippedAxis(DensityAxis axis, int low, int high)
      : first(std::max(axis.first, low)),
        count(std::min(axis.first + kDensityWindow, high) - first) {
    const int skipped = first - axis.first;
#pragma GCC unroll 1
    for (int i = 0; i < kPadded; ++i) {
      weights[i] = axis.Weight(skipped + i);
      slopes[i] = weights[i] * axis.Distance(skipped + i);
    }
  }

  alignas(64) float weights[kPadded], slopes[kPadded];
  int first, count;
};

void AddWindows(const FlowRun& run, Rows band, int width, float* density) {
  // Neighbours' windows overlap, and a load that overlaps a recent store stalls.
  constexpr int kApart = 32;
  for (int phase = 0; phase < kApart; ++phase) {
    for (int i = phase; i < run.length; i += kApart) {
      const ClippedAxis rows({run.y, run.flow[2 * i + 1]}, band.begin, band.end);
      const ClippedAxis columns({run.x + i, run.flow[2 * i]}, 0, width);
      if (rows.count <= 0 || columns.count <= 0) continue;
      ForEachVector(columns.count, [&](int x, auto load, auto store) {
        const Vec weights = Load(columns.weights + x);
        float* at = density + rows.first * width + columns.first + x;
        for (int y = 0; y < rows.count; ++y, at += width) {
          store(at, load(at) + rows.weights[y] * weights);
        }
      });
    }
  }
}

void ReadWindows(const FlowRun& run, int height, int width, const float* gradient, float* out) {
  for (int i = 0; i < run.length; ++i) {
    const ClippedAxis rows({run.y, run.flow[2 * i + 1]}, 0, height);
    const ClippedAxis columns({run.x + i, run.flow[2 * i]}, 0, width);
    Vec along_x{}, along_y{};
    if (rows.count > 0 && columns.count > 0) {
      ForEachVector(columns.count, [&](int x, auto load, auto) {
        Vec weighted{}, sloped{};
        const float* at = gradient + rows.first * width + columns.first + x;
        for (int y = 0; y < rows.count; ++y, at += width) {
          weighted += rows.weights[y] * load(at);
          sloped += rows.slopes[y] * load(at);
        }
        along_x += weighted * Load(columns.slopes + x);
        along_y += sloped * Load(columns.weights + x);
      });
    }
    out[2 * i] = Sum(along_x);
    out[2 * i + 1] = Sum(along_y);
  }
}

}  // namespace
}  // namespace FLOWOPS_TARGET

using namespace FLOWOPS_TARGET;

template <>
void RunCpu<kTarget>(const ForwardWarp& op, const CpuCall& call) {
  const int64_t height = op.flow[1], width = op.flow[2];
  const auto row = [&](int n, int y) { return call.outputs[0].as() + (n * height + y) * width; };
  const FlowRuns runs(call.threads, op.flow, call.inputs[0].as(), kCyclesPerPixel);
  BandScatter(runs, height, kDensityRadius, kDensityRadius)
      .Run([&](int n, Rows band) { std::fill(row(n, band.begin), row(n, band.end), 0.0f); },
           [&](const FlowRun& run, Rows band) { AddWindows(run, band, width, row(run.image, 0)); });
}

template <>
void RunCpu<kTarget>(const ForwardWarpGrad& op, const CpuCall& call) {
  const int64_t height = op.flow[1], width = op.flow[2];
  const FlowRuns runs(call.threads, op.flow, call.inputs[0].as(), kCyclesPerPixel);
  runs.ForEach([&](const FlowRun& run) {
    ReadWindows(run, height, width, call.inputs[1].as() + run.image * height * width,
                call.outputs[0].as() + 2 * run.first);
  });
}

}  // namespace flowops
