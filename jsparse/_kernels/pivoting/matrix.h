// The matrix that is factorised, which is in double precision whatever a user's dtype.
#pragma once

#include <bit>
#include <cmath>

#include "factor/analysis.h"
#include "runtime/csr.h"

namespace jsparse {

// The absolute value, or for a complex number a quick stand-in that is at most 1.42 times it.
inline double magnitude(double x) { return std::abs(x); }
inline double magnitude(c128 x) { return std::abs(x.real()) + std::abs(x.imag()); }

// A square CSR matrix whose rows are in order, and whose indices have been checked.
template <class T>
struct Sparse {
  int32_t n;
  const int32_t *indptr, *indices;
  const T* values;

  int32_t nnz() const { return indptr[n]; }

  // Calls f(row, column, slot) for each entry.
  template <class F>
  void each(F f) const {
    for_each_entry(Csr<int32_t>(indptr, indices, n, n), {0, n},
                   [&](int32_t p, int32_t i, int32_t j) { f(i, j, p); });
  }
};

// Powers of 2 to multiply the rows and columns by, so scaling rounds nothing.
struct Scales {
  std::vector<double> rows, columns;
};

}  // namespace jsparse
