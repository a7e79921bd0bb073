// Direct convolution with a kernel in compressed sparse rows (CSR), and that kernel's dense form.
// Every op here takes `row_starts` and `columns` as its inputs 1 and 2.
#pragma once

#include <algorithm>

#include "core/cost_limits.h"
#include "core/kernel_choice.h"
#include "core/op.h"
#include "kernels/sparse_conv/product_tiling.h"
#include "kernels/sparse_conv/row_tiling.h"

namespace flowops {

// One row for each filter. A row's columns, channel * taps + tap, ascend.
struct SparseRows {
  FLOWOPS_INLINE bool HasSoundRange(int row) const {
    const int begin = starts[row], end = starts[row + 1];
    return 0 <= begin && begin <= end && end <= count && (row > 0 || begin == 0) &&
           (row < rows - 1 || end == count);
  }
  FLOWOPS_INLINE bool HasSoundColumn(int row, int i) const {
    return Inside(columns[i], width) && (i == starts[row] || columns[i - 1] < columns[i]);
  }

  const int *starts, *columns;
  int rows, width, count;
};

struct SparseKernelOp : Description {
  SparseKernelOp(const Attributes& attributes, const Shapes& inputs) {
    const auto [height, width] = attributes.Pair("kernel_size", 1, kMaxKernelSide);
    kernel = {height, width, attributes.Int("kernel_channels", 1, kMaxSide),
              attributes.Int("filters", 1, kMaxSide)};
    CheckSize("the kernel's dense form", kernel);
    Match("row_starts", inputs[1], "[filters + 1]", {kernel[3] + 1});
    stored = Match("columns", inputs[2], "[stored]", {kUnknown});
  }

  int Taps() const { return kernel[0] * kernel[1]; }
  SparseRows RowsOf(const Call& call) const {
    return {call.inputs[1].as<int>(), call.inputs[2].as<int>(), static_cast<int>(kernel[3]),
            static_cast<int>(kernel[2] * Taps()), static_cast<int>(stored[0])};
  }

  Shape kernel, stored;
};

// (values, row_starts, columns) -> kernel [height, width, channels, filters]
struct SparseKernelToDense : SparseKernelOp {
  SparseKernelToDense(const Attributes& attributes, const Shapes& inputs)
      : SparseKernelOp(attributes, inputs) {
    Match("values", inputs[0], "[stored]", stored);
  }

  Shapes OutputShapes() const { return {kernel}; }
};

// (kernel, row_starts, columns) -> values. This and the last are each other's gradient.
struct SparseKernelValues : SparseKernelOp {
  SparseKernelValues(const Attributes& attributes, const Shapes& inputs)
      : SparseKernelOp(attributes, inputs) {
    Match("kernel", inputs[0], "[height, width, channels, filters]", kernel);
  }

  Shapes OutputShapes() const { return {stored}; }
};

struct SparseConvBase : SparseKernelOp {
  SparseConvBase(const Attributes& attributes, const Shapes& inputs)
      : SparseKernelOp(attributes, inputs), tf32(attributes.Bool("tf32")) {
    stored = Match("values", inputs[3], "[stored]", stored);
    image = MatchImage("image", inputs[0]);
    conv.groups = attributes.Int("groups", 1, kMaxSide);
    if (kernel[3] % conv.groups) {
      Refuse("groups must divide the ", kernel[3], " filters, got ", conv.groups);
    }
    const int64_t channels = kernel[2] * conv.groups;
    if (image[3] != kUnknown && image[3] != channels) {
      Refuse("image must have ", channels, " channels for the kernel ", kernel,
             " with groups=", conv.groups, ", got ", image);
    }
    CheckSize("one window of the image", {kernel[0], kernel[1], channels});
    CheckSize("one window of the output", {kernel[0], kernel[1], kernel[3]});
    conv.batch = image[0];
    conv.channels = channels;
    conv.filters = kernel[3];
    conv.y = ReadConvolutionAxis(attributes, image, kernel, 0);
    conv.x = ReadConvolutionAxis(attributes, image, kernel, 1);
    output = {image[0], conv.y.outputs, conv.x.outputs, conv.filters};
    CheckSize("the output", output);
    CheckTaps(kernel[0], kernel[1], {output[0], output[1], output[2], channels});
  }

  bool MayUseProducts(DType type) const {
    return ProductsFit(conv) &&
           (IsForced(kDenseProducts) || ProductsPay(conv, stored[0], {type, tf32}));
  }

  static constexpr char kStagedRows[] = "sparse_conv/staged_rows";
  bool MayStageRows(const Convolution& of, DType type, bool for_values) const {
    const RowTiling tiling(of);
    return tiling.Fits(type) && (IsForced(kStagedRows) || tiling.Pays(stored[0], tf32, for_values));
  }

  // For whichever way of streaming a convolution takes.
  int64_t ArrangedBytes(const Convolution& of) const {
    return std::max(GpuTiling(of).ArrangedBytes(stored[0], of.filters),
                    RowTiling(of).ArrangedBytes(stored[0], of.filters));
  }

  bool tf32;
  Shape image, output;
  Convolution conv;
};

// (image, row_starts, columns, values, bias or nothing) -> [N, Ho, Wo, filters]
struct SparseConv2D : SparseConvBase {
  SparseConv2D(const Attributes& attributes, const Shapes& inputs)
      : SparseConvBase(attributes, inputs), relu(attributes.Bool("relu")) {
    Match("bias", inputs[4], "[filters]", {attributes.Bool("use_bias") ? conv.filters : 0});
  }

  Shapes OutputShapes() const { return {output}; }

  int64_t ScratchBytes(Device device, DType type) const {
    if (device == Device::kCpu) return 0;
    return std::max(ArrangedBytes(conv),
                    MayUseProducts(type) ? ProductTiling(conv, {type, tf32}).ScratchBytes() : 0);
  }

  bool relu;
};

// (image, row_starts, columns, values, gradient before the ReLU) -> gradients of image and values
struct SparseConv2DGrad : SparseConvBase {
  SparseConv2DGrad(const Attributes& attributes, const Shapes& inputs)
      : SparseConvBase(attributes, inputs),
        want_image(attributes.Bool("want_image")),
        want_values(attributes.Bool("want_values")) {
    Match("gradient", inputs[4], "[N, Ho, Wo, filters]", output);
    if (want_image) CheckTaps(kernel[0], kernel[1], {image[0], image[1], image[2], conv.filters});
  }

  Shapes OutputShapes() const {
    return {ShapeIfWanted(want_image, image), ShapeIfWanted(want_values, stored)};
  }

  // Streaming takes the arranged kernel, then room that its transpose and the values' sums use in
  // turn.
  int64_t ScratchBytes(Device device, DType type) const {
    if (device == Device::kCpu) return 0;
    const int slices =
        std::max(GpuTiling(conv).Slices(), MayStageRows(conv, type, true) * RowTiling(conv).tiles);
    const int64_t streamed =
        ArrangedBytes(conv) +
        std::max<int64_t>(want_image * ArrangedBytes(conv.Transposed()),
                          want_values * int64_t{slices} * stored[0] * sizeof(float));
    if (!MayUseProducts(type)) return streamed;
    return std::max({streamed,
                     want_image * ProductTiling(conv.Transposed(), {type, tf32}).ScratchBytes(),
                     want_values * ValuesTiling(conv, {type, tf32}).ScratchBytes()});
  }

  bool want_image, want_values;
};

}  // namespace flowops
