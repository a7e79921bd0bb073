// How a GPU arranges the deformable convolution as matrix products, and the scratch that takes.
//
// An octet is 8 neighbouring channels of one offset group, filled up with zeros. An item is one tap
// of one octet, and a sample is what one output pixel reads for an item. A panel is 64 columns of a
// product. Groups of filters are zeros in the weights, and a panel skips the steps that are all 0.
#pragma once

#include "core/convolution.h"
#include "core/product_sizes.h"

namespace flowops {

struct DeformLayout {
  static constexpr int kOctet = 8, kPanel = 64, kPanelItems = kPanel / kOctet;
  static constexpr int kStepFloats = kOctet * kPanel;  // of a right operand, at one depth of 8
  // A warp locates this many samples at once.
  static constexpr int kBatchPixels = 32, kBatchItems = 4;

  struct Range {
    int begin, end;
  };

  DeformLayout(const Convolution& conv, int offset_groups)
      : conv(conv),
        offset_groups(offset_groups),
        shared_channels(conv.channels / offset_groups),
        shared_octets(CeilDiv(shared_channels, kOctet)),
        octets(offset_groups * shared_octets),
        items(octets * conv.Taps()),
        pixels(conv.Outputs()),
        pixel_batches(CeilDiv(pixels, kBatchPixels)),
        filter_panels(CeilDiv(conv.filters, kPanel)),
        item_panels(CeilDiv(items, kPanelItems)) {
    for (int panel = 0; panel < filter_panels; ++panel) {
      const Range range = ItemsFeeding(panel);
      item_batches = std::max(item_batches, CeilDiv(range.end - range.begin, kBatchItems));
    }
    for (int panel = 0; panel < item_panels; ++panel) {
      const Range range = FilterOctetsFedBy(panel);
      filter_octets = std::max(filter_octets, range.end - range.begin);
    }
  }

  // -1 for the zeros that fill an octet.
  FLOWOPS_INLINE int Channel(int octet, int within) const {
    const int shared = octet % shared_octets * kOctet + within;
    return shared < shared_channels ? octet / shared_octets * shared_channels + shared : -1;
  }
  FLOWOPS_INLINE int OctetOf(int channel) const {
    return channel / shared_channels * shared_octets + channel % shared_channels / kOctet;
  }
  FLOWOPS_INLINE int WithinOctet(int channel) const { return channel % shared_channels % kOctet; }

  FLOWOPS_INLINE Range ItemsFeeding(int filter_panel) const {
    const int first = filter_panel * kPanel, last = Last(first, kPanel, conv.filters);
    return {OctetOf(conv.FirstChannel(first)) * conv.Taps(),
            (OctetOf(conv.FirstChannel(last) + conv.GroupChannels() - 1) + 1) * conv.Taps()};
  }

  FLOWOPS_INLINE Range FilterOctetsFedBy(int item_panel) const {
    const int first = item_panel * kPanelItems, last = Last(first, kPanelItems, items);
    const int first_channel = Channel(first / conv.Taps(), 0);
    const int last_channel = Last(Channel(last / conv.Taps(), 0), kOctet, conv.channels);
    return {first_channel / conv.GroupChannels() * conv.GroupFilters() / kOctet,
            CeilDiv((last_channel / conv.GroupChannels() + 1) * conv.GroupFilters(), kOctet)};
  }

  // The image is copied into a plane for each octet, with a border of zeros. A cell is a pixel of
  // that copy. One more row comes first, so that the four pixels at cell 0 are zeros.
  FLOWOPS_INLINE int Pitch() const { return conv.x.size + 2; }
  FLOWOPS_INLINE int Cell(int n, int octet, int y, int x) const {
    return ((n * octets + octet) * (conv.y.size + 2) + y + 2) * Pitch() + x + 1;
  }
  int64_t PlaneFloats() const {
    return (int64_t{conv.batch} * octets * (conv.y.size + 2) + 1) * Pitch() * kOctet;
  }

  // The steps that each filter panel has room for.
  FLOWOPS_INLINE int ItemSteps() const { return item_batches * kBatchItems; }

  Convolution conv;
  int offset_groups, shared_channels, shared_octets;  // the latter two are of one offset group
  int octets, items, pixels, pixel_batches, filter_panels, item_panels;
  int item_batches = 0, filter_octets = 0;  // the most that any panel needs

 private:
  FLOWOPS_INLINE static int Last(int first, int count, int end) {
    return end - first > count ? first + count - 1 : end - 1;
  }
};

// Where there are too few warps to fill a GPU, each sum is cut into slices with a warp each.
struct DeformSlices {
  static constexpr int kWarpsToFill = kProcessors * 16;
  static constexpr int kFewestBatches = 4;

