// Vectors span channels. A thread owns boxes, or rows of the map for the features' gradient.
#include "kernels/prroi_pool/prroi_pool.h"

#include <algorithm>

#include "cpu/simd_blocks.h"

namespace flowops {
namespace FLOWOPS_TARGET {
namespace {

constexpr int kTypicalTaps = 16;

// The taps of all bins along one axis of a box.
class AxisTaps {
 public:
  struct OfBin : Span {
    const BinTap* taps;
  };

  void Find(const BoxAxis& box, const PoolAxis& axis) {
    bins_.clear();
    taps_.clear();
    for (int index = 0; index < axis.bins; ++index) {
      const Bin bin = box.BinAt(index, axis);
      bins_.push_back({bin.pixels, taps_.size()});
      for (int i = 0; i < bin.pixels.count; ++i) taps_.push_back(bin.At(bin.pixels.first + i));
    }
  }

  OfBin operator[](int bin) const { return {bins_[bin].pixels, taps_.data() + bins_[bin].offset}; }

 private:
  struct Entry {
    Span pixels;
    size_t offset;
  };
  std::vector<Entry> bins_;
  std::vector<BinTap> taps_;
};

// One bin, and its first pixel in the features.
struct Window {
  int row, column;
  AxisTaps::OfBin y, x;
  const float* features;
  int64_t channels, row_size;
};

std::vector<Box> ReadBoxes(const PoolGeometry& pool, const float* rois) {
  std::vector<Box> boxes(pool.boxes);
  for (int r = 0; r < pool.boxes; ++r, rois += kRoiColumns) {
    boxes[r] = pool.BoxOf(rois);
    if (boxes[r].image == Box::kBadImage) {
      Refuse("row ", r, " of rois must have a batch index below ", pool.batch, ", got ",
             std::to_string(rois[0]));
    }
  }
  return boxes;
}

// Calls `body(box, offset of the bin's channels, window)` for every bin, each box's in order.
template <class Body>
void ForEachBin(const PoolGeometry& pool, const CpuCall& call, const std::vector<Box>& boxes,
                Body body) {
  const int64_t channels = pool.channels, row_size = pool.x.size * channels;
  const int64_t cycles = pool.BinsPerBox() * (kTypicalTaps * (2 + channels / kLanes));
  call.threads.ParallelFor(pool.boxes, cycles, [&](int64_t begin, int64_t end) {
    AxisTaps rows, columns;
    for (int64_t r = begin; r < end; ++r) {
      constexpr BoxAxis kOutside{-3, 0};
      const Box box = boxes[r].image < 0 ? Box{0, kOutside, kOutside} : boxes[r];
      rows.Find(box.y, pool.y);
      columns.Find(box.x, pool.x);
      const float* image = call.inputs[0].as() + box.image * row_size * pool.y.size;
      int64_t offset = r * pool.BinsPerBox() * channels;
      for (int row = 0; row < pool.y.bins; ++row) {
        for (int column = 0; column < pool.x.bins; ++column, offset += channels) {
          const float* first =
              image + rows[row].first * row_size + columns[column].first * channels;
          body(r, offset,
               Window{row, column, rows[row], columns[column], first, channels, row_size});
        }
      }
    }
  });
}

void PoolBin(const Window window, float* out) {
  ForEachBlock(window.channels, [&](int c, auto vectors, auto load, auto store) {
    Vec sums[vectors] = {};
    for (int y = 0; y < window.y.count; ++y) {
      const float* pixel = window.features + y * window.row_size + c;
      for (int x = 0; x < window.x.count; ++x, pixel += window.channels) {
        const float weight = window.y.taps[y].weight * window.x.taps[x].weight;
        for (int v = 0; v < vectors; ++v) sums[v] += weight * load(pixel + v * kLanes);
      }
    }
    for (int v = 0; v < vectors; ++v) store(out + c + v * kLanes, sums[v]);
  });
}

void AddCornerGradients(const PoolGeometry& pool, const Window window, const float* gradient,
                        float* corners) {
  Vec slopes[kCorners] = {};
  for (int y = 0; y < window.y.count; ++y) {
    Vec weighted{}, near{}, far{};
    for (int x = 0; x < window.x.count; ++x) {
      const float* pixel = window.features + y * window.row_size + x * window.channels;
      Vec product{};
      ForEachBlock(window.channels, [&](int c, auto vectors, auto load, auto) {
        Vec block = load(pixel + c) * load(gradient + c);
        for (int v = 1; v < vectors; ++v) {
          block += load(pixel + c + v * kLanes) * load(gradient + c + v * kLanes);
        }
        product += block;
      });
      const CornerSlopes across(window.x.taps[x], window.column, pool.x);
      weighted += window.x.taps[x].weight * product;
      near += across.near * product;
      far += across.far * product;
    }
    const CornerSlopes down(window.y.taps[y], window.row, pool.y);
    slopes[0] += window.y.taps[y].weight * near;
    slopes[1] += down.near * weighted;
    slopes[2] += window.y.taps[y].weight * far;
    slopes[3] += down.far * weighted;
  }
  for (int corner = 0; corner < kCorners; ++corner)
    corners[corner] += pool.scale * Sum(slopes[corner]);
}

// Adds one box's gradient to one row of the map. `weights` are those of its `rows` of bins.
void AddToRow(const PoolGeometry& pool, const AxisTaps& columns, int rows, const float* weights,
              const float* gradient, float* out) {
  const int64_t channels = pool.channels, row_size = pool.x.bins * channels;
  for (int column = 0; column < pool.x.bins; ++column, gradient += channels) {
    const AxisTaps::OfBin bin = columns[column];
    ForEachBlock(channels, [&](int c, auto vectors, auto load, auto store) {
      Vec sums[vectors] = {};
      for (int row = 0; row < rows; ++row) {
        for (int v = 0; v < vectors; ++v) {
          sums[v] += weights[row] * load(gradient + row * row_size + c + v * kLanes);
        }
      }
      float* pixel = out + bin.first * channels + c;
      for (int x = 0; x < bin.count; ++x, pixel += channels) {
        const float weight = bin.taps[x].weight;
        for (int v = 0; v < vectors; ++v) {
          store(pixel + v * kLanes, load(pixel + v * kLanes) + weight * sums[v]);
        }
      }
    });
  }
}

void FeaturesGradient(const PoolGeometry& pool, const CpuCall& call,
                      const std::vector<Box>& boxes) {
  const int64_t channels = pool.channels, row_size = pool.x.size * channels;
  const int height = pool.y.size;
  // A band is short enough to stay in the cache while every box passes over it.
  constexpr int kBandRows = 6;
  const int bands = CeilDiv(height, kBandRows);
  const int64_t cycles = kBandRows * (row_size + pool.boxes * (2 + channels) / pool.batch);
  call.threads.ParallelFor(pool.batch * bands, cycles, [&](int64_t begin, int64_t end) {
    AxisTaps columns;
    std::vector<float> weights(pool.y.bins);
    for (int64_t task = begin; task < end; ++task) {
      const int n = task / bands, top = task % bands * kBandRows;
      const int count = std::min(kBandRows, height - top);
      float* image = call.outputs[0].as() + n * row_size * height;
      std::fill_n(image + top * row_size, count * row_size, 0.0f);
      for (int64_t r = 0; r < pool.boxes; ++r) {
        const Box& box = boxes[r];
        if (box.image != n || box.y.BinsOver(top, count, pool.y).count == 0) continue;
        columns.Find(box.x, pool.x);
        for (int y = top; y < top + count; ++y) {
          const Span rows = box.y.BinsOver(y, 1, pool.y);
          if (rows.count == 0) continue;
          for (int i = 0; i < rows.count; ++i) {
            weights[i] = box.y.BinAt(rows.first + i, pool.y).At(y).weight;
          }
          const int64_t first = (r * pool.y.bins + rows.first) * pool.x.bins * channels;
          AddToRow(pool, columns, rows.count, weights.data(), call.inputs[2].as() + first,
                   image + y * row_size);
        }
      }
    }
  });
}

}  // namespace
}  // namespace FLOWOPS_TARGET

using namespace FLOWOPS_TARGET;

template <>
void RunCpu<kTarget>(const PrroiPool& op, const CpuCall& call) {
  float* pooled = call.outputs[0].as();
  ForEachBin(
      op.geometry, call, ReadBoxes(op.geometry, call.inputs[1].as()),
      [&](int64_t, int64_t offset, const Window& window) { PoolBin(window, pooled + offset); });
}

template <>
void RunCpu<kTarget>(const PrroiPoolGrad& op, const CpuCall& call) {
  const PoolGeometry& pool = op.geometry;
  const std::vector<Box> boxes = ReadBoxes(pool, call.inputs[1].as());
  if (op.want_features) FeaturesGradient(pool, call, boxes);
  if (!op.want_rois) return;
  float* rois_gradient = call.outputs[1].as();
  std::fill_n(rois_gradient, call.outputs[1].elements, 0.0f);
  ForEachBin(pool, call, boxes, [&](int64_t r, int64_t offset, const Window& window) {
    AddCornerGradients(pool, window, call.inputs[2].as() + offset,
                       rois_gradient + r * kRoiColumns + 1);
  });
}

}  // namespace flowops
