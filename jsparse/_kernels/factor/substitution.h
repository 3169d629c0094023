// Substitution with one dense panel of a lower triangular factor.
#pragma once

#include "products/blas.h"
#include "runtime/simd.h"

namespace jsparse {

// Up to this many right-hand sides, or this many rows, a matrix product costs more than it saves.
constexpr int64_t kFewColumns = 4, kFewRows = 8;

// Where to cut a panel into a triangle and the block below it. One that is a triangle already is halved.
inline int64_t head_of(int64_t width, int64_t height) {
  return width < height ? width : round_up(width / 2, kFewRows);
}

// Takes kCount columns of `lower`, from column j, out of x.
template <int kCount, class T>
JSPARSE_INLINE void forward_columns(ColumnMajor<const T> lower, int64_t j, int64_t height, T* __restrict x) {
  T solved[kCount];
  for (int k = 0; k < kCount; ++k) {
    solved[k] = times(x[j + k], T(1) / lower(j + k, j + k));
    x[j + k] = solved[k];
    for (int i = k + 1; i < kCount; ++i) x[j + i] -= times(lower(j + i, j + k), solved[k]);
  }
  for (int64_t i = j + kCount; i < height; ++i) {
    T sum = x[i];
    for (int k = 0; k < kCount; ++k) sum -= times(lower(i, j + k), solved[k]);
    x[i] = sum;
  }
}

// Solves for the kCount unknowns from j on, given the later ones.
template <int kCount, int kBytes, class T>
JSPARSE_INLINE void backward_columns(ColumnMajor<const T> lower, int64_t j, int64_t height, T* x) {
  T sums[kCount] = {};
  int64_t i = j + kCount;
  if constexpr (!kIsComplex<T>) {
    constexpr int kLanes = std::max<int>(4, kBytes / sizeof(T));
    using V = Vector<T, kLanes>;
    V lanes[4] = {};
    for (; i + kLanes <= height; i += kLanes)
      for (int k = 0; k < kCount; ++k) lanes[k] += load<V>(&lower(i, j + k)) * load<V>(x + i);
    auto totals = sum_each<T, kLanes>(lanes[0], lanes[1], lanes[2], lanes[3]);
    for (int k = 0; k < kCount; ++k) sums[k] = totals[k];
  }
  for (; i < height; ++i)
    for (int k = 0; k < kCount; ++k) sums[k] += times(lower(i, j + k), x[i]);
  for (int k = kCount; k-- > 0;) {
    for (int m = k + 1; m < kCount; ++m) sums[k] += times(lower(j + m, j + k), x[j + m]);
    x[j + k] = times(x[j + k] - sums[k], T(1) / lower(j + k, j + k));
  }
}

// Solves for the first `width` of the `height` rows of x, and takes them out of the others.
template <class T>
void forward(ColumnMajor<const T> lower, int64_t width, int64_t height, ColumnMajor<T> x, int64_t columns) {
  if (columns > kFewColumns && height > kFewRows) {
    int64_t head = head_of(width, height);
    forward(lower, head, head, x, columns);
    gemm<T>(height - head, columns, head, -1, lower.from(head, 0), 'N', x, 'N', x.from(head, 0));
    if (head < width) forward(lower.from(head, head), width - head, height - head, x.from(head, 0), columns);
    return;
  }
  vectorised([=]<int>() {
    int64_t j = 0;
    for (; j + 4 <= width; j += 4)
      for (int64_t k = 0; k < columns; ++k) forward_columns<4>(lower, j, height, &x(0, k));
    for (; j < width; ++j)
      for (int64_t k = 0; k < columns; ++k) forward_columns<1>(lower, j, height, &x(0, k));
  });
}

// Solves with the transpose for the first `width` of the `height` rows of x, given the others.
template <class T>
void backward(ColumnMajor<const T> lower, int64_t width, int64_t height, ColumnMajor<T> x, int64_t columns) {
  if (columns > kFewColumns && height > kFewRows) {
    int64_t head = head_of(width, height);
    if (head < width) backward(lower.from(head, head), width - head, height - head, x.from(head, 0), columns);
    gemm<T>(head, columns, height - head, -1, lower.from(head, 0), 'T', x.from(head, 0), 'N', x);
    return backward(lower, head, head, x, columns);
  }
  vectorised([=]<int kBytes>() {
    int64_t j = width;
    for (; j % 4; --j)
      for (int64_t k = 0; k < columns; ++k) backward_columns<1, kBytes>(lower, j - 1, height, &x(0, k));
    for (; j > 0; j -= 4)
      for (int64_t k = 0; k < columns; ++k) backward_columns<4, kBytes>(lower, j - 4, height, &x(0, k));
  });
}

}  // namespace jsparse
