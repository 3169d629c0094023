// y = A x - offset and A^H y, with each row read from memory once.
#include <bit>

#include "products/blas.h"
#include "runtime/binder.h"
#include "runtime/csr.h"
#include "runtime/memory.h"

namespace jsparse {
namespace {

template <class I, class T>
void gram(const Pool& pool, Csr<I> a, Span<const T> values, Span<const T> x, Scalar<const T> offset,
          Span<T> y, Span<T> out) {
  int64_t n = x.size;
  // Each part has a result of its own, so their number depends on sizes alone.
  int64_t parts = std::bit_floor(uint64_t(tasks_for(a.work(), std::max(8 * n, 4 * kGrain))));
  Scratch<T> partial(parts * n);
  pool.run(parts, [&](int64_t part, int) {
    T* __restrict to = partial.get() + part * n;
    std::fill_n(to, n, T{});
    const I* indices = a.indices;
    Range rows = a.bounded(balanced(a.rows, part, parts, [&](int64_t r) { return a.indptr[r] + r; }));
    for (int64_t i = rows.begin; i < rows.end; ++i) {
      auto [start, end] = a.row(i);
      auto term = [&](int64_t p) {
        if (!within(indices[p], n)) throw Damaged();
        return times(values[p], x[indices[p]]);
      };
      T sums[4] = {-*offset};
      int64_t p = start;
      for (; p + 4 <= end; p += 4)
#pragma GCC unroll 4
        for (int j = 0; j < 4; ++j) sums[j] += term(p + j);
      for (; p < end; ++p) sums[0] += term(p);
      T sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
      y[i] = sum;
      // The next row comes from memory while this one, now in the cache, is read again.
      for (p = start; p + 8 <= end; p += 8) {
        prefetch(values.data, p + (end - start), 1, 8);
        prefetch(indices, p + (end - start), 1, 8);
#pragma GCC unroll 8
        for (int j = 0; j < 8; ++j) to[indices[p + j]] += times(conjugate(values[p + j]), sum);
      }
      for (; p < end; ++p) to[indices[p]] += times(conjugate(values[p]), sum);
    }
  });
  auto add_parts = [&](Range r) {
    std::copy_n(&partial[r.begin], r.size(), out.data + r.begin);
    for (int64_t part = 1; part < parts; ++part)
      for (int64_t j = r.begin; j < r.end; ++j) out[j] += partial[part * n + j];
  };
  pool.ranges(n, add_parts, 16 * kGrain / parts + 64);
}
Register gram_kernel("gram", JSPARSE_TEMPLATE(gram), kIndices, kInexact);

}  // namespace
}  // namespace jsparse
