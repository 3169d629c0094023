// Sums by group, with more precision than the terms have. Arguments: the groups, the values.
#include <bit>
#include <cmath>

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
    lost += (total - (next - taken)) + (term - taken), total = next;
  }
  void add(const Sum& other) { add(other.total), lost += other.lost; }
  double rounded() const { return std::isfinite(total) ? total + lost : total; }
};

// Calls f.operator()<I, T>(k) for values whose rows are k real numbers.
template <class F>
void with_reals(const Call& call, F f) {
  Array reals = call.in[1];
  if (reals.type >= Type::kC64) reals.type = reals.type == Type::kC64 ? Type::kF32 : Type::kF64;
  with_types<float, double>(call.in[0], reals, [&]<class I, class T>() {
    f.template operator()<I, T>(call.in[1].bytes() / call.in[1].dims[0] / int64_t(sizeof(T)));
  });
}

template <class T>
T sum_of(const T* terms, int64_t count) {
  Sum<T> sums[4];  // One would wait on each addition in turn.
  int64_t p = 0;
  for (; p + 4 <= count; p += 4)
    for (int j = 0; j < 4; ++j) sums[j].add(terms[p + j]);
  sums[0].add(sums[1]), sums[2].add(sums[3]);
  for (; p < count; ++p) sums[0].add(terms[p]);
  sums[0].add(sums[2]);
  return sums[0].rounded();
}

Register runs("sum_runs", [](Call& call) {
  with_reals(call, [&]<class I, class T>(int64_t k) {
    const I* indptr = call.in[0].as<I>();
    const T* values = call.in[1].as<T>();
    T* out = call.out[0].as<T>();
    int64_t rows = call.out[0].dims[0], slots = call.in[1].dims[0];
    int64_t tasks = std::min(rows, tasks_for((slots + rows) * k, 4 * kGrain));
    // Equal numbers of rows, which a damaged indptr cannot upset. Idle threads take over the rest.
    call.pool.run(tasks, [&](int64_t task, int) {
      std::vector<Sum<T>> sums(k);
      for (auto [i, last] = piece(rows, task, tasks); i < last; ++i) {
        int64_t start = indptr[i], end = indptr[i + 1];
        if (start < 0 || start > end || end > slots) throw Damaged();
        if (k == 1) {
          out[i] = sum_of(values + start, end - start);
          continue;
        }
        std::fill(sums.begin(), sums.end(), Sum<T>{});
        for (int64_t p = start; p < end; ++p)
          for (int64_t c = 0; c < k; ++c) sums[c].add(values[p * k + c]);
        for (int64_t c = 0; c < k; ++c) out[i * k + c] = sums[c].rounded();
      }
    });
  });
});

// Adds the terms that belong to the groups `own`, whose sums start at `to`.
template <class I, class T>
void add_terms(const I* ids, const T* values, Range terms, Range own, Sum<T>* to) {
  constexpr int64_t kAhead = 32;
  auto add = [=](int64_t p) {
    if (int64_t group = ids[p] - own.begin; within(group, own.size())) to[group].add(values[p]);
  };
  int64_t p = terms.begin;
  if (own.size() * int64_t(sizeof *to) > kCacheBytes / 2)
    for (; p + kAhead < terms.end; ++p) prefetch(to, ids[p + kAhead] - own.begin, 1, 1), add(p);
#pragma GCC unroll 4
  for (; p < terms.end; ++p) add(p);
}

// The terms are cut into parts by their number alone, each with sums of its own. Further threads split a
// part's groups between them, so the thread count never changes a result.
Register groups("sum_groups", [](Call& call) {
  with_reals(call, [&]<class I, class T>(int64_t k) {
    const I* ids = call.in[0].as<I>();
    const T* values = call.in[1].as<T>();
    T* out = call.out[0].as<T>();
    int64_t count = call.out[0].dims[0], slots = call.in[0].size;
    int64_t parts = std::bit_floor(uint64_t(tasks_for(slots, std::max(4 * count, 4 * kGrain))));
    int64_t owners = std::min<int64_t>(call.pool.threads, tasks_for(slots * k)) / parts;
    if (owners < (k == 1 ? 4 : 2)) owners = 1;  // Choosing a term costs more than adding one.
    Scratch<Sum<T>> sums(parts * count * k);
    call.pool.run(parts * owners, [&](int64_t task, int) {
      Range own = piece(count, task % owners, owners), terms = piece(slots, task / owners, parts);
      Sum<T>* to = &sums[(task / owners * count + own.begin) * k];
      std::fill_n(to, own.size() * k, Sum<T>{});
      if (k == 1) return add_terms(ids, values, terms, own, to);
      for (int64_t p = terms.begin; p < terms.end; ++p)
        if (int64_t group = ids[p] - own.begin; within(group, own.size()))
          for (int64_t c = 0; c < k; ++c) to[group * k + c].add(values[p * k + c]);
    });
    call.pool.ranges(
        count * k,
        [&](Range r) {
          for (int64_t i = r.begin; i < r.end; ++i) {
            Sum<T> sum = sums[i];
            for (int64_t part = 1; part < parts; ++part) sum.add(sums[part * count * k + i]);
            out[i] = sum.rounded();
          }
        },
        2 * kGrain);
  });
});

}  // namespace
}  // namespace jsparse
