// Copying rows of a compressed matrix into a result.
#pragma once

#include "csr.h"
#include "writer.h"

namespace jsparse {

// Copies the entries `e` that fit to `slot`, adding `offset` to their columns.
template <class I, class T>
void copy_entries(const I* indices, const T* values, Range e, I offset, const CsrResult<I, T>& out,
                  int64_t slot) {
  int64_t count = std::min(e.size(), out.capacity - slot);
  for (int64_t i = 0; i < count; ++i) out.indices[slot + i] = indices[e.begin + i] + offset;
  if (count > 0) std::copy_n(values + e.begin, count, out.values + slot);
}

// As copy_entries, for one of many short rows that are written in order up to slot `limit`.
// Whole vectors overshoot the row, but spare a mispredicted branch.
template <int kBytes, class I, class T>
void copy_row(const Csr<I>& a, const T* values, Range e, I offset, const CsrResult<I, T>& out, int64_t slot,
              int64_t limit) {
  constexpr int kLanes = kBytes / 4;
  if (e.end + kLanes > a.nnz || slot + e.size() + kLanes > limit)
    return copy_entries(a.indices, values, e, offset, out, slot);
  int64_t j = 0;
  do {
    store(out.indices + slot + j, load<Vector<I, kLanes>>(a.indices + e.begin + j) + offset);
    store(out.values + slot + j, load<Vector<T, kLanes>>(values + e.begin + j));
  } while ((j += kLanes) < e.size());
}

// Copies whole rows of `a` to the result, from row `row` and slot `slot` on.
template <class I, class T>
void copy_rows(const Csr<I>& a, const T* values, Range rows, I offset, const CsrResult<I, T>& out,
               int64_t row, int64_t slot) {
  Range all = a.entries(rows);
  if (all.begin < 0 || all.size() < 0 || all.end > a.nnz) throw Damaged();
  int64_t tasks = tasks_for(all.size() + rows.size(), 8 * kGrain);
  out.call.pool.run(tasks, [&](int64_t task, int) {
    Range r = balanced(rows.size(), task, tasks, [&](int64_t i) { return a.indptr[rows.begin + i] + i; });
    r = a.checked({rows.begin + r.begin, rows.begin + r.end});
    if (a.indptr[r.begin] < all.begin) throw Damaged();
    vectorised([=]<int>() {
      copy_entries(a.indices, values, a.entries(r), offset, out, slot + a.indptr[r.begin] - all.begin);
      for (int64_t i = r.begin; i < r.end; ++i)
        out.indptr[row + i - rows.begin + 1] = out.clip(slot + a.indptr[i + 1] - all.begin);
    });
  });
}

}  // namespace jsparse
