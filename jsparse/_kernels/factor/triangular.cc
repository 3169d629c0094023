// Substitution in a triangle of a compressed matrix; the other triangle is ignored.
#include "runtime/binder.h"
#include "runtime/csr.h"

namespace jsparse {
namespace {

template <class I, class T>
JSPARSE_INLINE T row_times(const I* indices, const T* values, Range e, const T* x) {
  T sums[4] = {};
  int64_t p = e.begin;
  for (; p + 4 <= e.end; p += 4)
    for (int j = 0; j < 4; ++j) sums[j] += times(values[p + j], x[indices[p + j]]);
  for (; p < e.end; ++p) sums[0] += times(values[p], x[indices[p]]);
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// With `unit`, the diagonal counts as ones.
template <class I, class T>
void substitute(const Pool& pool, Csr<I> a, Span<const T> values, Matrix<const T> b, bool lower, bool unit,
                bool transposed, Matrix<T> solution) {
  int64_t n = b.rows, k = b.columns;
  a.columns = n;
  a.check_all(pool);
  T* x = solution.data;
  std::copy_n(b.data, n * k, x);
  vectorised([=]<int>() {
    for (int64_t step = 0; step < n; ++step) {
      int64_t i = lower != transposed ? step : n - 1 - step;
      // Step in from the diagonal's end of the row, which for a triangular matrix is one step.
      Range e = a.row(i);
      T pivot{};
      while (e.size() && (lower ? a.indices[e.end - 1] >= i : a.indices[e.begin] <= i)) {
        int64_t p = lower ? --e.end : e.begin++;
        if (a.indices[p] == i) pivot = values[p];
      }
      T* own = x + i * k;
      if (!transposed && k == 1) *own -= row_times(a.indices, values.data, e, x);
      if (!transposed && k > 1)
        for (int64_t p = e.begin; p < e.end; ++p)
          for (int64_t j = 0; j < k; ++j) own[j] -= times(values[p], x[a.indices[p] * k + j]);
      if (!unit)
        for (int64_t j = 0; j < k; ++j) own[j] /= pivot;
      if (transposed)
        for (int64_t p = e.begin; p < e.end; ++p)
          for (int64_t j = 0; j < k; ++j) x[a.indices[p] * k + j] -= times(values[p], own[j]);
    }
  });
}
Register substitute_kernel("substitute", JSPARSE_TEMPLATE(substitute), kIndices, kInexact);

}  // namespace
}  // namespace jsparse
