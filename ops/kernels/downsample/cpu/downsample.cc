// A task is a row of blocks, and vectors span channels.
#include "kernels/downsample/downsample.h"

#include <algorithm>

#include "cpu/simd_blocks.h"
#include "cpu/simd_streams.h"

namespace flowops {
namespace FLOWOPS_TARGET {
namespace {

// kScale is 0 where the scale is not a constant.
template <class V, int kScale>
void Average(const BlockGrid grid, const float* image, float* means, int64_t begin, int64_t end) {
  const int scale = kScale ? kScale : grid.scale;
  const int64_t channels = grid.channels, row_size = grid.FineRowSize();
  const float share = grid.Share();
  for (int64_t row = begin; row < end; ++row) {
    const float* block = image + row * scale * row_size;
    float* out = means + row * grid.columns * channels;
    for (int column = 0; column < grid.columns; ++column) {
      ForEachVector<V>(channels, [&](int c, auto load, auto store) {
        V total{};
        for (int y = 0; y < scale; ++y) {
          V sum = load(block + y * row_size + c);
          for (int x = 1; x < scale; ++x) sum += load(block + y * row_size + x * channels + c);
          total += sum;
        }
        store(out + c, share * total);
      });
      block += scale * channels;
      out += channels;
    }
  }
}

// Reads the image in order, since the hardware cannot fetch ahead in many rows at once.
void AverageRowByRow(const BlockGrid grid, const float* image, float* means, int64_t begin,
                     int64_t end) {
  const int scale = grid.scale;
  const int64_t channels = grid.channels;
  for (int64_t row = begin; row < end; ++row) {
    const float* from = image + row * scale * grid.FineRowSize();
    for (int y = 0; y < scale; ++y) {
      const float share = y == scale - 1 ? grid.Share() : 1;
      float* out = means + row * grid.columns * channels;
      for (int column = 0; column < grid.columns; ++column) {
        ForEachBlock(channels, [&](int c, auto vectors, auto load, auto store) {
          constexpr int kVectors = vectors;
          Vec sums[kVectors] = {};
          for (int x = 0; x < scale; ++x) {
            FLOWOPS_UNROLL for (int v = 0; v < kVectors; ++v) {
              const float* at = from + x * channels + c + v * kLanes;
              if (v * kLanes % kLineFloats == 0) Prefetch(at, kStreamAhead);
              sums[v] += load(at);
            }
          }
          FLOWOPS_UNROLL for (int v = 0; v < kVectors; ++v) {
            float* to = out + c + v * kLanes;
            store(to, share * (y ? load(to) + sums[v] : sums[v]));
          }
        });
        from += scale * channels;
        out += channels;
      }
    }
  }
}

template <class V, int kScale>
void Spread(const BlockGrid grid, const float* gradient, float* image, int64_t begin, int64_t end) {
  const int scale = kScale ? kScale : grid.scale;
  const int64_t channels = grid.channels, row_size = grid.FineRowSize();
  const float share = grid.Share();
  for (int64_t row = begin; row < end; ++row) {
    float* fine = image + row * scale * row_size;
    for (int column = 0; column < grid.columns; ++column) {
      ForEachVector<V>(channels, [&](int c, auto load, auto store) {
        const V value = share * load(gradient + (row * grid.columns + column) * channels + c);
        for (int x = 0; x < scale; ++x) store(fine + (column * scale + x) * channels + c, value);
      });
    }
    for (int y = 1; y < scale; ++y) std::copy_n(fine, row_size, fine + y * row_size);
  }
}

template <class Kernel>
void ForEachRow(const BlockGrid& grid, const CpuCall& call, Kernel kernel) {
  const int64_t cycles = int64_t{grid.FineRowSize()} * grid.scale / 2 + 1;
  call.threads.ParallelFor(grid.rows, cycles, [&](int64_t begin, int64_t end) {
    kernel(grid, call.inputs[0].as(), call.outputs[0].as(), begin, end);
  });
}

}  // namespace
}  // namespace FLOWOPS_TARGET

using namespace FLOWOPS_TARGET;

template <>
void RunCpu<kTarget>(const Downsample& op, const CpuCall& call) {
  const auto narrow = op.grid.scale == 2 ? Average<Quad, 2> : Average<Quad, 0>;
  constexpr int64_t kLongRow = 256;  // floats in a row of one block
  const auto wide = op.grid.scale == 2                                     ? Average<Vec, 2>
                    : int64_t{op.grid.scale} * op.grid.channels < kLongRow ? Average<Vec, 0>
                                                                           : AverageRowByRow;
  ForEachRow(op.grid, call, op.grid.channels <= 4 ? narrow : wide);
}

template <>
void RunCpu<kTarget>(const DownsampleGrad& op, const CpuCall& call) {
  const auto narrow = op.grid.scale == 2 ? Spread<Quad, 2> : Spread<Quad, 0>;
  ForEachRow(op.grid, call, op.grid.channels <= 4 ? narrow : Spread<Vec, 0>);
}

}  // namespace flowops
