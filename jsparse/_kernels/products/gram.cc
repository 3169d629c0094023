// y = A x - offset and A^H y, with each row read from memory once.
// Arguments: (indptr, indices, values, x, offset).
#include <bit>

#include "products/blas.h"
#include "runtime/csr.h"
#include "runtime/memory.h"

namespace jsparse {
namespace {

Register gram("gram", [](Call& call) {
  with_inexact(call.in[0], call.in[2], [&]<class I, class T>() {
    int64_t n = call.in[3].size;
    Csr<I> a(call.in[0], call.in[1], n);
    const T *values = call.in[2].as<T>(), *x = call.in[3].as<T>(), offset = *call.in[4].as<T>();
    T *y = call.out[0].as<T>(), *out = call.out[1].as<T>();
    // Each part has a result of its own, so their number depends on sizes alone.
    int64_t parts = std::bit_floor(uint64_t(tasks_for(a.work(), std::max(8 * n, 4 * kGrain))));
    Scratch<T> partial(parts * n);
    call.pool.run(parts, [&](int64_t part, int) {
      T* __restrict to = partial.get() + part * n;
      std::fill_n(to, n, T{});
      const I* indices = a.indices;
      for (auto [i, last] =
               a.bounded(balanced(a.rows, part, parts, [&](int64_t r) { return a.indptr[r] + r; }));
           i < last; ++i) {
        auto [start, end] = a.row(i);
        auto term = [&](int64_t p) {
          if (!within(indices[p], n)) throw Damaged();
          return times(values[p], x[indices[p]]);
        };
        T sums[4] = {-offset};
        int64_t p = start;
        for (; p + 4 <= end; p += 4)
#pragma GCC unroll 4
          for (int j = 0; j < 4; ++j) sums[j] += term(p + j);
        for (; p < end; ++p) sums[0] += term(p);
        T sum = y[i] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        // The next row comes from memory while this one, now in the cache, is read again.
        for (p = start; p + 8 <= end; p += 8) {
          prefetch(values, p + (end - start), 1, 8), prefetch(indices, p + (end - start), 1, 8);
#pragma GCC unroll 8
          for (int j = 0; j < 8; ++j) to[indices[p + j]] += times(conjugate(values[p + j]), sum);
        }
        for (; p < end; ++p) to[indices[p]] += times(conjugate(values[p]), sum);
      }
    });
    call.pool.ranges(
        n,
        [&](Range r) {
          std::copy_n(&partial[r.begin], r.size(), out + r.begin);
          for (int64_t part = 1; part < parts; ++part)
            for (int64_t j = r.begin; j < r.end; ++j) out[j] += partial[part * n + j];
        },
        16 * kGrain / parts + 64);
  });
});

}  // namespace
}  // namespace jsparse
