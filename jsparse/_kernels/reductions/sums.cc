// Sums by group, with more precision than the terms have.
#include <bit>
#include <cmath>

#include "runtime/binder.h"
#include "runtime/csr.h"
#include "runtime/memory.h"

namespace jsparse {
namespace {

template <class T>
struct Sum {
  double total = 0;
  void add(double term) { total += term; }
  void add(const Sum& other) { add(other.total); }
  T rounded() const { return T(total); }
};

// Knuth's two-sum keeps what each addition loses.
template <>
struct Sum<double> {
  double total = 0, lost = 0;
  void add(double term) {
    double next = total + term, taken = next - total;
    lost += (total - (next - taken)) + (term - taken);
    total = next;
  }
  void add(const Sum& other) {
    add(other.total);
    lost += other.lost;
  }
  double rounded() const { return std::isfinite(total) ? total + lost : total; }
};

template <class T>
Sum<T> sum_of(const T* terms, int64_t count) {
  Sum<T> sums[4];  // One would wait on each addition in turn.
  int64_t p = 0;
  for (; p + 4 <= count; p += 4)
    for (int j = 0; j < 4; ++j) sums[j].add(terms[p + j]);
  sums[0].add(sums[1]);
  sums[2].add(sums[3]);
  for (; p < count; ++p) sums[0].add(terms[p]);
  sums[0].add(sums[2]);
  return sums[0];
}

template <class I, class T>
void sum_real_runs(const Pool& pool, const I* indptr, Matrix<const T> addends, Matrix<T> totals) {
  const T* values = addends.data;
  T* out = totals.data;
  int64_t rows = totals.rows, slots = addends.rows, k = addends.columns;
  int64_t tasks = std::min(rows, tasks_for((slots + rows) * k, 4 * kGrain));
  // Equal numbers of rows, which a damaged indptr cannot upset. Idle threads take over the rest.
  pool.run(tasks, [&](int64_t task, int) {
    std::vector<Sum<T>> sums(k);
    for (auto [i, last] = piece(rows, task, tasks); i < last; ++i) {
      int64_t start = indptr[i], end = indptr[i + 1];
      if (start < 0 || start > end || end > slots) throw Damaged();
      if (k == 1) {
        out[i] = sum_of(values + start, end - start).rounded();
        continue;
      }
      std::fill(sums.begin(), sums.end(), Sum<T>{});
      for (int64_t p = start; p < end; ++p)
        for (int64_t c = 0; c < k; ++c) sums[c].add(values[p * k + c]);
      for (int64_t c = 0; c < k; ++c) out[i * k + c] = sums[c].rounded();
    }
  });
}

template <class I, class T>
void sum_runs(const Pool& pool, Span<const I> indptr, Table<const T> values, Table<T> totals) {
  sum_real_runs(pool, indptr.data, as_reals(values), as_reals(totals));
}
Register sum_runs_kernel("sum_runs", JSPARSE_TEMPLATE(sum_runs), kIndices, kInexact);

template <class I, class T>
void total(const Pool& pool, Span<const T> values, Scalar<const I> nnz, Scalar<T> out) {
  int64_t count = std::clamp<int64_t>(*nnz, 0, values.size);
  std::vector<Sum<T>> parts(tasks_for(count, 8 * kGrain));
  pool.run(parts.size(), [&](int64_t part, int) {
    Range terms = piece(count, part, parts.size());
    parts[part] = sum_of(values.data + terms.begin, terms.size());
  });
  Sum<T> sum;
  for (const Sum<T>& part : parts) sum.add(part);
  *out = sum.rounded();
}
Register total_kernel("total", JSPARSE_TEMPLATE(total), kIndices, kReals);

// Adds the terms that belong to the groups `own`, whose sums start at `to`.
template <class I, class T>
void add_terms(const I* ids, const T* values, Range terms, Range own, Sum<T>* to) {
  constexpr int64_t kAhead = 32;
  auto add = [=](int64_t p) {
    if (int64_t group = ids[p] - own.begin; within(group, own.size())) to[group].add(values[p]);
  };
  int64_t p = terms.begin;
  if (own.size() * int64_t(sizeof *to) > kCacheBytes / 2)
    for (; p + kAhead < terms.end; ++p) {
      prefetch(to, ids[p + kAhead] - own.begin, 1, 1);
      add(p);
    }
#pragma GCC unroll 4
  for (; p < terms.end; ++p) add(p);
}

// The terms are cut into parts by their number alone, each with sums of its own. Further threads split a
// part's groups between them, so the thread count never changes a result.
template <class I, class T>
void sum_real_groups(const Pool& pool, const I* ids, Matrix<const T> addends, Matrix<T> totals) {
  const T* values = addends.data;
  T* out = totals.data;
  int64_t count = totals.rows, slots = addends.rows, k = addends.columns;
  int64_t parts = std::bit_floor(uint64_t(tasks_for(slots, std::max(4 * count, 4 * kGrain))));
  int64_t owners = std::min<int64_t>(pool.threads, tasks_for(slots * k)) / parts;
  if (owners < (k == 1 ? 4 : 2)) owners = 1;  // Choosing a term costs more than adding one.
  Scratch<Sum<T>> sums(parts * count * k);
  pool.run(parts * owners, [&](int64_t task, int) {
    Range own = piece(count, task % owners, owners), terms = piece(slots, task / owners, parts);
    Sum<T>* to = &sums[(task / owners * count + own.begin) * k];
    std::fill_n(to, own.size() * k, Sum<T>{});
    if (k == 1) return add_terms(ids, values, terms, own, to);
    for (int64_t p = terms.begin; p < terms.end; ++p)
      if (int64_t group = ids[p] - own.begin; within(group, own.size()))
        for (int64_t c = 0; c < k; ++c) to[group * k + c].add(values[p * k + c]);
  });
  auto add_parts = [&](Range r) {
    for (int64_t i = r.begin; i < r.end; ++i) {
      Sum<T> sum = sums[i];
      for (int64_t part = 1; part < parts; ++part) sum.add(sums[part * count * k + i]);
      out[i] = sum.rounded();
    }
  };
  pool.ranges(count * k, add_parts, 2 * kGrain);
}

template <class I, class T>
void sum_groups(const Pool& pool, Span<const I> ids, Table<const T> values, Table<T> totals) {
  sum_real_groups(pool, ids.data, as_reals(values), as_reals(totals));
}
Register sum_groups_kernel("sum_groups", JSPARSE_TEMPLATE(sum_groups), kIndices, kInexact);

}  // namespace
}  // namespace jsparse
