// Between stored values and the dense kernel. Filters are its fastest axis, so a thread takes a
// vector of them at a time, through a compact strip.
#include <algorithm>

#include "cpu/simd.h"
#include "kernels/sparse_conv/cpu/checks.h"

namespace flowops {
namespace FLOWOPS_TARGET {
namespace {

// Calls `body(strip[column][lane], first filter, filters)`.
template <class Body>
void ForEachStrip(const SparseRows& csr, const Threads& threads, Body body) {
  const int64_t size = int64_t{csr.width} * kLanes;
  threads.ParallelFor(CeilDiv(csr.rows, kLanes), size, [&](int64_t begin, int64_t end) {
    const Floats strip(size);
    for (int first = begin * kLanes; first < end * kLanes; first += kLanes) {
      body(strip.data(), first, std::min(kLanes, csr.rows - first));
    }
  });
}

// Calls `body(index of a stored value, its offset in the strip)`.
template <class Body>
void ForEachStored(const SparseRows& csr, int first, int count, Body body) {
  for (int lane = 0; lane < count; ++lane) {
    CheckRow(csr, first + lane);
    for (int i = csr.starts[first + lane], end = csr.starts[first + lane + 1]; i < end; ++i) {
      body(i, int64_t{csr.columns[i]} * kLanes + lane);
    }
  }
}

// Calls `body(offset in the dense kernel, offset in the strip)` for each column.
template <class Body>
void ForEachColumn(const SparseKernelOp& op, Body body) {
  const int64_t taps = op.Taps(), channels = op.kernel[2], filters = op.kernel[3];
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      body((tap * channels + channel) * filters, (channel * taps + tap) * kLanes);
    }
  }
}

}  // namespace
}  // namespace FLOWOPS_TARGET

using namespace FLOWOPS_TARGET;

template <>
void RunCpu<kTarget>(const SparseKernelToDense& op, const CpuCall& call) {
  const SparseRows csr = op.RowsOf(call);
  const float* values = call.inputs[0].as();
  float* dense = call.outputs[0].as();
  ForEachStrip(csr, call.threads, [&](float* strip, int first, int count) {
    std::fill_n(strip, int64_t{csr.width} * kLanes, 0.0f);
    ForEachStored(csr, first, count, [=](int i, int64_t to) { strip[to] = values[i]; });
    ForEachColumn(op, [=](int64_t to, int64_t from) {
      StoreFirst(dense + to + first, Load(strip + from), count);
    });
  });
}

template <>
void RunCpu<kTarget>(const SparseKernelValues& op, const CpuCall& call) {
  const SparseRows csr = op.RowsOf(call);
  const float* dense = call.inputs[0].as();
  float* values = call.outputs[0].as();
  ForEachStrip(csr, call.threads, [&](float* strip, int first, int count) {
    ForEachColumn(op, [=](int64_t from, int64_t to) {
      Store(strip + to, LoadFirst(dense + from + first, count));
    });
    ForEachStored(csr, first, count, [=](int i, int64_t from) { values[i] = strip[from]; });
  });
}

}  // namespace flowops
