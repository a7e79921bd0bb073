// The maps' gradients for several reads of one pyramid at once.
#pragma once

#include "core/kernel_choice.h"
#include "kernels/lookup/lookup.h"

namespace flowops {

// (first, second, layout, each read's coords, each read's gradient) -> the packed maps' gradients
struct MergedLookupGrad : CorrelationLookup {
  static constexpr int kMaxReads = 16, kFirstCoords = 3;
  static constexpr char kReadByRead[] = "lookup/read_by_read";

  MergedLookupGrad(const Attributes& attributes, const Shapes& inputs)
      : CorrelationLookup(attributes, inputs),
        reads(attributes.Int("reads", 1, kMaxReads)),
        by_reads(attributes.Bool("deterministic") || IsForced(kReadByRead)),
        one_read(*this, attributes.Bool("want_first"), attributes.Bool("want_second"), false) {
    for (int read = 0; read < reads; ++read) {
      Match("coords", inputs[kFirstCoords + read], "[N, h, w, 2]", coords);
      Match("gradient", inputs[kFirstCoords + reads + read], "[N, h, w, costs]", costs);
    }
  }

  Shapes OutputShapes() const { return {one_read.OutputShapes()[0], one_read.OutputShapes()[1]}; }

  // The call of `one_read` that writes one read's gradients to `maps`, one after the other.
  template <class DeviceCall>
  DeviceCall CallForRead(DeviceCall call, int read, void* maps) const {
    call.inputs[kFirstCoords] = call.inputs[kFirstCoords + read];
    call.inputs[kFirstCoords + 1] = call.inputs[kFirstCoords + reads + read];
    if (one_read.want_first) call.outputs[0].data = maps;
    if (one_read.want_second)
      call.outputs[1].data = static_cast<char*>(maps) + call.outputs[0].bytes();
    call.outputs.push_back({});
    return call;
  }

  // Merged, only the second map needs float32 sums. Read by read, both maps' come first. `one_read`
  // then gets its outputs and scratch.
  int64_t MapElements() const {
    return OutputShapes()[0].elements() + OutputShapes()[1].elements();
  }
  int64_t SumBytes(DType type) const {
    return type == DType::kFloat32 ? 0 : MapElements() * sizeof(float);
  }
  int64_t ScratchBytes(Device device, DType type) const {
    if (device == Device::kCpu) return MapElements() * sizeof(float);
    if (!by_reads) return (type != DType::kFloat32) * OutputShapes()[1].elements() * sizeof(float);
    return SumBytes(type) + MapElements() * SizeOf(type) + one_read.ScratchBytes(device, type);
  }

  int reads;
  bool by_reads;
  CorrelationLookupGrad one_read;
};

}  // namespace flowops
