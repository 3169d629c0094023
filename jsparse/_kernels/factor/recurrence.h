// Takahashi's recurrence for the entries of an inverse, within one front.
#pragma once

#include "factor/fronts.h"
#include "runtime/simd.h"

namespace jsparse {

// Copies a block that lies below the diagonal to its place above, in the opposite triangle.
template <class T>
void mirror(const Front<T>& front, Kind kind, Range rows, Range columns) {
  for (int triangle = 0; triangle < triangles_of(kind); ++triangle) {
    ColumnMajor<T> from = front[triangle], to = front[opposite(kind, triangle)];
    for (int64_t first = columns.begin; first < columns.end; first += 16)
      for (int64_t i = rows.begin; i < rows.end; ++i)
        for (int64_t j = first, end = std::min({first + 16, columns.end, i}); j < end; ++j)
          to(j, i) = kind == Kind::kHermitian ? conjugate(from(i, j)) : from(i, j);
  }
}

// Turns the columns G of a front into the Y for which Y L = G on and below the diagonal.
template <class T>
struct Recurrence {
  static constexpr int64_t kNarrow = 8;
  const Front<T>& front;
  const Panels<const T>& factor;
  const Supernode& s;
  const Pool& pool;

  // For `columns` of the leading block of size `end`, whose later columns are known.
  void solve(Range columns, int64_t end) const {
    Range known{columns.end, end};
    in_parts(pool, known, kTile, [&](Range rows) {
      for (int triangle = 0; triangle < factor.triangles(); ++triangle) {
        LowerProduct<T> product = times_factor(triangle);
        product.block(rows, columns, known);
        divide(product, rows, columns);
      }
      mirror(front, factor.kind, rows, columns);
    });
    for (int triangle = 0; triangle < factor.triangles(); ++triangle)
      times_factor(triangle).tiled(pool, columns, known);
    if (columns.size() <= kNarrow) return solve_narrow(columns);
    int64_t middle = columns.begin + round_up(columns.size() / 2, kNarrow);
    solve({middle, columns.end}, columns.end);
    solve({columns.begin, middle}, columns.end);
  }

  LowerProduct<T> times_factor(int triangle) const {
    return {front[triangle], front[triangle], factor.of(s, triangle), 'N'};
  }

  // Mostly by products, which are far faster than triangular solves.
  static void divide(const LowerProduct<T>& product, Range rows, Range columns) {
    if (columns.size() > kNarrow) {
      int64_t middle = columns.begin + round_up(columns.size() / 2, kNarrow);
      divide(product, rows, {middle, columns.end});
      product.block(rows, {columns.begin, middle}, {middle, columns.end});
      return divide(product, rows, {columns.begin, middle});
    }
    vectorised([=]<int>() {
      for (int64_t j = columns.end; j-- > columns.begin;) {
        T* __restrict column = &product.target(0, j);
        for (int64_t k = j + 1; k < columns.end; ++k) {
          T entry = product.right(k, j);
          const T* later = &product.target(0, k);
          for (int64_t i = rows.begin; i < rows.end; ++i) column[i] -= times(later[i], entry);
        }
        T scale = T(1) / product.right(j, j);
        for (int64_t i = rows.begin; i < rows.end; ++i) column[i] = times(column[i], scale);
      }
    });
  }

  void solve_narrow(Range columns) const {
    for (int64_t j = columns.end; j-- > columns.begin;) {
      auto solve_rows = [&](Range rows) {
        for (int triangle = 0; triangle < factor.triangles(); ++triangle) {
          ColumnMajor<T> y = front[triangle];
          ColumnMajor<const T> lower = factor.of(s, triangle);
          for (int64_t i = rows.begin; i < rows.end; ++i) {
            T sum = y(i, j);
            for (int64_t k = j + 1; k < columns.end; ++k) sum -= times(y(i, k), lower(k, j));
            y(i, j) = sum / lower(j, j);
          }
        }
      };
      solve_rows({j + 1, columns.end});
      mirror(front, factor.kind, {j + 1, columns.end}, {j, j + 1});
      solve_rows({j, j + 1});
      // If the triangles' diagonals differed by rounding, that difference could grow exponentially.
      if (factor.kind == Kind::kHermitian)
        front[0](j, j) = std::real(front[0](j, j));
      else
        front[1](j, j) = front[0](j, j);
    }
  }
};

}  // namespace jsparse
