// Products that take the least term in place of the sum. The first least term wins, and NaN beats all.
#include "runtime/binder.h"
#include "runtime/csr.h"

namespace jsparse {
namespace {

template <class T>
bool beats(T term, T best) {
  return (term < best) | ((term != term) & (best == best));
}

// The least sums, and their slots or -1.
template <class I, class T>
void min_plus(const Pool& pool, Csr<I> a, Span<const T> values, Matrix<const T> x, Matrix<T> least,
              Matrix<I> slots) {
  a.columns = x.rows;
  int64_t k = x.columns, tasks = tasks_for(a.work() * (1 + k / 16));
  pool.run(tasks, [&](int64_t task, int) {
    Range r = a.part(task, tasks);
    vectorised([&, k]<int>() {
      for (int64_t i = r.begin; i < r.end; ++i) {
        T* __restrict best = least.row(i);
        I* __restrict winners = slots.row(i);
        std::fill_n(best, k, std::numeric_limits<T>::infinity());
        std::fill_n(winners, k, I(-1));
        for (auto [p, end] = a.row(i); p < end; ++p) {
          T value = values[p];
          const T* row = x.row(a.indices[p]);
          for (int64_t j = 0; j < k; ++j) {
            bool wins = beats(value + row[j], best[j]);
            best[j] = wins ? value + row[j] : best[j];
            winners[j] = wins ? I(p) : winners[j];
          }
        }
      }
    });
  });
}
Register min_plus_kernel("min_plus", JSPARSE_TEMPLATE(min_plus), kIndices, kReals);

// For each entry of the product c, the slots in a and in b of its least term. Those have the values u and v.
// A term is their sum, or with `multiply` their product.
template <class I, class T>
void least_terms(const Pool& pool, Csr<I> a, Csr<I> b, Csr<I> c, Span<const T> u, Span<const T> v,
                 int64_t columns, bool multiply, Span<I> left, Span<I> right) {
  a.columns = b.rows;
  b.columns = columns;
  c.columns = columns;
  b.check_all(pool);
  c.check_all(pool);
  std::fill_n(left.data, left.size, I(-1));
  std::fill_n(right.data, right.size, I(-1));
  auto term = [=](int64_t p, int64_t q) { return multiply ? u[p] * v[q] : u[p] + v[q]; };
  int64_t tasks = tasks_for(a.work(), kGrain / 8);
  pool.run(tasks, [&](int64_t task, int) {
    for (auto [i, last] = a.part(task, tasks); i < last; ++i)
      for (auto [p, end] = a.row(i); p < end; ++p)
        for (auto [q, stop] = b.row(a.indices[p]); q < stop; ++q) {
          int64_t slot = find(c.indices, c.nnz, c.row(i), b.indices[q]);
          if (slot >= 0 && (left[slot] < 0 || beats(term(p, q), term(left[slot], right[slot])))) {
            left[slot] = I(p);
            right[slot] = I(q);
          }
        }
  });
}
Register least_terms_kernel("least_terms", JSPARSE_TEMPLATE(least_terms), kIndices, kReals);

}  // namespace
}  // namespace jsparse
