// Products with a matrix of dense blocks.
#include <cmath>

#include "products/tiles.h"
#include "runtime/binder.h"
#include "runtime/csr.h"
#include "runtime/memory.h"

namespace jsparse {
namespace {

// A sum of products of small matrices. Each right factor, and the result, is `width` wide and row-major.
template <class T>
struct SumOfProducts {
  int64_t rows, depth, width;
  int64_t row_stride, depth_stride;  // Of the left factors.
  const T* cells = nullptr;          // The array that the left factors lie in.
  const uint8_t* allowed = nullptr;  // A flag for each of those cells, or null if all count.

  struct Term {
    const T *left, *right;
  };

  template <int kBytes, int kRows>
  void in_tiles(std::span<const Term> terms, T* out) const {
    for_column_tiles<kBytes, T>(width, [&, *this]<int kWidth>(int64_t column) {
      for (int64_t first = 0; first < rows; first += kRows) {
        Tile<kBytes, T, kRows, kWidth> tile;
        int64_t starts[kRows];
        for (int row = 0; row < kRows; ++row) starts[row] = std::min(first + row, rows - 1) * row_stride;
        for (Term term : terms)
          tile.multiply_add(
              depth, [&](int row, int64_t step) { return (term.left + step * depth_stride)[starts[row]]; },
              [&](int64_t step) { return term.right + step * width + column; });
        tile.template write<false>(rows - first,
                                   [&](int row) { return out + (first + row) * width + column; });
      }
    });
  }

  void at_once(std::span<const Term> terms, T* out) const {
    vectorised([&]<int kBytes>() {
      if (rows <= 4)
        in_tiles<kBytes, 4>(terms, out);
      else
        in_tiles<kBytes, kTileRows<kBytes>>(terms, out);
    });
  }

  // Zero times NaN is NaN, so a row that is not finite is made again from the allowed cells alone.
  void mend_rows(std::span<const Term> terms, T* out) const {
    vectorised([&, *this]<int>() {
      for (int64_t row = 0; row < rows; ++row) {
        T* sums = out + row * width;
        int spoilt = 0;
        for (int64_t j = 0; j < width; ++j) spoilt |= !std::isfinite(sums[j]);
        if (!spoilt) continue;
        std::fill_n(sums, width, T{});
        for (Term term : terms)
          for (int64_t step = 0; step < depth; ++step) {
            const T* cell = term.left + row * row_stride + step * depth_stride;
            if (!allowed[cell - cells]) continue;
            for (int64_t j = 0; j < width; ++j) sums[j] += *cell * term.right[step * width + j];
          }
      }
    });
  }

  void short_sum(std::span<const Term> terms, T* out) const {
    at_once(terms, out);
    if (allowed) mend_rows(terms, out);
  }

  // A long sum in single precision is cut into pieces, which are added up in double precision.
  void operator()(std::span<const Term> terms, T* out) const {
    constexpr int64_t kLongSum = 4096, kPiece = 256;
    if (sizeof(T) > 4 || terms.size() == 1 || std::ssize(terms) * depth <= kLongSum)
      return short_sum(terms, out);
    size_t count = std::max<int64_t>(1, kPiece / depth);
    std::vector<double> totals(rows * width);
    for (size_t first = 0; first < terms.size(); first += count) {
      short_sum(terms.subspan(first, std::min(count, terms.size() - first)), out);
      vectorised([&]<int>() {
        for (size_t j = 0; j < totals.size(); ++j) totals[j] += out[j];
      });
    }
    std::copy(totals.begin(), totals.end(), out);
  }

