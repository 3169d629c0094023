// y = A x - offset and A^H y, with each row read from memory once.
#include <bit>

#include "products/blas.h"
#include "products/dense_product.h"
#include "runtime/binder.h"
#include "runtime/csr.h"
#include "runtime/memory.h"

namespace jsparse {
namespace {

// Taking so many rows there and then back keeps one vector at a time in the cache.
constexpr int64_t kRows = 16;

template <class I, class T>
JSPARSE_INLINE T row_times(const I* indices, const T* values, const T* x, Range row) {
  auto [p, end] = row;
  T sum{};
  if constexpr (!kIsComplex<T>) {
    Vector<T, 4> sums{}, others{};
    for (; p + 8 <= end; p += 8) {
      sums += four_terms(indices + p, values + p, x);
      others += four_terms(indices + p + 4, values + p + 4, x);
    }
    sums += others;
    sum = (sums[0] + sums[2]) + (sums[1] + sums[3]);
  }
  for (; p < end; ++p) sum += times(values[p], x[indices[p]]);
  return sum;
}

// The entries that lie `ahead` come from memory while these, now in the cache, are read again.
template <class I, class T>
JSPARSE_INLINE void add_row(const I* indices, const T* values, T factor, Range row, int64_t ahead,
                            T* __restrict to) {
  auto [p, end] = row;
  for (; p + 8 <= end; p += 8) {
    prefetch<2>(values, p + ahead, 1, 8);
    prefetch<2>(indices, p + ahead, 1, 8);
#pragma GCC unroll 8
    for (int j = 0; j < 8; ++j) to[indices[p + j]] += times(conjugate(values[p + j]), factor);
  }
  for (; p < end; ++p) to[indices[p]] += times(conjugate(values[p]), factor);
}

template <class I, class T>
void gram(const Pool& pool, Csr<I> a, Span<const T> values, Span<const T> x, Scalar<const T> offset,
          Span<T> y, Span<T> out) {
  int64_t n = x.size;
  a.columns = n;
  // Each part has a result of its own, so their number depends on sizes alone.
  int64_t parts = std::bit_floor(uint64_t(tasks_for(a.work(), std::max(8 * n, 4 * kGrain))));
  Scratch<T> partial(parts * n);
  pool.run(parts, [&](int64_t part, int) {
    T* __restrict to = partial.get() + part * n;
    std::fill_n(to, n, T{});
    Range rows = a.bounded(balanced(a.rows, part, parts, [&](int64_t r) { return a.indptr[r] + r; }));
    for (int64_t first = rows.begin; first < rows.end; first += kRows) {
      Range block = a.checked({first, std::min(first + kRows, rows.end)});
      vectorised([=]<int>() {
        for (int64_t i = block.begin; i < block.end; ++i)
          y[i] = row_times(a.indices, values.data, x.data, a.row(i)) - *offset;
        for (int64_t i = block.begin; i < block.end; ++i)
          add_row(a.indices, values.data, y[i], a.row(i), a.entries(block).size(), to);
      });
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
