// Recurrences that go from the roots of the tree to its leaves, on fronts that are filled above the diagonal
// too. See multifrontal.py.
#include <atomic>

#include "factor/fronts.h"
#include "runtime/binder.h"
#include "runtime/simd.h"

namespace jsparse {
namespace {

// Copies a block that lies below the diagonal to its place above, in the opposite triangle.
template <class T>
void mirror(const Front<T>& front, Kind kind, Range rows, Range columns) {
  for (int triangle = 0; triangle < triangles_of(kind); ++triangle) {
    ColumnMajor<T> from = front[triangle], to = front[opposite(kind, triangle)];
    for (int64_t first = columns.begin; first < columns.end; first += 16)
      for (int64_t i = rows.begin; i < rows.end; ++i)
        for (int64_t j = first, end = std::min({first + 16, columns.end, i}); j < end; ++j)
          to(j, i) = kind == Kind::kCholesky ? conjugate(from(i, j)) : from(i, j);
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
      if (factor.kind == Kind::kCholesky) front[0](j, j) = std::real(front[0](j, j));
    }
  }
};

// Calls step(supernode, front, pool) on fronts that hold `given` in the supernode's columns, and
// their part of the parent's front in the later rows and columns.
template <class T, class F>
void gather_downward(const Tree& tree, Panels<const T> given, F step) {
  std::vector<Front<T>> fronts(tree.count);
  std::vector<std::atomic<int32_t>> readers(tree.count);
  tree.downward([&](const Supernode& s, const Pool& pool) {
    Front<T> front(s.height, s.height, given.triangles());
    if (s.parent >= 0) check_indices(s.in_parent, {s.width, s.height}, tree[s.parent].height);
    for (int triangle = 0; triangle < given.triangles(); ++triangle) {
      ColumnMajor<T> own = front[triangle], above = s.parent < 0 ? own : fronts[s.parent][triangle];
      by_columns(pool, {0, s.height}, s.height, [&](int64_t j) {
        if (j < s.width) {
          std::copy_n(&given.of(s, triangle)(0, j), s.height, &own(0, j));
          return;
        }
        T *target = &own(0, j), *source = &above(0, s.in_parent[j]);
#pragma GCC unroll 4
        for (int64_t i = s.width; i < s.height; ++i) target[i] = source[s.in_parent[i]];
      });
    }
    if (s.parent >= 0) {
      int32_t still_to_read = --readers[s.parent];
      if (still_to_read == 0) fronts[s.parent] = {};
    }
    step(s, front, pool);
    int32_t children = 0;
    for (int64_t child = tree.first_child[s.number]; child >= 0; child = tree.next_sibling[child]) ++children;
    readers[s.number] = children;
    if (children) fronts[s.number] = std::move(front);
  });
}

template <class T>
void takahashi(const Pool& threads, TreeArrays arrays, Panels<const T> given, Panels<const T> factor,
               int64_t n, Panels<T> out) {
  Tree tree(threads, arrays, n, out.size);
  gather_downward(tree, given, [&](const Supernode& s, const Front<T>& front, const Pool& pool) {
    Recurrence<T>{front, factor, s, pool}.solve({0, s.width}, s.height);
    out.store(pool, s, front);
  });
}
Register takahashi_kernel("takahashi", JSPARSE_TEMPLATE(takahashi), kInexact);

template <class T>
void hermitian_product(const Pool& threads, TreeArrays arrays, Panels<const T> y, Panels<const T> x,
                       int64_t n, Panels<T> out) {
  Tree tree(threads, arrays, n, out.size);
  gather_downward(tree, y, [&](const Supernode& s, const Front<T>& front, const Pool& pool) {
    Range rows{0, s.height}, columns{0, s.width};
    in_parts(pool, rows, kTile, [&](Range part) { mirror(front, Kind::kCholesky, part, columns); });
    for (int64_t j = 0; j < s.width; ++j) front[0](j, j) = std::real(front[0](j, j));
    Front<T> product(s.height, s.width);
    std::fill_n(product[0].data, product[0].stride * s.width, T{});
    in_parts(pool, rows, kTile, [&](Range part) {
      LowerProduct<T>{product[0], front[0], x.of(s), 'N', 1}.block(part, columns, rows);
    });
    out.store(pool, s, product);
  });
}
Register hermitian_product_kernel("hermitian_product", JSPARSE_TEMPLATE(hermitian_product), kInexact);

}  // namespace
}  // namespace jsparse
