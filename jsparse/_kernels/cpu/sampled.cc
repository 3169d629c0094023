// The sampled product: out[slot] = left[row] . right[column]. Arguments: a pattern, left, right.
#include "edges.h"

namespace jsparse {
namespace {

// Four entries at a time, which share their loop and their sums across lanes.
template <int kLanes, class T>
void dots(const Edge* block, int size, const T* x, const T* y, T* out, int64_t k) {
  if constexpr (kLanes > 4)
    if (k < kLanes) return dots<kLanes / 2>(block, size, x, y, out, k);
  // Prefetching pays only if the block reads rows from all over a matrix larger than the cache.
  int64_t low = block[0].column, high = low;
  for (int e = 0; e < size; e += 13)
    low = std::min(low, block[e].column), high = std::max(high, block[e].column);
  bool far = (high - low) * k * sizeof(T) > (2 << 20);
  for (const Edge* e = block; e < block + size; e += 4) {
    const T *left[4], *right[4];
    for (int i = 0; i < 4; ++i) {
      left[i] = x + e[i].row * k, right[i] = y + e[i].column * k;
      if (far) prefetch(y + e[kAhead - 3 + i].column * k, k);
    }
    [[maybe_unused]] bool one_row = (left[0] == left[1]) & (left[0] == left[2]) & (left[0] == left[3]);
    T totals[4] = {};
    int64_t j = 0;
    if constexpr (!kIsComplex<T>) {
      using V = Vector<T, kLanes>;
      V sums[4] = {};
      if (one_row) {
        for (; j + kLanes <= k; j += kLanes)
          for (int i = 0; i < 4; ++i) sums[i] += load<V>(left[0] + j) * load<V>(right[i] + j);
      } else {
        for (; j + kLanes <= k; j += kLanes)
          for (int i = 0; i < 4; ++i) sums[i] += load<V>(left[i] + j) * load<V>(right[i] + j);
      }
      store(totals, sum_each<T, kLanes>(sums[0], sums[1], sums[2], sums[3]));
    }
    for (; j < k; ++j)
      for (int i = 0; i < 4; ++i) totals[i] += times(left[i][j], right[i][j]);
    for (int i = 0; i < 4; ++i) out[e[i].slot] = totals[i];
  }
}

Register sampled("sampled", [](Call& call) {
  const Array &left = call.in[call.in.size() - 2], &right = call.in.back();
  with_inexact(call.in[0], left, [&]<class I, class T>() {
    const T *x = left.as<T>(), *y = right.as<T>();
    T* out = call.out[0].as<T>();
    int64_t k = left.dims[1];
    with_edges<I>(call, left.dims[0], right.dims[0], [&](const auto& edges) {
      // Unsorted pairs may have padding anywhere.
      bool packed = call.in.size() == 4 || call.options[1];
      std::fill(out + (packed ? edges.slots() : 0), out + call.out[0].size, T{});
      int64_t tasks = tasks_for(edges.slots() * (1 + k / 16), 2 * kGrain);
      call.pool.run(tasks, [&](int64_t task, int) {
        if (k == 1)
          return edges.visit(task, tasks,
                             [=](int64_t p, int64_t i, int64_t j) { out[p] = times(x[i], y[j]); });
        visit_blocks(
            edges, task, tasks, [](int64_t) { return true; },
            [=]<int kBytes>(const Edge* block, int size) {
              dots<kIsComplex<T> ? 4 : std::max<int>(4, kBytes / sizeof(T))>(block, size, x, y, out, k);
            });
      });
    });
  });
});

}  // namespace
}  // namespace jsparse
