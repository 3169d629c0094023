// One pass of classical Gram-Schmidt. See orthogonalise.py.
#include "products/blas.h"
#include "runtime/binder.h"
#include "runtime/simd.h"

namespace jsparse {
namespace {

// The part of a vector that stays in the cache while the rows of the basis go by.
constexpr int64_t kPart = 2048;

// Calls f.operator()<count>(row) for runs of 4 rows and then of 1, which share the loads of a vector.
template <class F>
void in_fours(Range rows, F f) {
  int64_t row = rows.begin;
  for (; row + 4 <= rows.end; row += 4) f.template operator()<4>(row);
  for (; row < rows.end; ++row) f.template operator()<1>(row);
}

template <int kCount, int kBytes, class T>
void inner_products(const T* rows, int64_t stride, const T* z, Range part, T* out) {
  T sums[kCount] = {};
  int64_t i = part.begin;
  if constexpr (!kIsComplex<T>) {
    constexpr int kLanes = std::max<int>(4, kBytes / sizeof(T));
    using V = Vector<T, kLanes>;
    V lanes[4] = {};
    for (; i + kLanes <= part.end; i += kLanes)
      for (int k = 0; k < kCount; ++k) lanes[k] += load<V>(rows + k * stride + i) * load<V>(z + i);
    auto totals = sum_each<T, kLanes>(lanes[0], lanes[1], lanes[2], lanes[3]);
    for (int k = 0; k < kCount; ++k) sums[k] = totals[k];
  }
  for (; i < part.end; ++i)
    for (int k = 0; k < kCount; ++k) sums[k] += times(conjugate(rows[k * stride + i]), z[i]);
  std::copy_n(sums, kCount, out);
}

template <int kCount, class T>
JSPARSE_INLINE void subtract(const T* rows, int64_t stride, const T* shares, Range part, T* __restrict out) {
  for (int64_t i = part.begin; i < part.end; ++i)
    for (int k = 0; k < kCount; ++k) out[i] -= times(shares[k], rows[k * stride + i]);
}

template <class T>
void orthogonalise(const Pool& all_threads, Matrix<const T> basis, Scalar<const int32_t> first_row,
                   Scalar<const int32_t> end_row, Span<const T> w, Span<const T> z, Span<T> out,
                   Span<T> shares) {
  int64_t size = basis.rows, n = basis.columns, parts = tasks_for(n, kPart);
  Range rows{std::clamp<int64_t>(*first_row, 0, size), std::clamp<int64_t>(*end_row, 0, size)};
  Pool pool = rows.size() * n > 16 * kGrain ? all_threads : Pool{};
  std::vector<T> partial(parts * size);
  pool.run(parts, [&](int64_t task, int) {
    vectorised([&]<int kBytes>() {
      in_fours(rows, [&]<int kCount>(int64_t row) {
        inner_products<kCount, kBytes>(basis.row(row), n, z.data, piece(n, task, parts),
                                       &partial[task * size + row]);
      });
    });
  });
  std::fill_n(shares.data, size, T{});
  for (int64_t task = 0; task < parts; ++task)
    for (int64_t row = rows.begin; row < rows.end; ++row) shares[row] += partial[task * size + row];
  pool.run(parts, [&](int64_t task, int) {
    Range part = piece(n, task, parts);
    std::copy(w.data + part.begin, w.data + part.end, out.data + part.begin);
    vectorised([&]<int>() {
      in_fours(rows, [&]<int kCount>(int64_t row) {
        subtract<kCount>(basis.row(row), n, shares.data + row, part, out.data);
      });
    });
  });
}
Register orthogonalise_kernel("orthogonalise", JSPARSE_TEMPLATE(orthogonalise), kInexact);

}  // namespace
}  // namespace jsparse
