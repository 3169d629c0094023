// Dense blocks, and the BLAS that SciPy ships.
#pragma once

#include "call.h"

namespace jsparse {

// A view of a column-major matrix.
template <class T>
struct Matrix {
  T* data;
  int64_t stride;

  T& operator()(int64_t i, int64_t j) const { return data[i + j * stride]; }
  Matrix from(int64_t i, int64_t j) const { return {&(*this)(i, j), stride}; }
};

template <class T>
T conjugate(T x) {
  if constexpr (kIsComplex<T>) return std::conj(x);
  return x;
}

// Filled in from Python. The routines are for float, double, c64 and c128, in that order.
struct Blas {
  void *gemm[4], *trsm[4];
  int (*get_threads)();
  void (*set_threads)(int);
};
extern Blas blas;

// While one exists the BLAS starts no threads, which would compete with XLA's.
struct SerialBlas {
  SerialBlas();
  ~SerialBlas();
};

template <class T>
constexpr int kRoutine = int(kTypeOf<T>) - int(Type::kF32);

// c += alpha op(a) op(b), with c of m by n. Each op is 'N' for none, 'T' to transpose or 'C' to conjugate
// too.
template <class T>
void gemm(int m, int n, int k, T alpha, Matrix<T> a, char op_a, Matrix<T> b, char op_b, Matrix<T> c) {
  if (m <= 0 || n <= 0 || k <= 0) return;
  using Routine = void(char*, char*, int*, int*, int*, T*, T*, int*, T*, int*, T*, T*, int*);
  int strides[] = {int(a.stride), int(b.stride), int(c.stride)};
  T one = 1;
  reinterpret_cast<Routine*>(blas.gemm[kRoutine<T>])(&op_a, &op_b, &m, &n, &k, &alpha, a.data, strides,
                                                     b.data, strides + 1, &one, c.data, strides + 2);
}

// Divides x, of m by n, by op(lower) from the side 'L' or 'R'.
template <class T>
void trsm(char side, int m, int n, Matrix<T> lower, char op, Matrix<T> x) {
  if (m <= 0 || n <= 0) return;
  using Routine = void(char*, char*, char*, char*, int*, int*, T*, T*, int*, T*, int*);
  int strides[] = {int(lower.stride), int(x.stride)};
  char triangle = 'L', unit = 'N';
  T one = 1;
  reinterpret_cast<Routine*>(blas.trsm[kRoutine<T>])(&side, &triangle, &op, &unit, &m, &n, &one, lower.data,
                                                     strides, x.data, strides + 1);
}

}  // namespace jsparse
