// The products with a dense matrix on which other kernels are built.
#pragma once

#include <bit>

#include "products/edges.h"

namespace jsparse {

template <class I, class T>
using DenseProduct = void(const Pool&, Leaves<I>, Span<const T>, Matrix<const T>, PairOrder, Matrix<T>);

// y = A x. The entries of A are in order, whatever `order` says.
template <class I, class T>
void product(const Pool& pool, Leaves<I> a, Span<const T> values, Matrix<const T> x, PairOrder order,
             Matrix<T> y);

// y = A^T x.
template <class I, class T>
void transposed_product(const Pool& pool, Leaves<I> a, Span<const T> values, Matrix<const T> x,
                        PairOrder order, Matrix<T> y);

// Four terms of a row's sum. Plain loads beat the gather instructions on short rows and long.
template <class I, class T>
JSPARSE_INLINE inline Vector<T, 4> four_terms(const I* indices, const T* values, const T* x) {
  if constexpr (sizeof(I) == 4 && std::endian::native == std::endian::little) {
    auto low = load<uint64_t>(indices), high = load<uint64_t>(indices + 2);
    return load<Vector<T, 4>>(values) *
           Vector<T, 4>{x[uint32_t(low)], x[low >> 32], x[uint32_t(high)], x[high >> 32]};
  } else {
    return load<Vector<T, 4>>(values) *
           Vector<T, 4>{x[indices[0]], x[indices[1]], x[indices[2]], x[indices[3]]};
  }
}

}  // namespace jsparse
