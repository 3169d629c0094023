// Reading compressed matrices, safely whatever their indices hold.
#pragma once

#include "runtime/arrays.h"
#include "runtime/simd.h"

namespace jsparse {

template <class I>
struct Csr {
  const I *indptr, *indices;
  int64_t rows, columns, nnz;

  // The arrays do not say how many columns there are. A kernel that checks the indices sets that first.
  static Csr bind(Span<const I> indptr, Span<const I> indices) {
    if (indptr.size == 0) throw Damaged();
    Csr a(indptr.data, indices.data, indptr.size - 1, 0);
    if (indptr[0] != 0 || a.nnz < 0 || a.nnz > indices.size) throw Damaged();
    return a;
  }

  // Runs of slots that have no indices.
  static Csr runs(Span<const I> indptr, int64_t slots) { return bind(indptr, {nullptr, slots}); }

  Csr(const I* indptr, const I* indices, int64_t rows, int64_t columns)
      : indptr(indptr), indices(indices), rows(rows), columns(columns), nnz(indptr[rows]) {}

  Range entries(Range r) const { return {indptr[r.begin], indptr[r.end]}; }
  Range row(int64_t i) const { return {indptr[i], indptr[i + 1]}; }

  // Throws unless `indptr` is sound for these rows.
  Range bounded(Range r) const {
    if (r.begin > r.end) throw Damaged();
    I bad = I(nnz - indptr[r.end]) | indptr[r.end];
    vectorised([&]<int>() {
      I signs = bad;
      for (int64_t i = r.begin; i < r.end; ++i) signs |= indptr[i] | (indptr[i + 1] - indptr[i]);
      bad = signs;
    });
    if (bad < 0) throw Damaged();
    return r;
  }

  // Throws unless these rows can be read with no further bounds check.
  // Or-ing sign bits vectorises, so this costs far less than a check in each kernel's loop.
  Range checked(Range r) const {
    Range e = entries(bounded(r));
    I bad = 0, last = I(columns - 1);
    vectorised([&]<int>() {
      I signs = 0;
      for (int64_t p = e.begin; p < e.end; ++p) signs |= indices[p] | (last - indices[p]);
      bad = signs;
    });
    if (bad < 0) throw Damaged();
    return r;
  }

  int64_t work() const { return nnz + rows; }
  Range part(int64_t i, int64_t parts) const;

  void check_all(const Pool& pool) const {
    int64_t tasks = tasks_for(work(), 16 * kGrain);
    pool.run(tasks, [&](int64_t task, int) { part(task, tasks); });
  }
};

// The arrays of a pattern that is compressed or COO. The indptr of COO is empty.
template <class I>
struct Leaves {
  Span<const I> indptr;
  Matrix<const I> indices;  // A row for each slot.
  bool compressed;

  static Leaves bind(Span<const I> indptr, Array<const I, 1, 2> indices) {
    bool compressed = indices.dims.size() == 1;
    return {indptr, {indices.data, indices.dims[0], compressed ? 1 : indices.dims[1]}, compressed};
  }

  Csr<I> as_csr(int64_t columns) const {
    Csr<I> a = Csr<I>::bind(indptr, {indices.data, indices.rows});
    a.columns = columns;
    return a;
  }
};

// The i-th of `parts` runs of rows with about equal work, where before(r) is the work before row r.
template <class F>
Range balanced(int64_t rows, int64_t i, int64_t parts, F before) {
  auto cut = [&](int64_t j) {
    if (j == 0 || j == parts) return j ? rows : 0;
    int64_t low = 0, high = rows, goal = before(0) + piece(before(rows) - before(0), j, parts).begin;
    while (low < high) {
      int64_t middle = (low + high) / 2;
      if (before(middle) < goal)
        low = middle + 1;
      else
        high = middle;
    }
    return low;
  };
  return {cut(i), cut(i + 1)};
}

template <class I>
Range Csr<I>::part(int64_t i, int64_t parts) const {
  return checked(balanced(rows, i, parts, [&](int64_t r) { return indptr[r] + r; }));
}

// The first slot in `r` for which before(slot) is false, without unpredictable branches.
template <class F>
int64_t bisect(Range r, F before) {
  int64_t slot = r.begin, size = r.size();
  for (; size > 1; size -= size / 2) slot += before(slot + size / 2 - 1) * (size / 2);
  return slot + (size == 1 && before(slot));
}

// The slot of `column` in a row, which need not have been checked, or -1.
template <class I>
int64_t find(const I* indices, int64_t size, Range row, I column) {
  if (row.begin < 0 || row.end > size || row.begin > row.end) return -1;
  int64_t slot = bisect(row, [&](int64_t p) { return indices[p] < column; });
  return slot < row.end && indices[slot] == column ? slot : -1;
}

// Writes the row of each entry of `rows` to `to`, which has room for `size`.
template <class I>
void expand_rows(const I* indptr, Range rows, I* to, int64_t size) {
  int64_t first = indptr[rows.begin];
  for (int64_t i = rows.begin; i < rows.end; ++i) {
    int64_t p = indptr[i] - first, end = indptr[i + 1] - first;
    // Writing past a short row, which the next then overwrites, saves a mispredicted branch.
    if (end + 16 <= size) {
      do {
        for (int j = 0; j < 16; j += 8) store(to + p + j, Vector<I, 8>{} + I(i));
        p += 16;
      } while (p < end);
    } else {
      std::fill(to + p, to + end, I(i));
    }
  }
}

// Calls f(slot, row, column) for the entries of `rows`, which have been checked.
template <class I, class F>
void for_each_entry(const Csr<I>& a, Range rows, F f) {
  constexpr int64_t kRows = 64, kEntries = 32 * kRows;
  const I *indptr = a.indptr, *indices = a.indices;
  I owners[kEntries + 16];
  for (int64_t start = rows.begin; start < rows.end; start += kRows) {
    Range block{start, std::min(start + kRows, rows.end)};
    int64_t p = indptr[start], size = indptr[block.end] - p;
    int changes = 0;
    for (int64_t i = start + 1; i < block.end; ++i)
      changes += indptr[i + 1] - indptr[i] != indptr[i] - indptr[i - 1];
    if (size <= kEntries && changes > kRows / 4) {
      // Short rows of changing length mispredict a loop per row, but not one loop over them all.
      expand_rows(indptr, block, owners, kEntries + 16);
#pragma GCC unroll 4
      for (int64_t j = 0; j < size; ++j) f(p + j, owners[j], indices[p + j]);
    } else {
      for (int64_t i = start; i < block.end; ++i)
        for (int64_t end = indptr[i + 1]; p < end; ++p) f(p, I(i), indices[p]);
    }
  }
}

}  // namespace jsparse
