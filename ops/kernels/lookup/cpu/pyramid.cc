// Each level is pooled from the one before it, a plane at a time.
#include "kernels/lookup/pyramid.h"

#include <algorithm>

#include "cpu/simd.h"

namespace flowops {
namespace FLOWOPS_TARGET {
namespace {

void PackRow(const PyramidGeometry& g, const float* map, int n, int y, float* packed) {
  for (int x = 0; x < g.width; ++x) {
    const float* from = map + ((n * g.height + y) * g.width + x) * g.channels;
    for (int c = 0; c < g.padded_channels; c += kLanes) {
      const Vec values = LoadFirst(from + c, std::clamp(g.channels - c, 0, kLanes));
      Store(packed + g.Offset(n, y * g.width + x, c), values);
    }
  }
}

void PoolPlane(const PyramidGeometry& g, float* plane) {
  for (int index = 1; index < g.levels; ++index) {
    const Level fine = g.LevelAt(index - 1), coarse = g.LevelAt(index);
    // Along an axis that is not pooled, the same pixel counts twice.
    const int right = g.halves_x * kChunkChannels, down = g.halves_y * fine.width * kChunkChannels;
    for (int y = 0; y < coarse.height; ++y) {
      for (int x = 0; x < coarse.width; ++x) {
        const float* from = plane + fine.Pixel(y << g.halves_y, x << g.halves_x) * kChunkChannels;
        float* to = plane + coarse.Pixel(y, x) * kChunkChannels;
        for (int c = 0; c < kChunkChannels; c += kLanes, from += kLanes) {
          const Vec upper = Load(from) + Load(from + right);
          Store(to + c, 0.25f * (upper + (Load(from + down) + Load(from + down + right))));
        }
      }
    }
  }
}

void UnpackRow(const PyramidGeometry& g, const float* packed, int n, int y, float* map) {
  float* row = map + (n * g.height + y) * g.width * g.channels;
  std::fill_n(row, g.width * g.channels, 0.0f);
  for (int index = 0; index < g.levels; ++index) {
    const Level level = g.LevelAt(index);
    if (y >> level.shift_y >= level.height) break;
    const float share = 1.0f / (1 << (level.shift_y + level.shift_x));
    for (int x = 0; x < level.width << level.shift_x; ++x) {
      const int pixel = level.Pixel(y >> level.shift_y, x >> level.shift_x);
      float* to = row + x * g.channels;
      ForEachVector(g.channels, [&](int c, auto load, auto store) {
        store(to + c, load(to + c) + share * load(packed + g.Offset(n, pixel, c)));
      });
    }
  }
}

template <class Body>
void ForEachRow(const PyramidGeometry& g, const CpuCall& call, Body body) {
  const auto run = [&](int64_t begin, int64_t end) {
    for (int row = begin; row < end; ++row) {
      body(g, call.inputs[0].as(), row / g.height, row % g.height, call.outputs[0].as());
    }
  };
  call.threads.ParallelFor(g.batch * g.height, g.width * g.padded_channels, run);
}

}  // namespace
}  // namespace FLOWOPS_TARGET

using namespace FLOWOPS_TARGET;

template <>
void RunCpu<kTarget>(const Pyramid& op, const CpuCall& call) {
  const PyramidGeometry& g = op.pyramid.geometry;
  ForEachRow(g, call, PackRow);
  const int plane_size = g.pixels * kChunkChannels;
  call.threads.ParallelFor(g.batch * g.Chunks(), plane_size / 4, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) PoolPlane(g, call.outputs[0].as() + i * plane_size);
  });
}

template <>
void RunCpu<kTarget>(const PyramidGrad& op, const CpuCall& call) {
  ForEachRow(op.pyramid.geometry, call, UnpackRow);
}

}  // namespace flowops
