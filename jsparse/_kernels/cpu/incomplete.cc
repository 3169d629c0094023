// LU with no fill. Arguments: (indptr, indices, values, weight). See incomplete.py.
#include "csr.h"

namespace jsparse {
namespace {

Register incomplete("incomplete_lu", [](Call& call) {
  with_inexact(call.in[0], call.in[2], [&]<class I, class T>() {
    int64_t n = call.in[0].size - 1;
    Csr<I> a(call.in[0], call.in[1], n);
    a.check_all(call.pool);
    T* values = call.out[0].as<T>();
    std::fill(std::copy_n(call.in[2].as<T>(), a.nnz, values), values + call.out[0].size, T{});
    auto weight = std::real(*call.in[3].as<T>());
    std::vector<int64_t> diagonal(n), slot_of(n, -1);
    std::vector<decltype(weight)> scales(n);
    for (int64_t i = 0; i < n; ++i) {
      if ((diagonal[i] = find(a.indices, a.nnz, a.row(i), I(i))) < 0) throw Damaged();
      scales[i] = std::sqrt(std::abs(values[diagonal[i]]));
    }
    for (int64_t i = 0; i < n; ++i) {
      auto [start, end] = a.row(i);
      for (int64_t p = start; p < end; ++p) slot_of[a.indices[p]] = p;
      decltype(weight) dropped = 0;
      for (int64_t p = start; p < diagonal[i]; ++p) {
        int64_t k = a.indices[p];
        T factor = values[p] /= values[diagonal[k]];
        for (int64_t q = diagonal[k] + 1; q < a.indptr[k + 1]; ++q) {
          T term = times(factor, values[q]);
          if (int64_t slot = slot_of[a.indices[q]]; slot >= start)
            values[slot] -= term;
          else if (weight)
            dropped += std::abs(term) / scales[a.indices[q]];
        }
      }
      values[diagonal[i]] += weight * scales[i] * dropped;
    }
  });
});

}  // namespace
}  // namespace jsparse
