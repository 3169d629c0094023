// Transposed sparse @ dense: out[column] += value * dense[row].
#include "products/dense_product.h"
#include "products/scatter_edges.h"
#include "runtime/binder.h"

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

template <class T>
void add_edges(const Edge* block, int64_t count, const T* values, const T* x, T* y, int64_t k) {
  vectorised([=]<int kBytes>() {
    for (const Edge* e = block; e < block + count; ++e) {
      prefetch(y, e[kAhead].column, k, k);
      add_scaled<kBytes>(y + e->column * k, values[e->slot], x + e->row * k, k);
    }
  });
}

// How many results of their own the entries can afford, each to be cleared and then added to the first.
int64_t parts_for(int64_t slots, int64_t n, int64_t k, bool small) {
  if (slots * k < 4 * kGrain || n > slots || (k > 1 && n * k > slots && !small)) return 1;
  return std::max<int64_t>(2, std::bit_floor(uint64_t(slots / std::max(16 * n * k, 4 * kGrain))));
}

template <class Edges, class T>
void multiply(const Pool& pool, const Edges& edges, const T* values, const T* x, T* y, int64_t n, int64_t k) {
  int64_t size = n * k, slots = edges.slots();
  bool near = size * int64_t(sizeof(T)) <= kNearBytes;
  int64_t parts = parts_for(slots, n, k, near && k <= 32);
  int64_t owners =
      std::max<int64_t>(1, std::min<int64_t>(pool.threads, tasks_for(slots * (1 + k / 16))) / parts);
  Scratch<T> partial((parts - 1) * size);
  auto result = [&](int64_t part) { return part ? partial.get() + (part - 1) * size : y; };
  auto clear = [&](int64_t part, Range r) { std::fill_n(result(part) + r.begin * k, r.size() * k, T{}); };

  // A term this cheap costs less than choosing its owner does, until there are many of those.
  if (k == 1 ? owners < kManyOwners : near && owners == 1) {
    pool.run(parts, [&](int64_t part, int) {
      clear(part, {0, n});
      T* to = result(part);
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
  } else {
    scatter_edges(pool, edges, n, parts, owners, clear, [&](int64_t part, const Edge* block, int64_t count) {
      add_edges(block, count, values, x, result(part), k);
    });
  }
  auto add_parts = [&](Range r) {
    vectorised([&]<int kBytes>() {
      for (int64_t part = 1; part < parts; ++part)
        add_scaled<kBytes>(y + r.begin, T(1), result(part) + r.begin, r.size());
    });
  };
  if (parts > 1) pool.ranges(size, add_parts, 16 * kGrain / parts + 64);
}

}  // namespace

template <class I, class T>
void transposed_product(const Pool& pool, Leaves<I> a, Span<const T> values, Matrix<const T> x,
                        PairOrder order, Matrix<T> y) {
  with_edges(a, order, x.rows, y.rows, [&](const auto& edges) {
    multiply(pool, edges, values.data, x.data, y.data, y.rows, y.columns);
  });
}
Register transposed_kernel("transposed_product", JSPARSE_TEMPLATE(transposed_product), kIndices, kInexact);

template DenseProduct<int32_t, float> transposed_product;
template DenseProduct<int32_t, double> transposed_product;
template DenseProduct<int32_t, c64> transposed_product;
template DenseProduct<int32_t, c128> transposed_product;
template DenseProduct<int64_t, float> transposed_product;
template DenseProduct<int64_t, double> transposed_product;
template DenseProduct<int64_t, c64> transposed_product;
template DenseProduct<int64_t, c128> transposed_product;

}  // namespace jsparse
