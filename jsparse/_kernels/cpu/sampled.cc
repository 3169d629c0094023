// The sampled product: out[slot] = left[row] . right[column]. Arguments: a pattern, left, right.
#include "edges.h"

namespace jsparse {
namespace {

template <int kLanes, class T>
T dot(const T* x, const T* y, int64_t k) {
  if constexpr (kLanes == 1) {
    T sum{};
    for (int64_t j = 0; j < k; ++j) sum += times(x[j], y[j]);
    return sum;
  } else {
    if (k < kLanes) return dot<kLanes / 2>(x, y, k);
    using V = Vector<T, kLanes>;
    V sum{};
    int64_t j = 0;
    for (; j + kLanes <= k; j += kLanes) sum += load<V>(x + j) * load<V>(y + j);
    T total = sum_lanes<T, kLanes>(sum);
    return j == k ? total : total + dot<kLanes / 2>(x + j, y + j, k - j);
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
        vectorised([&]<int kBytes>() {
          constexpr int kLanes = kIsComplex<T> ? 1 : kBytes / sizeof(T);
          if (k == 1) edges.visit(task, tasks, [=](int64_t p, int64_t i, int64_t j) { out[p] = times(x[i], y[j]); });
          else edges.visit(task, tasks, [=](int64_t p, int64_t i, int64_t j) { out[p] = dot<kLanes>(x + i * k, y + j * k, k); });
        });
      });
    });
  });
});

}  // namespace
}  // namespace jsparse
