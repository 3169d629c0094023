// The Kronecker product of two compressed matrices. Each row's place is known, so nothing is sorted.
#include "runtime/binder.h"
#include "structure/writer.h"

namespace jsparse {
namespace {

// Writes the pattern, and calls put(slot, p, q) with the slots of `a` and `b` that each entry comes from.
// Returns how many slots are in use.
template <class I, class T, class Put>
int64_t pair_up(const Csr<I>& a, const Csr<I>& b, I b_columns, const Result<I, T>& out, Put put) {
  a.bounded({0, a.rows});
  b.bounded({0, b.rows});
  auto start_of = [&](int64_t row) {
    if (row == out.rows) return a.nnz * b.nnz;
    Range outer = a.row(row / b.rows);
    return outer.begin * b.nnz + outer.size() * b.indptr[row % b.rows];
  };
  int64_t tasks = tasks_for(out.clip(a.nnz * b.nnz) + out.rows, 4 * kGrain);
  out.pool.run(tasks, [&](int64_t task, int) {
    Range rows = balanced(out.rows, task, tasks, [&](int64_t row) { return start_of(row) + row; });
    if (rows.size() == 0) return;
    int64_t slot = start_of(rows.begin);
    int64_t i = rows.begin / b.rows;
    int64_t k = rows.begin % b.rows;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      Range outer = a.row(i);
      Range inner = b.row(k);
      for (int64_t p = outer.begin; p < outer.end && inner.size() > 0; ++p) {
        I first_column = a.indices[p] * b_columns;
        int64_t count = std::min(inner.size(), out.capacity - slot);
        for (int64_t j = 0; j < count; ++j) {
          out.indices[slot + j] = first_column + b.indices[inner.begin + j];
          put(slot + j, p, inner.begin + j);
        }
        slot += inner.size();
      }
      out.indptr[row + 1] = out.clip(slot);
      ++k;
      if (k == b.rows) {
        k = 0;
        ++i;
      }
    }
  });
  return out.finish(a.nnz * b.nnz);
}

template <class I, class T>
void kronecker_values(const Pool& pool, Csr<I> a, Csr<I> b, Span<const T> x, Span<const T> y,
                      int64_t b_columns, Shape shape, NewPattern<I, T> result) {
  Result<I, T> out(pool, result, shape);
  auto put = [=, to = out.values](int64_t slot, int64_t p, int64_t q) { to[slot] = times(x[p], y[q]); };
  pair_up(a, b, I(b_columns), out, put);
}

// Reads no values, and gives a map into each pattern.
template <class I>
void kronecker_pattern(const Pool& pool, Csr<I> a, Csr<I> b, int64_t b_columns, Shape shape, Span<I> indptr,
                       Array<I, 1, 2> indices, Span<I> a_slots, Span<I> b_slots, Count<I> count) {
  Result<I, I> out(pool, {indptr, indices, a_slots, count}, shape, -1);
  auto put = [=](int64_t slot, int64_t p, int64_t q) {
    a_slots[slot] = I(p);
    b_slots[slot] = I(q);
  };
  int64_t stored = pair_up(a, b, I(b_columns), out, put);
  std::fill(b_slots.data + stored, b_slots.end(), -1);
}

Register values_kernel("kronecker", JSPARSE_TEMPLATE(kronecker_values), kIndices, kInexact);
Register pattern_kernel("kronecker", JSPARSE_TEMPLATE(kronecker_pattern), kIndices);

}  // namespace
}  // namespace jsparse
