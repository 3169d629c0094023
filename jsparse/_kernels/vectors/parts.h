// Sums over long vectors, a part at a time.
#pragma once

#include <numeric>

#include "products/blas.h"
#include "runtime/arrays.h"
#include "runtime/simd.h"

namespace jsparse {

// The part of a vector that stays in the cache while others go by.
constexpr int64_t kPart = 2048;

// Of `z` with each of kCount rows, at most 4, which are conjugated.
template <int kCount, int kBytes, class T>
JSPARSE_INLINE void inner_products(const T* rows, int64_t stride, const T* z, Range part, T* out) {
  T sums[kCount] = {};
  int64_t i = part.begin;
  if constexpr (!kIsComplex<T>) {
    constexpr int kLanes = std::max<int>(4, kBytes / sizeof(T));
    using V = Vector<T, kLanes>;
    V lanes[4] = {};
    for (; i + kLanes <= part.end; i += kLanes)
      for (int k = 0; k < kCount; ++k) lanes[k] += load<V>(rows + k * stride + i) * load<V>(z + i);
    auto totals = sum_each<T, kLanes>(lanes[0], lanes[1], lanes[2], lanes[3]);
    for (int k = 0; k < kCount; ++k) sums[k] = totals[k];
  }
  for (; i < part.end; ++i)
    for (int k = 0; k < kCount; ++k) sums[k] += times(conjugate(rows[k * stride + i]), z[i]);
  std::copy_n(sums, kCount, out);
}

template <int kBytes, class T>
JSPARSE_INLINE T inner_product(const T* x, const T* y, Range part) {
  // Four runs at a time, so that the additions overlap.
  constexpr int64_t kRun = kIsComplex<T> ? 1 : kBytes / sizeof(T);
  Vector<T, kRun> sums[4] = {};
  int64_t i = part.begin;
  for (; i + 4 * kRun <= part.end; i += 4 * kRun) {
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) {
      auto left = load<Vector<T, kRun>>(x + i + k * kRun), right = load<Vector<T, kRun>>(y + i + k * kRun);
      if constexpr (kIsComplex<T>) left = conjugate(left);
      sums[k] += times(left, right);
    }
  }
  T lanes[kRun];
  store(lanes, (sums[0] + sums[1]) + (sums[2] + sums[3]));
  T sum = std::accumulate(lanes, lanes + kRun, T{});
  for (; i < part.end; ++i) sum += times(conjugate(x[i]), y[i]);
  return sum;
}

// The sum of f.operator()<kBytes>(part) over the parts of a vector. It does not depend on the threads.
template <class T, class F>
T sum_over_parts(const Pool& pool, int64_t size, F f) {
  std::vector<Wide<T>> sums(tasks_for(size, kPart));
  pool.run(sums.size(), [&](int64_t task, int) {
    Range part = piece(size, task, sums.size());
    vectorised([&]<int kBytes>() { sums[task] = f.template operator()<kBytes>(part); });
  });
  return T(std::accumulate(sums.begin(), sums.end(), Wide<T>{}));
}

// Below so many numbers, waking a thread costs more than it saves.
inline Pool threads_for(const Pool& pool, int64_t numbers) { return numbers > 8 * kGrain ? pool : Pool{}; }

}  // namespace jsparse
