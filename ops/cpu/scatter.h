// For a CPU kernel: scattering without atomics, with a result that no thread count changes.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "cpu/flow_runs.h"

namespace flowops::FLOWOPS_TARGET {

struct Rows {
  int begin, end;
};

// A thread owns a band of target rows, and visits in order the runs that may reach it.
class BandScatter {
 public:
  using RowsBody = std::function<void(int image, Rows rows)>;
  using RunBody = std::function<void(const FlowRun& run, Rows band)>;

  // A pixel touches at most the rows `above` and `below` the one it lands in, or the nearest row.
  BandScatter(const FlowRuns& runs, int height, int above, int below)
      : runs_(runs), height_(height), reached_(runs.batch * runs.per_image) {
    runs.threads.ParallelFor(reached_.size(), kRunLength, [&](int64_t begin, int64_t end) {
      for (int number = begin; number < end; ++number) {
        const Rows rows = LandingRows(runs.At(number));
        reached_[number] = {std::clamp(rows.begin - above, 0, height - 1),
                            std::clamp(rows.end + below, 1, height)};
      }
    });
  }

  // Each row is cleared just before the first run that reaches it, so that it is in the cache,
  // and finished just after the last. `finish` may stream its results.
  void Run(const RowsBody& clear, const RunBody& scatter, const RowsBody& finish = {}) const {
    // Few bands, because a run is visited once for each that it reaches.
    const int64_t bands = std::min(height_, CeilDiv(2 * runs_.threads.count, runs_.batch));
    const int64_t cycles = runs_.cycles_per_run * runs_.per_image / bands + 1;
    runs_.threads.ParallelFor(runs_.batch * bands, cycles, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const Rows band{static_cast<int>(height_ * (task % bands) / bands),
                        static_cast<int>(height_ * (task % bands + 1) / bands)};
        RunBand(task / bands, band, clear, scatter, finish);
      }
      FinishStreams();
    });
  }

 private:
  // NaN lands nowhere, and the comparisons pass it by.
  static Rows LandingRows(const FlowRun& run) {
    Vec least = Vec{} + HUGE_VALF, most = -least;
    for (int i = 0; i < run.length; i += kLanes) {
      Vec dx, dy;
      run.Load(i, dx, dy);
      dy = i + LaneNumbers() < run.length ? dy : Vec{} + run.flow[1];
      least = dy < least ? dy : least;
      most = dy > most ? dy : most;
    }
    const auto lower = [](auto a, auto b) { return a < b ? a : b; };
    return {Locate(run.y, Reduce(least, lower)).index,
            Locate(run.y, -Reduce(-most, lower)).index + 1};
  }

  void RunBand(int image, Rows band, const RowsBody& clear, const RunBody& scatter,
               const RowsBody& finish) const {
    const int first = image * runs_.per_image, end = first + runs_.per_image;
    const auto within_band = [&](int number) {
      return Rows{std::max(reached_[number].begin, band.begin),
                  std::min(reached_[number].end, band.end)};
    };
    // For each row of the band, the last run that starts on it.
    std::vector<int> last(band.end - band.begin, first);
    for (int number = first; number < end; ++number) {
      const Rows rows = within_band(number);
      if (rows.begin < rows.end) last[rows.begin - band.begin] = number;
    }
    int cleared = band.begin, finished = band.begin;
    for (int number = first; finished < band.end; ++number) {
      Rows rows = number < end ? within_band(number) : Rows{band.end, band.end};
      if (rows.begin >= rows.end && number < end) continue;
      if (cleared < rows.end) clear(image, {cleared, rows.end}), cleared = rows.end;
      if (number < end) scatter(runs_.At(number), band);
      const int begin = finished;
      while (finished < cleared && last[finished - band.begin] <= number) ++finished;
      if (finish && begin < finished) finish(image, {begin, finished});
    }
  }

  const FlowRuns runs_;
  const int height_;
  std::vector<Rows> reached_;
};

}  // namespace flowops::FLOWOPS_TARGET
