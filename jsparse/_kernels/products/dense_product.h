// The products with a dense matrix on which other kernels are built.
#pragma once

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

}  // namespace jsparse
