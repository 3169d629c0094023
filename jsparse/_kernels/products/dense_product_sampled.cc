// The sampled product: out[slot] = left[row] . right[column].
#include "products/edges.h"
#include "runtime/binder.h"

namespace jsparse {
namespace {

// Rows of k real numbers, which are kVectors vectors if that is not 0. Each entry leaves a vector of
// partial sums, and kLanes of those are finished together.
template <int kLanes, int kVectors, class Edges, class T>
JSPARSE_INLINE void dots(const Edges edges, int64_t part, int64_t parts, const T* x, const T* y, T* out,
                         int64_t width, bool far) {
  using V = Vector<T, kLanes>;
  const int64_t k = kVectors ? kVectors * kLanes : width, last = edges.slots() - 1;
  V partial[kLanes] = {};
  V tail;  // `tail` marks the lanes that only a last, overlapping vector covers.
  for (int j = 0; j < kLanes; ++j) tail[j] = j >= kLanes - k % kLanes;
  int64_t slots[kLanes];
  int64_t count = 0;
  auto finish = [&]() JSPARSE_INLINE {
    V sums = sum_lanes<kLanes>(partial);
    if (count == kLanes && slots[kLanes - 1] == slots[0] + kLanes - 1) [[likely]]
      store(out + slots[0], sums);
    else
      for (int j = 0; j < count; ++j) out[slots[j]] = sums[j];
    count = 0;
  };
  edges.visit(part, parts, [&](int64_t p, int64_t i, int64_t j) JSPARSE_INLINE {
    const T *left = x + i * k, *right = y + j * k;
    if (far) prefetch(y, edges.column(std::min(p + 24, last)), k, k);
    auto term = [=](int64_t c) { return load<V>(left + c) * load<V>(right + c); };
    V sum = term(0), other{};  // Two sums, so that the additions overlap.
    int64_t c = kLanes;
#pragma GCC unroll 4
    for (; c + 2 * kLanes <= k; c += 2 * kLanes) {
      other += term(c);
      sum += term(c + kLanes);
    }
    sum += c + kLanes <= k ? other + term(c) : other;
    if (k % kLanes) sum += tail != 0 ? load<V>(left + k - kLanes) * load<V>(right + k - kLanes) : V{};
    partial[count] = sum;
    slots[count] = p;
    ++count;
    if (count == kLanes) finish();
  });
  finish();
}

// The next kCount entries of a row, at most 4, which share its loads.
template <int kLanes, int kCount, class I, class T>
JSPARSE_INLINE void row_dots(const T* left, const I* columns, const T* y, T* out, int64_t k) {
  using V = Vector<T, kLanes>;
  V sums[4] = {};
  const T* right[kCount];
  for (int e = 0; e < kCount; ++e) right[e] = y + columns[e] * k;
#pragma GCC unroll 4
  for (int64_t c = 0; c < k; c += kLanes) {
    V factors = load<V>(left + c);
#pragma GCC unroll 4
    for (int e = 0; e < kCount; ++e) sums[e] += factors * load<V>(right[e] + c);
  }
  Vector<T, 4> totals = sum_each<T, kLanes>(sums[0], sums[1], sums[2], sums[3]);
  std::memcpy(out, &totals, kCount * sizeof(T));
}

// For a k that is a multiple of kLanes.
template <int kLanes, class I, class T>
JSPARSE_INLINE void dots_by_row(const Csr<I> a, Range rows, const T* x, const T* y, T* out, int64_t k,
                                bool far) {
  const int64_t last = a.indptr[rows.end] - 1;
  for (int64_t i = rows.begin; i < rows.end; ++i) {
    for (auto [p, end] = a.row(i); p < end; p += 4) {
      const int64_t count = std::min<int64_t>(end - p, 4);
      for (int e = 0; far && e < count; ++e) prefetch(y, a.indices[std::min(p + e + 24, last)], k, k);
      auto some = [&]<int kCount>()
                      JSPARSE_INLINE { row_dots<kLanes, kCount>(x + i * k, a.indices + p, y, out + p, k); };
      switch (count) {
        case 4: some.template operator()<4>(); break;
        case 3: some.template operator()<3>(); break;
        case 2: some.template operator()<2>(); break;
        default: some.template operator()<1>();
      }
    }
  }
}

// Whether neighbouring rows mostly reach neighbouring columns, which the hardware fetches ahead by itself.
template <class I>
bool is_local(const Csr<I>& a, Range rows) {
  int64_t near = 0, pairs = 0;
  for (int64_t i = rows.begin; i + 1 < rows.end; i += 16) {
    if (!a.row(i).size() || !a.row(i + 1).size()) continue;
    near += std::abs(a.indices[a.indptr[i]] - a.indices[a.indptr[i + 1]]) <= 2;
    ++pairs;
  }
  return 4 * near > 3 * pairs;
}

template <class Edges, class T>
void sample(const Edges& edges, int64_t part, int64_t parts, const T* x, const T* y, T* out, int64_t k,
            bool far) {
  if constexpr (!kIsComplex<T>)
    if (k >= 4)
      return vectorised([&]<int kBytes>() {
        constexpr int kLanes = std::max<int>(4, kBytes / sizeof(T));
        if constexpr (requires { edges.a; }) {
          if (k % kLanes == 0 && k >= 2 * kLanes && edges.a.nnz >= 4 * edges.a.rows) {
            Range rows = edges.a.part(part, parts);
            return dots_by_row<kLanes>(edges.a, rows, x, y, out, k, far && !is_local(edges.a, rows));
          }
        }
        if (k == 4 * kLanes) return dots<kLanes, 4>(edges, part, parts, x, y, out, k, far);
        if (k == 8 * kLanes) return dots<kLanes, 8>(edges, part, parts, x, y, out, k, far);
        if (k >= kLanes) return dots<kLanes, 0>(edges, part, parts, x, y, out, k, far);
        dots<4, 0>(edges, part, parts, x, y, out, k, far);
      });
  edges.visit(part, parts, [=](int64_t p, int64_t i, int64_t j) {
    T sum = times(x[i * k], y[j * k]);
    for (int64_t c = 1; c < k; ++c) sum += times(x[i * k + c], y[j * k + c]);
    out[p] = sum;
  });
}

template <class I, class T>
void sampled(const Pool& pool, Leaves<I> a, Matrix<const T> left, Matrix<const T> right, PairOrder order,
             Span<T> out) {
  int64_t k = left.columns;
  bool far = right.size() * int64_t(sizeof(T)) > kCacheBytes;
  with_edges(a, order, left.rows, right.rows, [&](const auto& edges) {
    // Unsorted pairs may have padding anywhere.
    bool packed = a.compressed || order.sorted;
    std::fill(out.data + (packed ? edges.slots() : 0), out.end(), T{});
    int64_t tasks = tasks_for(edges.slots() * (1 + k / 16), 2 * kGrain);
    pool.run(tasks,
             [&](int64_t task, int) { sample(edges, task, tasks, left.data, right.data, out.data, k, far); });
  });
}
Register sampled_kernel("sampled", JSPARSE_TEMPLATE(sampled), kIndices, kInexact);

}  // namespace
}  // namespace jsparse
