// How a GPU cuts up a convolution with so few weights that staging the pixels costs most. Images
// are cut into bands of columns, and a tile is a run of outputs that goes on from row to row and
// from band to band. The rows that it reads are staged as they lie, with channels innermost.
#pragma once

#include "core/product_sizes.h"
#include "kernels/sparse_conv/tiling.h"

namespace flowops {

struct RowTiling : PlaneChunks {
  static constexpr int kOutputs = 192, kFilters = 256, kChunk = 64, kWidestBand = 40;
  static constexpr int kSlotFloats = kChunk + 1, kMostSlots = 416;

  explicit RowTiling(const Convolution& conv)
      : PlaneChunks{false, 1, kChunk, CeilDiv(conv.channels, kChunk)},
        conv(conv),
        bands(std::max(1, CeilDiv(conv.x.outputs, kWidestBand))),
        band_width(std::max(1, CeilDiv(conv.x.outputs, bands))),
        band_rows(conv.y.outputs + conv.y.Span() - 1),
        row_slots(band_width + conv.x.Span() - 1),
        tiles(CeilDiv(int64_t{conv.batch} * bands * conv.y.outputs * band_width, kOutputs)),
        panels(CeilDiv(conv.filters, kFilters)) {
    const int steps_down = CeilDiv(kOutputs - 1, band_width);
    rows = steps_down + 1 +
           (conv.y.Span() - 1) * (1 + CeilDiv(steps_down, std::max(1, conv.y.outputs)));
    // Outputs that follow each other then lie on banks that do, from one row to the next too.
    row_floats = row_slots * kSlotFloats + ((band_width - row_slots) & 31);
  }

  bool Fits(DType type) const {
    return type == DType::kFloat32 && conv.groups == 1 && conv.filters % 4 == 0 &&
           std::max({conv.y.stride, conv.x.stride, conv.y.stuffing, conv.x.stuffing}) == 1 &&
           int64_t{rows} * row_slots <= kMostSlots;
  }

  // Whether it beats dense products, as fitted on an H100. Costs are in one output's multiply-adds.
  bool Pays(int64_t stored, bool tf32, bool for_values) const {
    constexpr double kChannelCost = 740, kSplitCost = 1.8;
    const double weight_cost = for_values ? 42 : 30;
    const double dense =
        1.0 * conv.Taps() * conv.channels * CeilDiv(conv.filters, kGroupPanel) * kGroupPanel;
    return 2 * int64_t{tiles} * panels > kProcessors &&
           weight_cost * stored + kChannelCost * conv.channels * panels <
               dense * (tf32 ? 1 : kSplitCost);
  }

  FLOWOPS_INLINE int OffsetOf(int channel, int tap) const {
    return tap / conv.x.kernel * conv.y.dilation * row_floats +
           tap % conv.x.kernel * conv.x.dilation * kSlotFloats + channel % kChunk;
  }

  Convolution conv;
  int bands, band_width, band_rows, row_slots, tiles, panels;
  int rows, row_floats;  // the most that a tile stages, and their pitch
};

}  // namespace flowops
