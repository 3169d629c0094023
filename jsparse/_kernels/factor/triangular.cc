// Substitution in a triangle of a compressed matrix; the other triangle is ignored.
//
// Arguments: (indptr, indices, values, right-hand sides). Options: whether the triangle is the
// lower one, whether its diagonal counts as ones, and whether to solve with its transpose.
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

Register substitute("substitute", [](Call& call) {
  with_inexact(call.in[0], call.in[2], [&]<class I, class T>() {
    int64_t n = call.out[0].dims[0], k = call.out[0].dims[1];
    bool lower = call.options[0], unit = call.options[1], transposed = call.options[2];
    Csr<I> a(call.in[0], call.in[1], n);
    a.check_all(call.pool);
    const T* values = call.in[2].as<T>();
    T* x = call.out[0].as<T>();
    std::copy_n(call.in[3].as<T>(), n * k, x);
    vectorised([=]<int>() {
      for (int64_t step = 0; step < n; ++step) {
        int64_t i = lower != transposed ? step : n - 1 - step;
        // Step in from the diagonal's end of the row, which for a triangular matrix is one step.
        Range e = a.row(i);
        T pivot{};
        for (; e.size() && (lower ? a.indices[e.end - 1] >= i : a.indices[e.begin] <= i);) {
          int64_t p = lower ? --e.end : e.begin++;
          if (a.indices[p] == i) pivot = values[p];
        }
        T* own = x + i * k;
        if (!transposed && k == 1) *own -= row_times(a.indices, values, e, x);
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
  });
});

}  // namespace
}  // namespace jsparse
