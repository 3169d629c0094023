// Transposed sparse @ dense: out[column] += value * dense[row]. Arguments: a pattern, values, dense.
// The order of each sum depends on the sizes alone, so the thread count never changes a result.
#include <bit>

#include "edges.h"
#include "memory.h"

namespace jsparse {
namespace {

// A result this small stays in a core's own cache, and needs no prefetching.
constexpr int64_t kNearBytes = kCacheBytes / 4;

template <int kBytes, class T>
void add_scaled(T* __restrict y, T scale, const T* __restrict x, int64_t k) {
  int64_t j = 0;
  if constexpr (!kIsComplex<T>) {
    constexpr int kLanes = kBytes / sizeof(T);
    using V = Vector<T, kLanes>;
    for (; j + kLanes <= k; j += kLanes) store(y + j, load<V>(y + j) + scale * load<V>(x + j));
  }
  for (; j < k; ++j) y[j] += times(scale, x[j]);
}

// Adds the terms of one part of the entries to the result rows `own`.
template <class Edges, class T>
void add_rows(const Edges& edges, int64_t part, int64_t parts, Range own, const T* values, const T* x, T* y,
              int64_t k) {
  auto owned = [own](int64_t column) { return within(column - own.begin, own.size()); };
  visit_blocks(edges, part, parts, owned, [=]<int kBytes>(const Edge* block, int size) {
    for (const Edge* e = block; e < block + size; ++e) {
      prefetch(y, e[kAhead].column, k, k);
      add_scaled<kBytes>(y + e->column * k, values[e->slot], x + e->row * k, k);
    }
  });
}

// Each part of the entries adds into a result of its own.
template <class Edges, class T>
void by_entries(const Pool& pool, const Edges& edges, const T* values, const T* x, T* y, int64_t n, int64_t k,
                int64_t parts) {
  int64_t size = n * k;
  Scratch<T> partial((parts - 1) * size);
  pool.run(parts, [&](int64_t part, int) {
    T* to = part ? partial.get() + (part - 1) * size : y;
    std::fill_n(to, size, T{});
    if (k > 1 && size * int64_t(sizeof(T)) > kNearBytes)
      return add_rows(edges, part, parts, {0, n}, values, x, to, k);
    if (k > 1)
      return vectorised([&]<int kBytes>() {
        edges.visit(part, parts, [=](int64_t p, int64_t i, int64_t j) {
          add_scaled<kBytes>(to + j * k, values[p], x + i * k, k);
        });
      });
    vectorised([&]<int>() {
      edges.visit(part, parts, [=](int64_t p, int64_t i, int64_t j) { to[j] += times(values[p], x[i]); });
    });
  });
  if (parts > 1)
    pool.ranges(size, [&](Range r) {
      vectorised([&]<int kBytes>() {
        for (int64_t part = 1; part < parts; ++part)
          add_scaled<kBytes>(y + r.begin, T(1), partial.get() + (part - 1) * size + r.begin, r.size());
      });
    });
}

// Each thread owns a run of result rows, and picks its entries out of all of them.
template <class Edges, class T>
void by_columns(const Pool& pool, const Edges& edges, const T* values, const T* x, T* y, int64_t n,
                int64_t k) {
  int64_t parts = std::min<int64_t>(pool.threads, tasks_for(edges.slots() * (1 + k / 16)));
  std::vector<int64_t> sample(parts > 1 ? 128 * parts : 0);
  for (size_t i = 0; i < sample.size(); ++i)
    sample[i] = std::clamp<int64_t>(edges.column(i * edges.slots() / sample.size()), 0, n);
  std::sort(sample.begin(), sample.end());
  pool.run(parts, [&](int64_t part, int) {
    Range own{part ? sample[128 * part] : 0, part + 1 < parts ? sample[128 * (part + 1)] : n};
    std::fill_n(y + own.begin * k, own.size() * k, T{});
    add_rows(edges, 0, 1, own, values, x, y, k);
  });
}

Register scatter("scatter", [](Call& call) {
  const Array &values = call.in[call.in.size() - 2], &x = call.in.back(), &y = call.out[0];
  with_inexact(call.in[0], values, [&]<class I, class T>() {
    int64_t n = y.dims[0], k = y.dims[1];
    with_edges<I>(call, x.dims[0], n, [&](const auto& edges) {
      int64_t slots = edges.slots();
      bool small = y.bytes() <= kNearBytes && k <= 32;
      if (k > 1 && n * k > slots && !small)
        return by_columns(call.pool, edges, values.as<T>(), x.as<T>(), y.as<T>(), n, k);
      int64_t parts = slots * k < 4 * kGrain || n > slots
                          ? 1
                          : std::clamp<int64_t>(std::bit_floor(uint64_t(slots / (16 * n * k + 1))), 2, 16);
      by_entries(call.pool, edges, values.as<T>(), x.as<T>(), y.as<T>(), n, k, parts);
    });
  });
});

}  // namespace
}  // namespace jsparse
