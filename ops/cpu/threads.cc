#include "core/threads.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>

namespace flowops {
namespace {

constexpr double kCyclesPerRange = 50'000;  // about what it costs to wake a thread
constexpr int kRangesPerThread = 8;

// Outlives the loop, since a pool may start a worker after all the work is done.
struct Progress {
  std::atomic<int64_t> next_range{0};
  std::mutex mutex;
  std::condition_variable finished;
  int64_t finished_ranges = 0;
  std::exception_ptr failure;
};

}  // namespace

void Threads::ParallelFor(int64_t items, int64_t cycles_per_item,
                          const std::function<void(int64_t, int64_t)>& body) const {
  if (items <= 0) return;
  const auto ranges =
      static_cast<int64_t>(std::min({1.0 * items, 1.0 * count * kRangesPerThread,
                                     1.0 * items * cycles_per_item / kCyclesPerRange}));
  if (count <= 1 || ranges <= 1) return body(0, items);

  const auto progress = std::make_shared<Progress>();
  const auto work = [progress, ranges, items, body = &body] {
    for (int64_t range; (range = progress->next_range++) < ranges;) {
      std::exception_ptr failure;
      try {
        (*body)(items* range / ranges, items * (range + 1) / ranges);
      } catch (...) {
        failure = std::current_exception();
      }
      std::lock_guard<std::mutex> lock(progress->mutex);
      if (failure) progress->failure = failure;
      if (++progress->finished_ranges == ranges) progress->finished.notify_one();
    }
  };
  // The caller works too, and waits only for ranges under way, so a full pool cannot deadlock.
  for (int64_t helper = 1; helper < std::min<int64_t>(count, ranges); ++helper) schedule(work);
  work();
  std::unique_lock<std::mutex> lock(progress->mutex);
  progress->finished.wait(lock, [&] { return progress->finished_ranges == ranges; });
  if (progress->failure) std::rethrow_exception(progress->failure);
}

}  // namespace flowops
