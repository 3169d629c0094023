// Runs a kernel for compressed rows on either layout. A COO's rows are compressed in cache, a few at a time.
#pragma once

#include "structure/pattern.h"

namespace jsparse {

// Checked `rows` of `a`, whose row 0 and slot 0 are `first_row` and `first_slot` of the whole matrix.
template <class I>
struct Rows {
  Csr<I> a;
  Range rows;
  int64_t first_row, first_slot;
};

template <class I>
using VisitRows = std::function<void(const Rows<I>&)>;

// Calls f for parts of `a`. An entry is `cost` times the usual work.
template <class I>
void for_rows(const Pool& pool, const Csr<I>& a, int64_t cost, const VisitRows<I>& f) {
  int64_t tasks = tasks_for(a.work() * cost, 2 * kGrain);
  pool.run(tasks, [&](int64_t task, int) { f({a, a.part(task, tasks), 0, 0}); });
}

// The same for an m by n matrix in either layout.
template <class I>
void for_rows(const Pool& pool, const Leaves<I>& leaves, int64_t m, int64_t n, int64_t cost,
              const VisitRows<I>& f) {
  if (leaves.compressed) return for_rows(pool, leaves.as_csr(n), cost, f);
  Pattern<I> all(leaves, m);
  int64_t tasks = tasks_for((all.nnz + m) * cost, 2 * kGrain);
  std::vector<Scratch<I>> scratch(pool.threads);
  pool.run(tasks, [&](int64_t task, int worker) {
    Range r = all.part(task, tasks), e = all.entries(r);
    I* indptr = scratch[worker].reserve(r.size() + 1 + e.size());
    I* indices = indptr + r.size() + 1;
    indptr[0] = 0;
    all.row_ends(r, e, e.begin, indptr + 1);
    Csr<I> a(indptr, all.coordinates(1, e, indices), r.size(), n);
    f({a, a.checked({0, a.rows}), r.begin, e.begin});
  });
}

}  // namespace jsparse
