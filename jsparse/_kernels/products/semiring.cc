// Products that take the least term in place of the sum. The first least term wins, and NaN beats all.
#include "runtime/csr.h"

namespace jsparse {
namespace {

template <class T>
bool beats(T term, T best) {
  return (term < best) | ((term != term) & (best == best));
}

// Arguments: (indptr, indices, values, dense). Results: the least sums, and their slots or -1.
Register dense("min_plus", [](Call& call) {
  with_types<float, double>(call.in[0], call.in[2], [&]<class I, class T>() {
    Csr<I> a(call.in[0], call.in[1], call.in[3].dims[0]);
    int64_t k = call.in[3].dims[1], tasks = tasks_for(a.work() * (1 + k / 16));
    call.pool.run(tasks, [&](int64_t task, int) {
      Range r = a.part(task, tasks);
      vectorised([&, k]<int>() {
        for (int64_t i = r.begin; i < r.end; ++i) {
          T* __restrict best = call.out[0].as<T>() + i * k;
          I* __restrict winners = call.out[1].as<I>() + i * k;
          std::fill_n(best, k, std::numeric_limits<T>::infinity()), std::fill_n(winners, k, I(-1));
          for (auto [p, end] = a.row(i); p < end; ++p) {
            const T value = call.in[2].as<T>()[p], *row = call.in[3].as<T>() + a.indices[p] * k;
            for (int64_t j = 0; j < k; ++j) {
              bool wins = beats(value + row[j], best[j]);
              best[j] = wins ? value + row[j] : best[j], winners[j] = wins ? I(p) : winners[j];
            }
          }
        }
      });
    });
  });
});

// Arguments: (indptr, indices) of a, b and their product, then the values of a and b. Options: the
// product's columns, and whether terms are products, not sums. Results: the winners' slots in a and in b.
Register sparse("least_terms", [](Call& call) {
  with_types<float, double>(call.in[0], call.in[6], [&]<class I, class T>() {
    Csr<I> b(call.in[2], call.in[3], call.options[0]), c(call.in[4], call.in[5], b.columns);
    Csr<I> a(call.in[0], call.in[1], b.rows);
    b.check_all(call.pool), c.check_all(call.pool);
    const T *u = call.in[6].as<T>(), *v = call.in[7].as<T>();
    I *left = call.out[0].as<I>(), *right = call.out[1].as<I>();
    std::fill_n(left, call.out[0].size, I(-1)), std::fill_n(right, call.out[1].size, I(-1));
    auto term = [=, multiply = call.options[1]](int64_t p, int64_t q) {
      return multiply ? u[p] * v[q] : u[p] + v[q];
    };
    int64_t tasks = tasks_for(a.work(), kGrain / 8);
    call.pool.run(tasks, [&](int64_t task, int) {
      for (auto [i, last] = a.part(task, tasks); i < last; ++i)
        for (auto [p, end] = a.row(i); p < end; ++p)
          for (auto [q, stop] = b.row(a.indices[p]); q < stop; ++q) {
            int64_t slot = find(c.indices, c.nnz, c.row(i), b.indices[q]);
            if (slot >= 0 && (left[slot] < 0 || beats(term(p, q), term(left[slot], right[slot]))))
              left[slot] = I(p), right[slot] = I(q);
          }
    });
  });
});

}  // namespace
}  // namespace jsparse