  DeformSlices(int64_t warps, int all_batches)
      : batches(std::max(kFewestBatches,
                         CeilDiv(all_batches, std::max<int64_t>(1, kWarpsToFill / warps)))),
        count(CeilDiv(all_batches, batches)) {}

  int batches, count;
};

// A product on Hopper, with filters for columns. Where there are too few tiles to fill a GPU, the
// steps are cut into slices with blocks of their own.
struct DeformGroups {
  static constexpr int kFewestSteps = 8;

  // As many as have registers on a processor.
  FLOWOPS_INLINE static constexpr int GroupsPerProcessor(int width, bool split) {
    return split || width == kWidePanel ? 2 : 3;
  }
  FLOWOPS_INLINE static constexpr int BlockGroups(int width) { return width == kWidePanel ? 2 : 1; }

  DeformGroups(const DeformLayout& layout, Precision precision, int64_t rows, int steps)
      : width(layout.filter_panels > 1 ? precision.PanelFor(layout.conv.filters)
                                       : DeformLayout::kPanel),
        panels(CeilDiv(layout.conv.filters, width)),
        warps(BlockGroups(width) * kGroupWarps),
        tiles(panels * CeilDiv(rows, warps * kWarpRows)) {
    const int room = kProcessors * GroupsPerProcessor(width, !precision.tf32) / BlockGroups(width);
    slice_steps = std::max(
        kFewestSteps, CeilDiv(steps, std::max<int64_t>(1, room / std::max<int64_t>(1, tiles))));
    slices = CeilDiv(steps, slice_steps);
    writes_output = slices == 1 && (precision.tf32 || precision.type == DType::kFloat32);
  }

  int width, panels, warps;
  int64_t tiles;
  int slice_steps, slices;
  bool writes_output;
};

// Hands out places in the scratch memory, counted in floats.
struct DeformScratch {
  int64_t Take(int64_t floats) {
    constexpr int kLine = 32;
    const int64_t start = bytes / sizeof(float);
    bytes += CeilDiv(floats, kLine) * kLine * sizeof(float);
    return start;
  }

  int64_t bytes = 0;
};

struct DeformForwardScratch : DeformScratch {
  static constexpr int kZeroWords = 32;

  DeformForwardScratch(const DeformLayout& layout, Precision precision)
      : layout(layout),
        slices(int64_t{layout.pixel_batches} * layout.filter_panels, layout.item_batches),
        groups(layout, precision, layout.pixels, layout.item_batches),
        writes_output(slices.count == 1 && precision.type == DType::kFloat32),
        planes(Take(layout.PlaneFloats())),
        // Two panels make one of Hopper's.
        weights(Take(kZeroWords + int64_t{CeilDiv(layout.filter_panels, 2)} * 2 *
                                      layout.ItemSteps() * layout.kStepFloats)),
        sums(Take(int64_t{std::max(writes_output ? 0 : slices.count,
                                   groups.writes_output ? 0 : groups.slices)} *
                  layout.pixels * layout.conv.filters)) {}

  DeformLayout layout;
  DeformSlices slices;
  DeformGroups groups;
  bool writes_output;  // whether single warps do so, with no float32 sums on the way
  int64_t planes, weights, sums;
};

struct DeformGradientScratch : DeformScratch {
  DeformGradientScratch(const DeformLayout& layout, Precision precision, bool want_image,
                        bool want_kernel, bool ordered)
      : layout(layout),
        slices(int64_t{layout.item_batches} * layout.filter_panels, layout.pixel_batches),
        groups(layout, precision, int64_t{layout.items} * layout.kOctet, layout.pixel_batches),
        planes(Take(layout.PlaneFloats())),
        weights(Take(int64_t{layout.item_panels} * layout.filter_octets * layout.kStepFloats)),
        gradient(Take(int64_t{layout.pixel_batches} * layout.kBatchPixels * groups.panels *
                      groups.width)),
        kernel_sums(Take(int64_t{want_kernel} * std::max(slices.count, groups.slices) *
                         layout.filter_panels * layout.ItemSteps() * layout.kStepFloats)),
        largest(Take(1)),
        image_sums(Take(want_image * layout.PlaneFloats() * (ordered ? 2 : 1))) {}

  DeformLayout layout;
  DeformSlices slices;  // these two are of the kernel's gradient
  DeformGroups groups;
  int64_t planes, weights, gradient, kernel_sums;
  int64_t largest, image_sums;  // last, so that they are cleared together
};

}  // namespace flowops