  // Calls f(row) for the rows of `a`, each of whose entries costs one term.
  template <class I, class F>
  void for_rows(const Pool& pool, const Csr<I>& a, F f) const {
    int64_t cost = 1 + rows * depth * (1 + width / 16) / 16;
    int64_t tasks = std::min(tasks_for(a.work() * cost), std::max<int64_t>(a.rows, 1));
    pool.run(tasks, [&](int64_t task, int) {
      std::vector<Term> terms;
      for (auto [i, end] = a.part(task, tasks); i < end; ++i) {
        terms.clear();
        f(i, terms);
      }
    });
  }
};

// Flags the cells that count. The others are zeros that hide NaN and infinity too.
using Allowed = Optional<Matrices<const uint8_t>>;

template <class I, class T>
void block_product(const Pool& pool, Csr<I> a, Matrices<const T> blocks, Matrix<const T> x, Allowed allowed,
                   Matrix<T> y) {
  int64_t r = blocks.rows, c = blocks.columns, k = x.columns;
  a.columns = x.rows / c;
  SumOfProducts<T> sum{r, c, k, c, 1, blocks.data, allowed.data};
  sum.for_rows(pool, a, [&](int64_t i, auto& terms) {
    for (auto [p, end] = a.row(i); p < end; ++p) terms.push_back({blocks[p], x.row(a.indices[p] * c)});
    sum(terms, y.row(i * r));
  });
}
Register block_product_kernel("block_product", JSPARSE_TEMPLATE(block_product), kIndices, kReals);

template <class I, class T>
void block_transposed_product(const Pool& pool, Csr<I> a, Matrices<const T> blocks, Matrix<const T> x,
                              Allowed allowed, Matrix<T> y) {
  int64_t r = blocks.rows, c = blocks.columns, k = x.columns;
  a.columns = y.rows / c;
  a.checked({0, a.rows});
  // The blocks by columns, so that one task makes each row of the result.
  std::vector<I> starts(a.columns + 2), rows(a.nnz), slots(a.nnz);
  for (int64_t p = 0; p < a.nnz; ++p) ++starts[a.indices[p] + 2];
  for (int64_t j = 0; j < a.columns; ++j) starts[j + 2] += starts[j + 1];
  for_each_entry(a, {0, a.rows}, [&](int64_t p, I i, I j) {
    I to = starts[j + 1]++;
    rows[to] = i;
    slots[to] = I(p);
  });
  Csr<I> flipped(starts.data(), rows.data(), a.columns, a.rows);
  SumOfProducts<T> sum{c, r, k, 1, c, blocks.data, allowed.data};
  sum.for_rows(pool, flipped, [&](int64_t j, auto& terms) {
    for (auto [p, end] = flipped.row(j); p < end; ++p)
      terms.push_back({blocks[slots[p]], x.row(rows[p] * r)});
    sum(terms, y.row(j * c));
  });
}
Register block_transposed_product_kernel("block_transposed_product",
                                         JSPARSE_TEMPLATE(block_transposed_product), kIndices, kReals);

template <class I, class T>
void block_sampled(const Pool& pool, Csr<I> a, Matrix<const T> left, Matrix<const T> right, Allowed,
                   Matrices<T> out) {
  int64_t r = out.rows, c = out.columns, k = left.columns;
  a.columns = right.rows / c;
  // Each block of the right factor, transposed.
  Scratch<T> flipped(right.size());
  auto flip = [&](Range blocks) {
    for (int64_t j = blocks.begin; j < blocks.end; ++j) {
      const T* from = right.row(j * c);
      T* to = flipped.get() + j * c * k;
      for (int64_t step = 0; step < k; ++step)
        for (int64_t column = 0; column < c; ++column) *to++ = from[column * k + step];
    }
  };
  pool.ranges(a.columns, flip, 1 + 4 * kGrain / (c * k));
  SumOfProducts<T> sum{r, k, c, k, 1};
  sum.for_rows(pool, a, [&](int64_t i, auto& terms) {
    for (auto [p, end] = a.row(i); p < end; ++p) {
      terms = {{left.row(i * r), flipped.get() + a.indices[p] * c * k}};
      sum(terms, out[p]);
    }
  });
  std::fill(out[a.nnz], out[out.count], T{});
}
Register block_sampled_kernel("block_sampled", JSPARSE_TEMPLATE(block_sampled), kIndices, kReals);

}  // namespace
}  // namespace jsparse
