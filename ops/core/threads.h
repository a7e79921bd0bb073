// Parallel loops on a borrowed thread pool, TensorFlow's or XLA's.
#pragma once

#include <cstdint>
#include <functional>

namespace flowops {

struct Threads {
  // Calls `body(begin, end)` on ranges that cover [0, items), and rethrows what it throws.
  // `cycles_per_item` is a rough cost, which keeps small loops on the calling thread.
  void ParallelFor(int64_t items, int64_t cycles_per_item,
                   const std::function<void(int64_t, int64_t)>& body) const;

  int count = 1;
  std::function<void(std::function<void()>)> schedule;
};

}  // namespace flowops
