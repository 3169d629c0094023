// LU with no fill. See incomplete.py.
#include "runtime/binder.h"
#include "runtime/csr.h"

namespace jsparse {
namespace {

// A binary search takes about as long as reading this many entries.
constexpr int64_t kSearchCost = 16;

template <class I, class T>
void incomplete_lu(const Pool& pool, Csr<I> a, Span<const T> entries, Scalar<const T> given_weight,
                   Span<T> values) {
  int64_t n = a.rows;
  a.columns = n;
  a.check_all(pool);
  std::copy_n(entries.data, a.nnz, values.data);
  std::fill(values.data + a.nnz, values.end(), T{});
  auto weight = std::real(*given_weight);
  std::vector<int64_t> diagonal(n), slot_of(n, -1);
  std::vector<decltype(weight)> scales(n);
  for (int64_t i = 0; i < n; ++i) {
    diagonal[i] = find(a.indices, a.nnz, a.row(i), I(i));
    if (diagonal[i] < 0) throw Damaged();
    scales[i] = std::sqrt(std::abs(values[diagonal[i]]));
  }
  auto size_of = [&](int64_t q) { return double(std::abs(values[q])) / scales[a.indices[q]]; };
  std::vector<double> upper_sizes(n);  // Of each finished row, right of the diagonal.
  for (int64_t i = 0; i < n; ++i) {
    auto [start, end] = a.row(i);
    for (int64_t p = start; p < end; ++p) slot_of[a.indices[p]] = p;
    double dropped = 0;
    for (int64_t p = start; p < diagonal[i]; ++p) {
      int64_t k = a.indices[p];
      values[p] /= values[diagonal[k]];
      T factor = values[p];
      double kept = 0;
      auto subtract = [&](int64_t slot, int64_t q) {
        values[slot] -= times(factor, values[q]);
        if (weight) kept += size_of(q);
      };
      Range upper{diagonal[k] + 1, a.indptr[k + 1]};
      // Every row meets a hub's, which would take quadratic time to read through.
      if (upper.size() > kSearchCost * (end - p)) {
        for (int64_t slot = p + 1; slot < end; ++slot)
          if (int64_t q = find(a.indices, a.nnz, upper, a.indices[slot]); q >= 0) subtract(slot, q);
      } else {
        for (int64_t q = upper.begin; q < upper.end; ++q)
          if (int64_t slot = slot_of[a.indices[q]]; slot >= start) subtract(slot, q);
      }
      if (weight) dropped += std::abs(factor) * (upper_sizes[k] - kept);
    }
    values[diagonal[i]] += T(weight * scales[i] * dropped);
    if (weight)
      for (int64_t q = diagonal[i] + 1; q < end; ++q) upper_sizes[i] += size_of(q);
  }
}
Register incomplete_lu_kernel("incomplete_lu", JSPARSE_TEMPLATE(incomplete_lu), kIndices, kInexact);

}  // namespace
}  // namespace jsparse
