// Two compressed matrices of one shape, combined entry by entry.
//
// Arguments: (indptr, indices, values) twice. Options: the column count, then an Op.
#include <bit>

#include "csr.h"
#include "writer.h"

namespace jsparse {
namespace {

enum Op { kAdd, kSubtract, kMultiply, kMaximum, kMinimum, kNotEqual, kLess, kGreater };

template <class T>
T unless(bool zero, T value) {
  // Clearing bits cannot become a branch, as a conditional on floats does.
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  return std::bit_cast<T>(std::bit_cast<Bits>(value) & (Bits(zero) - 1));
}

template <class I>
bool same_pattern(const Csr<I>& a, const Csr<I>& b, Range rows) {
  Range p = a.entries(rows), q = b.entries(rows);
  if (p.size() != q.size() || !std::equal(a.indices + p.begin, a.indices + p.end, b.indices + q.begin)) return false;
  I different = 0, offset = I(q.begin - p.begin);
  for (int64_t i = rows.begin; i < rows.end; ++i) different |= b.indptr[i] - a.indptr[i] - offset;
  return !different;
}

template <bool kUnion, class I, class T, class F>
void merge_rows(Csr<I> a, const T* x, Csr<I> b, const T* y, Range rows, Staged<I, T>& staged, F f) {
  staged.reserve(a.entries(rows).size() + b.entries(rows).size());
  I* indices = staged.indices.get();
  T* values = staged.values.get();
  int64_t n = 0, p = a.indptr[rows.begin], q = b.indptr[rows.begin];
  for (int64_t i = rows.begin; i < rows.end; ++i) {
    int64_t p_end = a.indptr[i + 1], q_end = b.indptr[i + 1];
    while (p < p_end && q < q_end) {
      I left = a.indices[p], right = b.indices[q];
      indices[n] = std::min(left, right);
      values[n] = kUnion ? f(unless(right < left, x[p]), unless(left < right, y[q])) : f(x[p], y[q]);
      n += kUnion || left == right;
      p += left <= right;
      q += right <= left;
    }
    if (kUnion) {
      for (; p < p_end; ++p, ++n) indices[n] = a.indices[p], values[n] = f(x[p], T{});
      for (; q < q_end; ++q, ++n) indices[n] = b.indices[q], values[n] = f(T{}, y[q]);
    }
    p = p_end, q = q_end;
    staged.ends[i - rows.begin] = n;
  }
}

template <bool kUnion, class I, class T, class F>
void merge(Call& call, F f) {
  Csr<I> a(call.in[0], call.in[1], call.options[0]), b(call.in[3], call.in[4], call.options[0]);
  const T *x = call.in[2].as<T>(), *y = call.in[5].as<T>();
  CsrResult<I, T> out{call, a.columns};
  int64_t tasks = tasks_for(a.work() + b.nnz, 4 * kGrain);
  std::vector<Staged<I, T>> stages(call.pool.threads);
  Turns turns;
  out.finish(turns.run(call.pool, tasks, [&](int64_t task, int worker) {
    Range rows = balanced(a.rows, task, tasks, [&](int64_t i) { return i + a.indptr[i] + b.indptr[i]; });
    if (!same_pattern(a, b, b.checked(a.checked(rows)))) {
      stages[worker].ends.reserve(rows.size());
      merge_rows<kUnion>(a, x, b, y, rows, stages[worker], f);
      return out.append(turns, task, rows, stages[worker]);
    }
    Range p = a.entries(rows);
    int64_t q = b.indptr[rows.begin], start = turns.claim(task, p.size());
    int64_t count = std::min(p.size(), out.capacity - start);
    vectorised([=]<int>() {
      for (int64_t i = 0; i < count; ++i) out.indices[start + i] = a.indices[p.begin + i];
      for (int64_t i = 0; i < count; ++i) out.values[start + i] = f(x[p.begin + i], y[q + i]);
      for (int64_t i = rows.begin; i < rows.end; ++i) out.indptr[i + 1] = out.clip(a.indptr[i + 1] - p.begin + start);
    });
  }));
}

Register merge_kernel("merge", [](Call& call) {
  with_types<float, double>(call.in[0], call.in[2], [&]<class I, class T>() {
    switch (call.options[1]) {
      case kAdd: return merge<true, I, T>(call, [](T x, T y) { return x + y; });
      case kSubtract: return merge<true, I, T>(call, [](T x, T y) { return x - y; });
      case kMultiply: return merge<false, I, T>(call, [](T x, T y) { return x * y; });
      case kMaximum: return merge<true, I, T>(call, [](T x, T y) { return y != y ? y : std::max(x, y); });
      case kMinimum: return merge<true, I, T>(call, [](T x, T y) { return y != y ? y : std::min(x, y); });
      case kNotEqual: return merge<true, I, T>(call, [](T x, T y) { return T(x != y); });
      case kLess: return merge<true, I, T>(call, [](T x, T y) { return T(x < y); });
      case kGreater: return merge<true, I, T>(call, [](T x, T y) { return T(x > y); });
    }
  });
});

}  // namespace
}  // namespace jsparse
