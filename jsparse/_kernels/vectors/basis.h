// Gram-Schmidt against the rows of a basis, and mixing those.
#pragma once

#include "products/tiles.h"
#include "vectors/parts.h"

namespace jsparse {

// Calls f.operator()<count>(row) for runs of 4 rows and then of 1, which share the loads of a vector.
template <class F>
JSPARSE_INLINE void in_fours(Range rows, F f) {
  int64_t row = rows.begin;
  for (; row + 4 <= rows.end; row += 4) f.template operator()<4>(row);
  for (; row < rows.end; ++row) f.template operator()<1>(row);
}

template <int kCount, class T>
JSPARSE_INLINE void subtract(const T* rows, int64_t stride, const T* shares, Range part, T* __restrict out) {
  for (int64_t i = part.begin; i < part.end; ++i)
    for (int k = 0; k < kCount; ++k) out[i] -= times(shares[k], rows[k * stride + i]);
}

// Takes from `w` the shares that `z` has of these rows. Returns the square of the length that is left.
template <class T>
RealOf<T> take_out_rows(const Pool& all_threads, Matrix<const T> basis, Range rows, const T* z, T* w,
                        T* shares) {
  int64_t size = basis.rows, n = basis.columns, parts = tasks_for(n, kPart);
  Pool pool = threads_for(all_threads, (1 + rows.size()) * n);
  std::vector<T> partial(parts * size);
  pool.run(parts, [&](int64_t task, int) {
    vectorised([&]<int kBytes>() {
      in_fours(rows, [&]<int kCount>(int64_t row) JSPARSE_INLINE {
        inner_products<kCount, kBytes>(basis.row(row), n, z, piece(n, task, parts),
                                       &partial[task * size + row]);
      });
    });
  });
  std::fill_n(shares, size, T{});
  for (int64_t task = 0; task < parts; ++task)
    for (int64_t row = rows.begin; row < rows.end; ++row) shares[row] += partial[task * size + row];
  return std::real(sum_over_parts<T>(pool, n, [&]<int kBytes>(Range part) JSPARSE_INLINE {
    in_fours(rows, [&]<int kCount>(int64_t row)
                       JSPARSE_INLINE { subtract<kCount>(basis.row(row), n, shares + row, part, w); });
    return inner_product<kBytes>(w, w, part);
  }));
}

// `columns` of the first rows of `basis` become those of `mixing @ basis`.
template <int kBytes, class R>
JSPARSE_INLINE void mix_columns(Matrix<const R> mixing, Matrix<R> basis, Range columns) {
  constexpr int kRows = kTileRows<kBytes>;
  int64_t width = columns.size();
  std::vector<R> old(basis.rows * width);
  for (int64_t row = 0; row < basis.rows; ++row)
    std::copy_n(basis.row(row) + columns.begin, width, &old[row * width]);
  for_column_tiles<kBytes, R>(width, [&]<int kWidth>(int64_t first) JSPARSE_INLINE {
    for (int64_t top = 0; top < mixing.rows; top += kRows) {
      Tile<kBytes, R, kRows, kWidth> tile;
      tile.multiply_add(
          basis.rows,
          [&](int row, int64_t step) { return mixing.row(std::min(top + row, mixing.rows - 1))[step]; },
          [&](int64_t step) { return &old[step * width + first]; });
      tile.template write<false>(mixing.rows - top,
                                 [&](int row) { return basis.row(top + row) + columns.begin + first; });
    }
  });
}

// The first rows of `basis` become `mixing @ basis`.
template <class R>
void mix(const Pool& pool, Matrix<const R> mixing, Matrix<R> basis) {
  constexpr int64_t kColumns = 128;
  threads_for(pool, basis.size()).run((basis.columns + kColumns - 1) / kColumns, [&](int64_t task, int) {
    Range columns{task * kColumns, std::min((task + 1) * kColumns, basis.columns)};
    vectorised([&]<int kBytes>() { mix_columns<kBytes>(mixing, basis, columns); });
  });
}

}  // namespace jsparse
