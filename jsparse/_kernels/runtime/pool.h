// Parallel loops on XLA's thread pool.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

namespace jsparse {

struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

// The i-th of `parts` nearly equal pieces of [0, n).
inline Range piece(int64_t n, int64_t i, int64_t parts) {
  auto cut = [&](int64_t j) { return n / parts * j + std::min(j, n % parts); };
  return {cut(i), cut(i + 1)};
}

// Roughly the entries that are worth a task of their own; their indices fit the L1 or L2 cache.
constexpr int64_t kGrain = 8192;

inline int64_t tasks_for(int64_t work, int64_t grain = kGrain) { return std::max<int64_t>(1, work / grain); }

struct Pool {
  int threads = 1;
  std::function<void(std::function<void()>)> schedule;

  // Runs f(task, worker) for every task, with worker < threads, and rethrows what f throws.
  // The caller takes part, so a busy pool cannot deadlock the loop. Unless tasks must start
  // `in_order`, each worker begins with a run of neighbours, whose data its cache may still hold.
  void run(int64_t tasks, const std::function<void(int64_t, int)>& f, bool in_order = false) const;

  // Runs f(range) over pieces of [0, n), for cheap loops.
  template <class F>
  void ranges(int64_t n, F f, int64_t grain = 8 * kGrain) const {
    int64_t tasks = tasks_for(n, grain);
    run(tasks, [&](int64_t task, int) { f(piece(n, task, tasks)); });
  }
};

// One step of waiting for a task that another thread is running.
void relax(int& spins);

}  // namespace jsparse
