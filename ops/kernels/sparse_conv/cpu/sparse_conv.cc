// One filter's outputs for a tile stay in registers while its stored weights stream past a chunk
// of planes, which fits the L1 cache. The values' gradient reads the same planes.
#include "kernels/sparse_conv/cpu/tile.h"

namespace flowops {
namespace FLOWOPS_TARGET {
namespace {

constexpr int kSlices = 16;  // of the values' gradient; fixed, so that threads change no bits

// The pixels that one stored weight multiplies.
class Window {
 public:
  FLOWOPS_INLINE Window(const float* first, int64_t row_size) {
    FLOWOPS_UNROLL for (int row = 0; row < kRows; ++row) {
      rows_[row] = first + row * row_size;
      asm("" : "+r"(rows_[row]));  // or each load gets its own index, at twice the instructions
    }
  }
  FLOWOPS_INLINE Vec operator[](int k) const {
    return Load(rows_[k / kColumns] + k % kColumns * kLanes);
  }

 private:
  const float* rows_[kRows];
};

// Adds a block's runs to its outputs, or to `starts` if there are any. Inlined, its loop would be
// short of registers.
template <int kUsed>
__attribute__((noinline)) void AddRuns(const Arranged& kernel, const float* values, Block block,
                                       const float* starts, Prefetcher& prefetcher) {
  const int* offsets = kernel.offsets.get();
  const int64_t row_size = kernel.x.Slots() * kLanes;
  float* filter = block.filters;
  for (int j = 0; j < block.count; ++j, filter += kFilterSize) {
    Vec sums[kUsed];
    FLOWOPS_UNROLL for (int k = 0; k < kUsed; ++k) {
      sums[k] = starts ? starts[j] - Vec{} : Load(filter + k * kLanes);
    }
    prefetcher.Step();
    for (int64_t i = block.runs[j].begin, end = block.runs[j].end; i < end; ++i) {
      const Window pixels(block.planes + offsets[i], row_size);
      FLOWOPS_UNROLL for (int k = 0; k < kUsed; ++k) { sums[k] += values[i] * pixels[k]; }
    }
    FLOWOPS_UNROLL for (int k = 0; k < kUsed; ++k) Store(filter + k * kLanes, sums[k]);
  }
}

void Convolve(const Arranged& kernel, const float* values, const float* image, const float* bias,
              bool relu, float* outputs, const Threads& threads) {
  static constexpr float kNoBias[kLanes] = {};
  ForEachTile(kernel, kernel.tiles, threads, [&](Tile& tile, int64_t, Band band) {
    tile.ForEachBlock(image, band, [&](const Block& block, Prefetcher& prefetcher) {
      const float* starts = block.chunk ? nullptr : bias ? bias + block.first : kNoBias;
      const bool last = block.chunk + 1 == kernel.chunks;
      if (last) prefetcher = tile.PrefetcherOf(block, outputs);
      (tile.folded() ? AddRuns<kColumns> : AddRuns<kOutputs>)(kernel, values, block, starts,
                                                              prefetcher);
      if (last) tile.Write(block, relu, outputs);
    });
  });
}

// Adds to `sums` the products of a block's gradients with the pixels of its runs.
template <int kUsed>
__attribute__((noinline)) void AddProducts(const Arranged& kernel, Block block, float* sums,
                                           Prefetcher& prefetcher) {
  const int* offsets = kernel.offsets.get();
  const int64_t row_size = kernel.x.Slots() * kLanes;
  const float* filter = block.filters;
  for (int j = 0; j < block.count; ++j, filter += kFilterSize) {
    Vec incoming[kUsed];
    FLOWOPS_UNROLL for (int k = 0; k < kUsed; ++k) incoming[k] = Load(filter + k * kLanes);
    prefetcher.Step();
    for (int64_t i = block.runs[j].begin, end = block.runs[j].end; i < end; ++i) {
      const Window pixels(block.planes + offsets[i], row_size);
      Vec halves[2] = {incoming[0] * pixels[0], incoming[1] * pixels[1]};
      FLOWOPS_UNROLL for (int k = 2; k < kUsed; ++k) halves[k % 2] += incoming[k] * pixels[k];
      sums[i] += Sum(halves[0] + halves[1]);
    }
  }
}

void ValuesGradient(const Arranged& kernel, const float* image, const float* gradient, float* out,
                    const Threads& threads) {
  const int slices = std::min(kernel.tiles, kSlices), stored = kernel.stored;
  std::vector<float> slice_sums(int64_t{slices} * stored);
  ForEachTile(kernel, slices, threads, [&](Tile& tile, int64_t slice, Band band) {
    float* sums = slice_sums.data() + slice * stored;
    tile.Read(gradient, band);
    tile.ForEachBlock(image, band, [&](const Block& block, Prefetcher& prefetcher) {
      (tile.folded() ? AddProducts<kColumns> : AddProducts<kOutputs>)(kernel, block, sums,
                                                                      prefetcher);
    });
  });
  std::fill_n(out, stored, 0.0f);
  for (int64_t slice = 0; slice < slices; ++slice) {
    AddScaled(out, slice_sums.data() + slice * stored, 1, stored);
  }
}

// Convolves the gradient with the transposed kernel, one phase of the stride at a time.
void ImageGradient(const Convolution& conv, const SparseRows& csr, const CpuCall& call) {
  const Convolution whole = conv.Transposed();
  const auto phases_of = [](const ConvolutionAxis& axis) {
    std::vector<PhaseAxis> phases;
    for (int phase = 0; phase < std::min(axis.stuffing, axis.outputs); ++phase) {
      if (const PhaseAxis part(axis, phase); part.kernel) phases.push_back(part);
    }
    return phases;
  };
  const std::vector<PhaseAxis> rows = phases_of(whole.y), columns = phases_of(whole.x);
  float* out = call.outputs[0].as();
  if (rows.size() * columns.size() < size_t(conv.y.stride) * conv.x.stride) {
    std::fill_n(out, int64_t{conv.batch} * conv.y.size * conv.x.size * conv.channels, 0.0f);
  }
  const Floats values(csr.count);
  for (const PhaseAxis& y : rows) {
    for (const PhaseAxis& x : columns) {
      Convolve(
          ArrangeTransposed(whole, y, x, csr, call.inputs[3].as(), values.data(), call.threads),
          values.data(), call.inputs[4].as(), nullptr, false, out, call.threads);
    }
  }
}

}  // namespace
}  // namespace FLOWOPS_TARGET

using namespace FLOWOPS_TARGET;

template <>
void RunCpu<kTarget>(const SparseConv2D& op, const CpuCall& call) {
  const SparseRows csr = op.RowsOf(call);
  Convolve(Arrange(op.conv, csr, call.threads), call.inputs[3].as(), call.inputs[0].as(),
           call.inputs[4].as(), op.relu, call.outputs[0].as(), call.threads);
}

template <>
void RunCpu<kTarget>(const SparseConv2DGrad& op, const CpuCall& call) {
  const SparseRows csr = op.RowsOf(call);
  for (int row = 0; row < csr.rows; ++row) CheckRow(csr, row);
  if (op.want_image) ImageGradient(op.conv, csr, call);
  if (op.want_values) {
    ValuesGradient(Arrange(op.conv, csr, call.threads), call.inputs[0].as(), call.inputs[4].as(),
                   call.outputs[1].as(), call.threads);
  }
}

}  // namespace flowops
