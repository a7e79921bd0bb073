// The geometry of a convolution, and of its transpose.
#pragma once

#include <algorithm>

#include "core/op.h"

namespace flowops {

constexpr int kMaxKernelSide = 256, kMaxConvolutionStep = 4096;

struct ConvolutionAxis {
  FLOWOPS_INLINE int Span() const { return (kernel - 1) * dilation + 1; }

  // The pixel that a tap of an output reads, or -1.
  FLOWOPS_INLINE int Source(int output, int tap) const {
    int source = output * stride - padding + tap * dilation;
    if (stuffing > 1) source = source % stuffing ? -1 : source / stuffing;
    return Inside(source, size) ? source : -1;
  }

  ConvolutionAxis Transposed() const {
    return {outputs, size, kernel, 1, dilation, Span() - 1 - padding, stride, size};
  }

  int size, outputs, kernel, stride, dilation, padding;
  int stuffing = 1;  // the pixels count as this far apart, with zeros between
  // Where the outputs lie along their tensor's axis.
  int target_size, first_target = 0, target_step = 1;
};

// Axis 0 (vertical) or 1 of the window that an op's attributes describe. `kernel` is HWIO.
inline ConvolutionAxis ReadConvolutionAxis(const Attributes& attributes, const Shape& image,
                                           const Shape& kernel, int index) {
  ConvolutionAxis axis;
  axis.size = image[1 + index];
  axis.kernel = kernel[index];
  axis.stride = attributes.Pair("strides", 1, kMaxConvolutionStep)[index];
  axis.dilation = attributes.Pair("dilations", 1, kMaxConvolutionStep)[index];
  if (axis.kernel == 1) axis.dilation = 1;
  axis.padding = attributes.Pair("padding_before", 0, kMaxSide)[index];
  int padded = axis.size + axis.padding + attributes.Pair("padding_after", 0, kMaxSide)[index];
  if (attributes.Bool("same")) {
    padded = std::max(axis.size, (CeilDiv(axis.size, axis.stride) - 1) * axis.stride + axis.Span());
    axis.padding = (padded - axis.size) / 2;
  }
  if (axis.size > 0 && padded < axis.Span()) {
    Refuse("the kernel spans ", axis.Span(), " pixels, but image ", image, " is only ", padded,
           index == 0 ? " high" : " wide", " with its padding");
  }
  axis.outputs = axis.size <= 0 ? axis.size : (padded - axis.Span()) / axis.stride + 1;
  if (axis.kernel == kUnknown) axis.outputs = kUnknown;
  axis.target_size = axis.outputs;
  return axis;
}

// The outputs that are `phase` modulo the stuffing, with only the taps that meet pixels. That is an
// axis without stuffing, whose kernel may be empty.
struct PhaseAxis : ConvolutionAxis {
  FLOWOPS_INLINE PhaseAxis(const ConvolutionAxis& whole, int phase) : ConvolutionAxis(whole) {
    if (stuffing == 1) return;
    while (tap_step * dilation % stuffing) ++tap_step;
    for (padding -= phase; first_tap < kernel && padding % stuffing; ++first_tap) {
      padding -= dilation;
    }
    padding /= stuffing;
    dilation = tap_step * dilation / stuffing;
    kernel = CeilDiv(kernel - first_tap, tap_step);
    outputs = CeilDiv(outputs - phase, stuffing);
    first_target = phase;
    target_step = stuffing;
    stuffing = 1;
  }

  FLOWOPS_INLINE int WholeTap(int tap) const { return first_tap + tap * tap_step; }

  int first_tap = 0, tap_step = 1;
};

struct Convolution {
  FLOWOPS_INLINE int Taps() const { return y.kernel * x.kernel; }
  FLOWOPS_INLINE int64_t Outputs() const { return int64_t{batch} * y.outputs * x.outputs; }
  FLOWOPS_INLINE int GroupChannels() const { return channels / groups; }
  FLOWOPS_INLINE int GroupFilters() const { return filters / groups; }
  FLOWOPS_INLINE int FirstChannel(int filter) const {
    return filter / GroupFilters() * GroupChannels();
  }

  // The offset of a pixel's first channel, or -1 if it is padding or past the batch.
  FLOWOPS_INLINE int PixelOffset(int n, int row, int column) const {
    if (n >= batch || row < 0 || column < 0) return -1;
    return ((n * y.size + row) * x.size + column) * channels;
  }

  // The offset of an output's first filter, or -1 if there is no such output.
  FLOWOPS_INLINE int OutputOffset(int n, int row, int column) const {
    if (n >= batch || row >= y.outputs || column >= x.outputs) return -1;
    const int to_y = y.first_target + row * y.target_step;
    const int to_x = x.first_target + column * x.target_step;
    return ((n * y.target_size + to_y) * x.target_size + to_x) * filters;
  }

  // The convolution that gives the image's gradient, if its taps are in reverse order.
  Convolution Transposed() const {
    return {batch, filters, channels, groups, y.Transposed(), x.Transposed()};
  }

  int batch, channels, filters, groups;
  ConvolutionAxis y, x;
};

}  // namespace flowops
