// Writing results whose size is known only as they are made.
#pragma once

#include <atomic>

#include "runtime/arrays.h"
#include "runtime/memory.h"
#include "structure/pattern.h"

namespace jsparse {

// The result that says how many entries a new pattern needs.
template <class I>
struct Count {
  I* data;
  bool* failed;

  static Count bind(Scalar<I> count, bool& failed) { return {count.data, &failed}; }

  // Returns how many of them fit.
  int64_t report(int64_t count, int64_t capacity) const {
    *data = I(std::min<int64_t>(count, std::numeric_limits<I>::max()));
    *failed |= count > capacity;
    return std::min(count, capacity);
  }
};

// The results of a kernel that makes a pattern. The indptr of COO is empty.
template <class I, class T>
struct NewPattern {
  Span<I> indptr;
  Array<I, 1, 2> indices;
  Span<T> payload;
  Count<I> count;

  static NewPattern bind(Span<I> indptr, Array<I, 1, 2> indices, Span<T> payload, Count<I> count) {
    return {indptr, indices, payload, count};
  }
};

// Hands consecutive tasks their places in one output, as each learns its size.
class Turns {
 public:
  // Waits for the tasks before this one, and returns where its `count` items start.
  int64_t claim(int64_t task, int64_t count) {
    for (int spins = 0; turn_.load(std::memory_order_acquire) != task; relax(spins))
      if (abandoned_.load()) throw std::runtime_error("an earlier task failed");
    int64_t start = total_;
    total_ += count;
    turn_.store(task + 1, std::memory_order_release);
    return start;
  }

  // Runs f(task, worker), each of which calls claim once, and returns the total.
  template <class F>
  int64_t run(const Pool& pool, int64_t tasks, F f) {
    std::exception_ptr first;
    auto attempt = [&](int64_t task, int worker) {
      try {
        if (!abandoned_.load()) f(task, worker);
      } catch (...) {
        if (!abandoned_.exchange(true)) first = std::current_exception();
      }
    };
    pool.run(tasks, attempt, true);
    if (first) std::rethrow_exception(first);
    return total_;
  }

 private:
  std::atomic<int64_t> turn_{0};
  std::atomic<bool> abandoned_{false};
  int64_t total_ = 0;
};

// A run of result rows, made in cache before its place in the result is known.
template <class I, class T>
struct alignas(64) Staged {
  Scratch<I> indices;
  Scratch<T> values;
  Scratch<int64_t> ends;  // Where each row ends.

  void reserve(int64_t entries) {
    indices.reserve(entries);
    values.reserve(entries);
  }
};

// A new pattern of a known shape, while it is written.
template <class I, class T>
struct Result {
  const Pool& pool;
  std::span<const int64_t> shape;
  T blank;  // The payload's padding.
  bool compressed;
  I *indptr, *indices;
  T* values;
  Count<I> needed;
  int64_t rows, width, capacity;

  Result(const Pool& pool, const NewPattern<I, T>& arrays, std::span<const int64_t> shape, T blank = {})
      : pool(pool),
        shape(shape),
        blank(blank),
        compressed(arrays.indices.dims.size() == 1),
        indptr(arrays.indptr.data),
        indices(arrays.indices.data),
        values(arrays.payload.data),
        needed(arrays.count),
        rows(shape[0]),
        width(shape.size() - compressed),
        capacity(arrays.indices.dims[0]) {}

  I clip(int64_t slot) const { return I(std::min(slot, capacity)); }

  // Puts the pattern of a task's rows after that of the tasks before it. Returns the slots that fit.
  template <class From>
  Range append_pattern(Turns& turns, int64_t task, Range r, const Staged<I, From>& staged) const {
    int64_t count = r.size() ? staged.ends[r.size() - 1] : 0;
    int64_t start = turns.claim(task, count);
    for (int64_t i = 0; i < r.size(); ++i) indptr[r.begin + i + 1] = clip(start + staged.ends[i]);
    Range slots{clip(start), clip(start + count)};
    std::copy_n(staged.indices.get(), slots.size(), indices + slots.begin);
    return slots;
  }

  // Reports the count and pads the slots that are left. Returns how many are in use.
  int64_t finish(int64_t count) const {
    if (compressed) indptr[0] = 0;
    int64_t stored = needed.report(count, capacity);
    pool.ranges(capacity - stored, [&](Range r) {
      I* to = indices + (stored + r.begin) * width;
      with_width(width, [&]<int kWidth>() {
        auto sizes = per_axis<I, kWidth>(shape.last(width));
        for (int64_t p = 0, n = r.size(), w = sizes.size(); p < n; ++p)
          for (int64_t axis = 0; axis < w; ++axis) to[p * w + axis] = sizes[axis];
      });
      std::fill_n(values + stored + r.begin, r.size(), blank);
    });
    return stored;
  }
};

// Fills a compressed `out` in one pass. rows_of(task) gives a task's rows, and make(rows, staged, worker)
// makes them.
template <class I, class T, class Rows, class Make>
void write_rows(const Result<I, T>& out, int64_t tasks, Rows rows_of, Make make) {
  std::vector<Staged<I, T>> stages(out.pool.threads);
  Turns turns;
  int64_t count = turns.run(out.pool, tasks, [&](int64_t task, int worker) {
    Range rows = rows_of(task);
    stages[worker].ends.reserve(rows.size());
    make(rows, stages[worker], worker);
    Range slots = out.append_pattern(turns, task, rows, stages[worker]);
    std::copy_n(stages[worker].values.get(), slots.size(), out.values + slots.begin);
  });
  out.finish(count);
}

}  // namespace jsparse
