// Dense blocks, and their product on one thread.
//
// SciPy's OpenBLAS cannot serve here. Its number of threads is one setting for the whole process, it has
// buffers for a fixed number of callers, and it ends the process when memory runs out.
#pragma once

#include "runtime/arrays.h"

namespace jsparse {

// A view of a block of a matrix.
template <class T>
struct ColumnMajor {
  T* data;
  int64_t stride;

  T& operator()(int64_t i, int64_t j) const { return data[i + j * stride]; }
  ColumnMajor from(int64_t i, int64_t j) const { return {&(*this)(i, j), stride}; }
  operator ColumnMajor<const T>() const
    requires(!std::is_const_v<T>)
  {
    return {data, stride};
  }
};

template <class T>
T conjugate(T x) {
  if constexpr (kIsComplex<T>) return std::conj(x);
  return x;
}

inline int64_t round_up(int64_t n, int64_t step) { return (n + step - 1) / step * step; }

// c += sign op(a) op(b), with c of m by n. Each op is 'N' for none or 'T' to transpose. For b it may also be
// 'C', to transpose and conjugate.
template <class T>
void gemm(int64_t m, int64_t n, int64_t k, int sign, ColumnMajor<const T> a, char op_a,
          ColumnMajor<const T> b, char op_b, ColumnMajor<T> c);

}  // namespace jsparse
