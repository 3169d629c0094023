// The sampled product: out[slot] = left[row] . right[column]. Arguments: a pattern, left, right.
#include "products/edges.h"

namespace jsparse {
namespace {

// Rows of k real numbers, which are kVectors vectors if that is not 0. Each entry leaves a vector of
// partial sums, and kLanes of those are finished together.
template <int kLanes, int kVectors, class Edges, class T>
JSPARSE_INLINE void dots(const Edges edges, int64_t part, int64_t parts, const T* x, const T* y, T* out,
                         int64_t width, bool far) {
  using V = Vector<T, kLanes>;
  const int64_t k = kVectors ? kVectors * kLanes : width, last = edges.slots() - 1;
  V partial[kLanes] = {}, tail;  // `tail` marks the lanes that only a last, overlapping vector covers.
  for (int j = 0; j < kLanes; ++j) tail[j] = j >= kLanes - k % kLanes;
  int64_t slots[kLanes], count = 0;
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
    for (; c + 2 * kLanes <= k; c += 2 * kLanes) other += term(c), sum += term(c + kLanes);
    sum += c + kLanes <= k ? other + term(c) : other;
    if (k % kLanes) sum += tail != 0 ? load<V>(left + k - kLanes) * load<V>(right + k - kLanes) : V{};
    partial[count] = sum, slots[count] = p;
    if (++count == kLanes) finish();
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

Register sampled("sampled", [](Call& call) {
  const Array &left = call.in[2], &right = call.in[3];
  with_inexact(call.in[1], left, [&]<class I, class T>() {
    T* out = call.out[0].as<T>();
    int64_t k = left.dims[1];
    with_edges<I>(call, left.dims[0], right.dims[0], [&](const auto& edges) {
      // Unsorted pairs may have padding anywhere.
      bool packed = call.in[1].dims.size() == 1 || call.options[1];
      std::fill(out + (packed ? edges.slots() : 0), out + call.out[0].size, T{});
      int64_t tasks = tasks_for(edges.slots() * (1 + k / 16), 2 * kGrain);
      call.pool.run(tasks, [&](int64_t task, int) {
        sample(edges, task, tasks, left.as<T>(), right.as<T>(), out, k, right.bytes() > kCacheBytes);
      });
    });
  });
});

}  // namespace
}  // namespace jsparse
