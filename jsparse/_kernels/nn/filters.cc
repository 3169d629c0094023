// The three derivatives of the sum of filters[p, c] * by_row[row[p], c] * by_column[column[p], c].
#include "products/tiles.h"
#include "runtime/binder.h"
#include "runtime/csr.h"

namespace jsparse {
namespace {

// Calls f(rows) in parallel, for runs of rows that have been checked.
template <class I, class F>
void for_runs(const Pool& pool, const Csr<I>& a, int64_t channels, F f) {
  int64_t tasks = std::min(a.rows + 1, tasks_for(a.work() * channels, 8 * kGrain));
  pool.run(tasks, [&](int64_t task, int) {
    Range rows = a.part(task, tasks);
    vectorised([&]<int>() { f(rows); });
  });
}

template <class I, class T>
void filter_sampled(const Pool& pool, Csr<I> a, Matrix<const T> by_row, Matrix<const T> by_column,
                    Matrix<T> filters) {
  a.columns = by_column.rows;
  std::fill(filters.row(a.nnz), filters.row(filters.rows), T{});
  for_runs(pool, a, filters.columns, [=](Range rows) JSPARSE_INLINE {
    for (int64_t i = rows.begin; i < rows.end; ++i)
      for (auto [p, end] = a.row(i); p < end; ++p) {
        const T *left = by_row.row(i), *right = by_column.row(a.indices[p]);
        T* __restrict to = filters.row(p);
        for (int64_t c = 0; c < filters.columns; ++c) to[c] = left[c] * right[c];
      }
  });
}
Register sampled_kernel("filter_sampled", JSPARSE_TEMPLATE(filter_sampled), kIndices, kReals);

template <class I, class T>
void filter_product(const Pool& pool, Csr<I> a, Matrix<const T> filters, Matrix<const T> by_column,
                    Matrix<T> by_row) {
  constexpr int64_t kPiece = 128;  // A longer row is added up in pieces, which rounds less.
  a.columns = by_column.rows;
  int64_t width = by_row.columns;
  for_runs(pool, a, width, [=](Range rows) JSPARSE_INLINE {
    std::vector<T> piece(width);
    auto add_up = [&](int64_t begin, int64_t end, T* sums) JSPARSE_INLINE {
      std::fill_n(sums, width, T{});
      for (int64_t p = begin; p < std::min(end, begin + kPiece); ++p)
        add_elementwise(filters.row(p), by_column.row(a.indices[p]), width, sums);
    };
    for (int64_t i = rows.begin; i < rows.end; ++i) {
      auto [begin, end] = a.row(i);
      add_up(begin, end, by_row.row(i));
      for (begin += kPiece; begin < end; begin += kPiece) {
        add_up(begin, end, piece.data());
        for (int64_t c = 0; c < width; ++c) by_row.row(i)[c] += piece[c];
      }
    }
  });
}
Register product_kernel("filter_product", JSPARSE_TEMPLATE(filter_product), kIndices, kReals);

// Each thread passes over all the entries, and adds up those in its own columns.
template <class I, class T>
void filter_transposed(const Pool& pool, Csr<I> a, Matrix<const T> filters, Matrix<const T> by_row,
                       Matrix<T> by_column) {
  a.columns = by_column.rows;
  a.check_all(pool);
  int64_t width = by_column.columns;
  int64_t tasks = std::min<int64_t>(pool.threads, tasks_for(a.work() * width, 8 * kGrain));
  pool.run(tasks, [&](int64_t task, int) {
    Range own = piece(a.columns, task, tasks);
    std::fill(by_column.row(own.begin), by_column.row(own.end), T{});
    vectorised([=]<int>() {
      for (int64_t i = 0; i < a.rows; ++i)
        for (auto [p, end] = a.row(i); p < end; ++p)
          if (I j = a.indices[p]; within(j - own.begin, own.size()))
            add_elementwise(filters.row(p), by_row.row(i), width, by_column.row(j));
    });
  });
}
Register transposed_kernel("filter_transposed", JSPARSE_TEMPLATE(filter_transposed), kIndices, kReals);

}  // namespace
}  // namespace jsparse
