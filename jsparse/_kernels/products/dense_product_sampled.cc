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

template <class Edges, class T>
void sample(const Edges& edges, int64_t part, int64_t parts, const T* x, const T* y, T* out, int64_t k,
            bool far) {
  if constexpr (!kIsComplex<T>)
    if (k >= 4)
      return vectorised([&]<int kBytes>() {
        constexpr int kLanes = std::max<int>(4, kBytes / sizeof(T));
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
