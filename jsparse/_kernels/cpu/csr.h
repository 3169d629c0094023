// Reading compressed matrices, safely whatever their indices hold.
#pragma once

#include "call.h"
#include "simd.h"

namespace jsparse {

template <class I>
struct Csr {
  const I *indptr, *indices;
  int64_t rows, columns, nnz;

  Csr(const Array& indptr_, const Array& indices_, int64_t columns)
      : indptr(indptr_.as<I>()), indices(indices_.as<I>()), rows(indptr_.size - 1), columns(columns), nnz(indptr[rows]) {
    if (indptr[0] != 0 || nnz < 0 || nnz > indices_.size) throw Damaged();
  }

  Range entries(Range r) const { return {indptr[r.begin], indptr[r.end]}; }
  Range row(int64_t i) const { return {indptr[i], indptr[i + 1]}; }

  // Throws unless these rows can be read with no further bounds check.
  // Or-ing sign bits vectorises, so this costs far less than a check in each kernel's loop.
  Range checked(Range r) const {
    if (r.begin > r.end) throw Damaged();
    Range e = entries(r);
    I bad = I(nnz - e.end) | I(e.end), last = I(columns - 1);
    vectorised([&]<int>() {
      I signs = bad;
      for (int64_t i = r.begin; i < r.end; ++i) signs |= indptr[i] | (indptr[i + 1] - indptr[i]);
      if (signs >= 0)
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

// The i-th of `parts` runs of rows with about equal work, where before(r) is the work before row r.
template <class F>
Range balanced(int64_t rows, int64_t i, int64_t parts, F before) {
  auto cut = [&](int64_t j) {
    if (j == 0 || j == parts) return j ? rows : 0;
    int64_t low = 0, high = rows, goal = before(0) + piece(before(rows) - before(0), j, parts).begin;
    while (low < high) {
      int64_t middle = (low + high) / 2;
      if (before(middle) < goal) low = middle + 1; else high = middle;
    }
    return low;
  };
  return {cut(i), cut(i + 1)};
}

template <class I>
Range Csr<I>::part(int64_t i, int64_t parts) const {
  return checked(balanced(rows, i, parts, [&](int64_t r) { return indptr[r] + r; }));
}

// Writes the row of each entry of `rows` to to[0], to[1], ...
template <class I>
void expand_rows(const I* indptr, Range rows, I* to) {
  int64_t first = indptr[rows.begin], size = indptr[rows.end] - first;
  for (int64_t i = rows.begin; i < rows.end; ++i) {
    int64_t p = indptr[i] - first, end = indptr[i + 1] - first;
    // Writing past a short row, which the next then overwrites, saves a mispredicted branch.
    if (end + 16 <= size) {
      do store(to + p, Vector<I, 16>{} + I(i));
      while ((p += 16) < end);
    } else {
      std::fill(to + p, to + end, I(i));
    }
  }
}

// Calls f(slot, row, column) for the entries of `rows`, which have been checked.
template <class I, class F>
void for_each_entry(const Csr<I>& a, Range rows, F f) {
  const I *indptr = a.indptr, *indices = a.indices;
  for (int64_t i = rows.begin, p = indptr[i]; i < rows.end; ++i)
    for (int64_t end = indptr[i + 1]; p < end; ++p) f(p, I(i), indices[p]);
}

}  // namespace jsparse
