// Scattering on the CPU without atomics, with a result that no thread count changes.
#pragma once

#include <algorithm>
#include <vector>

#include "common/op.h"

namespace flowops {

struct Rows {
  int begin, end;
};

// Each image's sources come in `segments` runs. `reach(image, segment)` gives the target rows that
// one may touch. A thread owns a band of target rows: it calls `clear(image, band)`, then
// `scatter(image, segment, band)`, in order, for the segments that reach it.
template <class Reach, class Clear, class Scatter>
void ScatterInBands(const Threads& threads, int batch, int segments, int height,
                    int64_t cycles_per_segment, Reach reach, Clear clear, Scatter scatter) {
  std::vector<Rows> reached(int64_t{batch} * segments);
  threads.ParallelFor(reached.size(), 500, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) reached[i] = reach(i / segments, i % segments);
  });
  // Few bands, because a segment is visited once for each that it reaches.
  const int64_t bands = std::min(height, CeilDiv(2 * threads.count, batch));
  const int64_t cycles_per_band = cycles_per_segment * segments / bands + 1;
  threads.ParallelFor(batch * bands, cycles_per_band, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int image = task / bands;
      const Rows band{static_cast<int>(height * (task % bands) / bands),
                      static_cast<int>(height * (task % bands + 1) / bands)};
      clear(image, band);
      for (int segment = 0; segment < segments; ++segment) {
        const Rows rows = reached[int64_t{image} * segments + segment];
        if (rows.begin < band.end && band.begin < rows.end) scatter(image, segment, band);
      }
    }
  });
}

}  // namespace flowops
