// A CSR kernel in the form that the CPU's tiles need.
#pragma once

#include <algorithm>
#include <utility>

#include "cpu/simd.h"
#include "kernels/sparse_conv/cpu/checks.h"

namespace flowops::FLOWOPS_TARGET {
namespace {

constexpr int kRows = 2, kColumns = 4, kOutputs = kRows * kColumns;
constexpr int kChunkBytes = 28 * 1024;

// Uninitialised, unlike a vector's.
using Ints = std::unique_ptr<int[]>;

// The stored weights of one filter in one chunk.
struct Run {
  int begin, end;
};

// Each stored weight has an offset into its chunk of planes.
struct Arranged : Tiling {
  Arranged(const Convolution& conv, int count)
      : Tiling(conv, kRows, kColumns, kLanes),
        plane_size(Slots() * kLanes),
        chunk_planes(std::max<int>(1, kChunkBytes / sizeof(Vec) / plane_size) * kLanes),
        chunks(CeilDiv(conv.GroupChannels(), chunk_planes)),
        stored(count),
        offsets(new int[count]),
        runs(new Run[int64_t{chunks} * conv.filters]()) {}

  Run* RunsOf(int64_t chunk) const { return &runs[chunk * conv.filters]; }

  int plane_size, chunk_planes, chunks;  // of one group
  int stored;
  Ints offsets;
  std::unique_ptr<Run[]> runs;
};

// The quotient and remainder of an int that is not negative, without a slow division.
class Divider {
 public:
  explicit Divider(int divisor)
      : divisor_(divisor),
        shift_(62 - __builtin_clz(divisor * 2u - 1)),
        factor_(CeilDiv(int64_t{1} << shift_, divisor)) {}

  FLOWOPS_INLINE std::pair<int, int> operator()(int value) const {
    const int quotient = value * factor_ >> shift_;
    return {quotient, value - quotient * divisor_};
  }

 private:
  int divisor_, shift_;  // the shift is 31 more than the divisor's logarithm, rounded up
  int64_t factor_;
};

// Checks the CSR arrays, and keeps their order.
Arranged Arrange(const Convolution& conv, const SparseRows& csr, const Threads& threads) {
  Arranged kernel(conv, csr.count);
  const int taps = conv.Taps();
  const int chunk_width = std::min(conv.GroupChannels(), kernel.chunk_planes) * taps;
  const Ints offset_of(new int[chunk_width]);
  for (int column = 0; column < chunk_width; ++column) {
    offset_of[column] = column < taps ? kernel.FirstSlot(column) * kLanes
                                      : offset_of[column - taps] + kernel.plane_size;
  }
  // Rows that overlap would write the same offsets from two threads.
  for (int row = 0; row < csr.rows; ++row) {
    if (!csr.HasSoundRange(row)) CheckRow(csr, row);
  }
  const auto arrange = [&](int64_t begin, int64_t end) {
    const Divider by_chunk(chunk_width);
    std::vector<int> ends(kernel.chunks);
    for (int64_t row = begin; row < end; ++row) {
      CheckRow(csr, row);
      int next = csr.starts[row];
      for (int64_t i = next, stop = csr.starts[row + 1]; i < stop; ++i) {
        const auto [chunk, column] = by_chunk(csr.columns[i]);
        kernel.offsets[i] = offset_of[column];
        ends[chunk] = i + 1;
      }
      for (int chunk = 0; chunk < kernel.chunks; ++chunk) {
        const int first = next;
        next = std::max(next, ends[chunk]);  // an empty run's end is left from an earlier row
        kernel.RunsOf(chunk)[row] = {first, next};
      }
    }
  };
  threads.ParallelFor(csr.rows, 2 * int64_t{csr.count} / csr.rows + 4 * kernel.chunks, arrange);
  return kernel;
}

// The kernel of one phase of `whole`, the transposed convolution, with its values in `sorted`.
// A chunk is made of neighbouring CSR rows, so each is a counting sort of its own.
Arranged ArrangeTransposed(const Convolution& whole, const PhaseAxis& y, const PhaseAxis& x,
                           const SparseRows& csr, const float* values, float* sorted,
                           const Threads& threads) {
  Arranged kernel({whole.batch, whole.channels, whole.filters, whole.groups, y, x}, csr.count);
  const int taps = whole.Taps(), filters = whole.GroupFilters(), rows = whole.GroupChannels();
  std::vector<int> offset_of(taps, -1);  // which stays for the taps of other phases
  for (int tap = 0; tap < kernel.conv.Taps(); ++tap) {
    const int reversed = y.WholeTap(tap / x.kernel) * whole.x.kernel + x.WholeTap(tap % x.kernel);
    offset_of[taps - 1 - reversed] = kernel.FirstSlot(tap) * kLanes;
  }
  const auto sort = [&](int64_t begin, int64_t end) {
    const Divider by_filter(taps);
    for (int64_t task = begin; task < end; ++task) {
      const int group = task / kernel.chunks, chunk = task % kernel.chunks;
      const int* starts = csr.starts + group * rows + chunk * kernel.chunk_planes;
      const int planes = std::min(kernel.chunk_planes, rows - chunk * kernel.chunk_planes);
      Run* runs = kernel.RunsOf(chunk) + group * filters;
      for (int i = starts[0], stop = starts[planes]; i < stop; ++i) {
        ++runs[by_filter(csr.columns[i]).first].end;
      }
      for (int filter = 0, next = starts[0]; filter < filters; ++filter) {
        const int count = runs[filter].end;
        runs[filter] = {next, next};
        next += count;
      }
      for (int plane = 0; plane < planes; ++plane) {
        const int first_slot = plane * kernel.plane_size;
        for (int i = starts[plane], stop = starts[plane + 1]; i < stop; ++i) {
          const auto [filter, tap] = by_filter(csr.columns[i]);
          // Another phase's weight is written too, but past the run's end. That saves a branch.
          const int to = runs[filter].end, offset = offset_of[tap];
          runs[filter].end += offset >= 0;
          kernel.offsets[to] = first_slot + offset;
          sorted[to] = values[i];
        }
      }
    }
  };
  const int tasks = whole.groups * kernel.chunks;
  threads.ParallelFor(tasks, 6 * int64_t{csr.count} / tasks + filters, sort);
  return kernel;
}

}  // namespace
}  // namespace flowops::FLOWOPS_TARGET
