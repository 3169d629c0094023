// Two patterns of one shape, combined entry by entry.
#include <bit>

#include "runtime/binder.h"
#include "structure/keys.h"
#include "structure/merge_x86.h"
#include "structure/writer.h"

namespace jsparse {
namespace {

enum Op : int64_t {
  kUnite,
  kIntersect,
  kAdd,
  kSubtract,
  kMultiply,
  kMaximum,
  kMinimum,
  kNotEqual,
  kLess,
  kGreater
};

template <class T>
T unless(bool zero, T value) {
  // Clearing bits cannot become a branch, as a conditional on floats does.
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  return std::bit_cast<T>(std::bit_cast<Bits>(value) & (Bits(zero) - 1));
}

// 1 where a comparison of two V holds, and otherwise 0.
template <class V, class Mask>
V flag(Mask holds) {
  if constexpr (std::is_same_v<Mask, bool>)
    return unless(!holds, V(1));
  else
    return holds ? V{} + 1 : V{};
}

// Whether rows mostly repeat the one above, a column further on, as those of a banded matrix do.
template <class I>
bool is_banded(const Csr<I>& a, Range rows) {
  constexpr int kSamples = 16;
  if (rows.size() <= kSamples) return false;
  int repeats = 0;
  for (int sample = 0; sample < kSamples; ++sample) {
    int64_t i = rows.begin + piece(rows.size() - 1, sample, kSamples).begin;
    const I *above = a.indices + a.indptr[i], *row = a.indices + a.indptr[i + 1];
    repeats += std::equal(above, row, row, a.indices + a.indptr[i + 2], [](I j, I k) { return j + 1 == k; });
  }
  return repeats > kSamples / 2;
}

template <class I>
bool same_pattern(const Csr<I>& a, const Csr<I>& b, Range rows) {
  Range p = a.entries(rows), q = b.entries(rows);
  if (p.size() != q.size() || !std::equal(a.indices + p.begin, a.indices + p.end, b.indices + q.begin))
    return false;
  I different = 0, offset = I(q.begin - p.begin);
  for (int64_t i = rows.begin; i < rows.end; ++i) different |= b.indptr[i] - a.indptr[i] - offset;
  return !different;
}

// Branches on the order of entries are quicker than arithmetic only where that order is kPredictable.
template <bool kUnion, bool kPredictable, class I, class T, class Values, class F>
void merge_rows(Csr<I> a, Values x, Csr<I> b, Values y, Range rows, Staged<I, T>& staged, F f) {
  staged.reserve(a.entries(rows).size() + b.entries(rows).size());
  I* indices = staged.indices.get();
  T* values = staged.values.get();
  int64_t n = 0, p = a.indptr[rows.begin], q = b.indptr[rows.begin];
  auto append = [&](I index, T value) {
    indices[n] = index;
    values[n] = value;
    ++n;
  };
  for (int64_t i = rows.begin; i < rows.end; ++i) {
    int64_t p_end = a.indptr[i + 1], q_end = b.indptr[i + 1];
    while (p < p_end && q < q_end) {
      I left = a.indices[p], right = b.indices[q];
      if constexpr (kPredictable) {
        if (left < right) {
          if (kUnion) append(left, f(x[p], T{}));
          ++p;
        } else if (right < left) {
          if (kUnion) append(right, f(T{}, y[q]));
          ++q;
        } else {
          append(left, f(x[p], y[q]));
          ++p;
          ++q;
        }
        continue;
      }
      indices[n] = std::min(left, right);
      values[n] = kUnion ? f(unless(right < left, x[p]), unless(left < right, y[q])) : f(x[p], y[q]);
      n += kUnion || left == right;
      p += left <= right;
      q += right <= left;
    }
    if (kUnion) {
      for (; p < p_end; ++p) append(a.indices[p], f(x[p], T{}));
      for (; q < q_end; ++q) append(b.indices[q], f(T{}, y[q]));
    }
    p = p_end;
    q = q_end;
    staged.ends[i - rows.begin] = n;
  }
}

template <bool kUnion, class I, class T, class Values, class F>
void merge_any_rows(Csr<I> a, Values x, Csr<I> b, Values y, Range rows, Staged<I, T>& staged, F f) {
  staged.ends.reserve(rows.size());
#if defined(__x86_64__)
  constexpr bool kHasVectorForm = sizeof(I) == 4 && sizeof(T) == 4;
  if constexpr (kHasVectorForm)
    if (vector_bytes() == 64) return merge_rows_avx512<kUnion>(a, x, b, y, rows, staged, f);
#endif
  bool are_banded = is_banded(a, rows) && is_banded(b, rows);
#if defined(__x86_64__)
  if constexpr (kHasVectorForm)
    if (vector_bytes() == 32) return merge_rows_avx2<kUnion>(a, x, b, y, rows, are_banded, staged, f);
#endif
  if (are_banded)
    merge_rows<kUnion, true>(a, x, b, y, rows, staged, f);
  else
    merge_rows<kUnion, false>(a, x, b, y, rows, staged, f);
}

// Merges sorted keys, of which those of `a` start at slot p and those of `b` at q. Each step of a merge waits
// for the one before, so two take turns: one from the front, and one from the back. Returns where each
// left its results in `staged`.
template <bool kUnion, class T, class Values, class F>
std::array<Range, 2> merge_keys(const int64_t* a, Values x, Range p, const int64_t* b, Values y, Range q,
                                Staged<int64_t, T>& staged, F f) {
  int64_t room = p.size() + q.size() + 2, front = 0, back = room - 1;
  staged.reserve(room);
  int64_t* keys = staged.indices.get();
  T* values = staged.values.get();
  auto step = [=](int64_t& i, int64_t& j, int64_t& n, int64_t by) {
    int64_t left = a[i], right = b[j];
    bool in_a = by > 0 ? left <= right : left >= right, in_b = by > 0 ? right <= left : right >= left;
    keys[n] = by > 0 ? std::min(left, right) : std::max(left, right);
    values[n] = kUnion ? f(unless(!in_a, x[i]), unless(!in_b, y[j])) : f(x[i], y[j]);
    n += by * (kUnion || left == right);
    i += by * in_a;
    j += by * in_b;
  };
  int64_t i = p.begin, j = q.begin, last_i = p.end - 1, last_j = q.end - 1;
  while (i < last_i && j < last_j) {
    for (int64_t steps = std::min(last_i - i + 1, last_j - j + 1) / 2; steps > 0; --steps) {
      step(i, j, front, 1);
      step(last_i, last_j, back, -1);
    }
  }
  while (i <= last_i && j <= last_j) step(i, j, front, 1);
  auto append = [&](int64_t key, T value) {
    keys[front] = key;
    values[front] = value;
    ++front;
  };
  if (kUnion) {
    for (; i <= last_i; ++i) append(a[i], f(x[i], T{}));
    for (; j <= last_j; ++j) append(b[j], f(T{}, y[j]));
  }
  return {Range{0, front}, Range{back + 1, room}};
}

// Slot numbers from 1, in the low or the high half of a word, so that or-ing two makes a pair.
struct Numbers {
  int shift;
  int64_t first = 1;
  uint64_t operator[](int64_t p) const { return uint64_t(first + p) << shift; }
  Numbers operator+(int64_t p) const { return {shift, first + p}; }
};

// T is what f(x[p], y[q]) gives, and put(slot, it) writes that to the results.
template <bool kUnion, class I, class T, class Out, class Values, class F, class Put>
int64_t merge(const Leaves<I>& first, Values x, const Leaves<I>& second, Values y, const Result<I, Out>& out,
              F f, Put put) {
  const Pool& pool = out.pool;
  const Pattern<I> both[] = {{first, out.rows}, {second, out.rows}};
  auto put_all = [&](const T* values, int64_t slot, int64_t count) {
    for (int64_t i = 0; i < count; ++i) put(slot + i, values[i]);
  };
  auto put_same = [&](Range p, int64_t q, int64_t slot) {
    int64_t count = std::min(p.size(), out.capacity - slot);
    if (count <= 0) return;
    std::copy_n(both[0].indices + p.begin * out.width, count * out.width, out.indices + slot * out.width);
    for (int64_t i = 0; i < count; ++i) put(slot + i, f(x[p.begin + i], y[q + i]));
  };
  Turns turns;
  if (out.compressed) {
    Csr<I> a = first.as_csr(out.shape[1]), b = second.as_csr(out.shape[1]);
    int64_t tasks = tasks_for(a.work() + b.nnz, 4 * kGrain);
    std::vector<Staged<I, T>> stages(pool.threads);
    return turns.run(pool, tasks, [&](int64_t task, int worker) {
      Range rows = balanced(a.rows, task, tasks, [&](int64_t i) { return i + a.indptr[i] + b.indptr[i]; });
      a.checked(rows);
      b.checked(rows);
      if (same_pattern(a, b, rows)) {
        Range p = a.entries(rows);
        int64_t slot = turns.claim(task, p.size());
        for (int64_t i = rows.begin; i < rows.end; ++i)
          out.indptr[i + 1] = out.clip(a.indptr[i + 1] - p.begin + slot);
        return put_same(p, b.indptr[rows.begin], slot);
      }
      Staged<I, T>& staged = stages[worker];
      merge_any_rows<kUnion>(a, x, b, y, rows, staged, f);
      Range slots = out.append_pattern(turns, task, rows, staged);
      put_all(staged.values.get(), slots.begin, slots.size());
    });
  }
  Keys<I> keys(out.shape);
  std::vector<int64_t> cuts = keys.cuts(both, kGrain);
  std::vector<Staged<int64_t, T>> stages(pool.threads);
  bool is_small = both[0].nnz + both[1].nnz < 4 * kGrain;
  return turns.run(is_small ? Pool{} : pool, cuts.size() - 1, [&](int64_t task, int worker) {
    auto& [a, b] = both;
    Range p = keys.between(a, cuts, task), q = keys.between(b, cuts, task);
    if (std::equal(a.indices + p.begin * a.width, a.indices + p.end * a.width, b.indices + q.begin * b.width,
                   b.indices + q.end * b.width))
      return put_same(p, q.begin, turns.claim(task, p.size()));
    Staged<int64_t, T>& staged = stages[worker];
    int64_t* left = staged.ends.reserve(p.size() + q.size());
    int64_t* right = left + p.size();
    keys.pack(a, p, left);
    keys.pack(b, q, right);
    auto runs =
        merge_keys<kUnion>(left, x + p.begin, {0, p.size()}, right, y + q.begin, {0, q.size()}, staged, f);
    int64_t slot = turns.claim(task, runs[0].size() + runs[1].size());
    for (Range run : runs) {
      int64_t count = std::min(run.size(), out.capacity - slot);
      if (count <= 0) continue;
      keys.unpack(staged.indices.get() + run.begin, count, out.indices + slot * out.width);
      put_all(staged.values.get() + run.begin, slot, count);
      slot += count;
    }
  });
}

template <class I, class T>
struct Operand {
  Leaves<I> leaves;
  Span<const T> values;

  static Operand bind(Leaves<I> leaves, Span<const T> values) { return {leaves, values}; }
};

[[noreturn]] void refuse_op() { throw std::invalid_argument("the op does not suit these dtypes"); }

// Reads no values, and gives a map into each pattern.
template <class I>
void merge_patterns(const Pool& pool, Operand<I, I> a, Operand<I, I> b, Shape shape, Op op, Span<I> indptr,
                    Array<I, 1, 2> indices, Span<I> a_slots, Span<I> b_slots, Count<I> count) {
  if (op != kUnite && op != kIntersect) refuse_op();
  Result<I, I> out(pool, {indptr, indices, a_slots, count}, shape, -1);
  auto put = [left = a_slots.data, right = b_slots.data](int64_t slot, uint64_t pair) {
    left[slot] = I(uint32_t(pair)) - 1;
    right[slot] = I(pair >> 32) - 1;
  };
  Numbers low{0}, high{32};
  int64_t needed = op == kUnite
                       ? merge<true, I, uint64_t>(a.leaves, low, b.leaves, high, out, std::bit_or{}, put)
                       : merge<false, I, uint64_t>(a.leaves, low, b.leaves, high, out, std::bit_or{}, put);
  int64_t stored = out.finish(needed);
  std::fill(b_slots.data + stored, b_slots.end(), -1);
}

// f takes numbers, or vectors of them.
template <bool kUnion, class I, class T, class Out, class F>
void merge_with(const Operand<I, T>& a, const Operand<I, T>& b, const Result<I, Out>& out, F f) {
  auto put = [to = out.values](int64_t slot, T value) { to[slot] = value; };
  out.finish(merge<kUnion, I, T>(a.leaves, a.values.data, b.leaves, b.values.data, out, f, put));
}

template <class I, class T>
void merge_values(const Pool& pool, Operand<I, T> a, Operand<I, T> b, Shape shape, Op op,
                  NewPattern<I, T> result) {
  Result<I, T> out(pool, result, shape);
  if (op == kAdd) return merge_with<true>(a, b, out, []<class V>(V x, V y) { return x + y; });
  if (op == kSubtract) return merge_with<true>(a, b, out, []<class V>(V x, V y) { return x - y; });
  if (op == kMultiply) return merge_with<false>(a, b, out, []<class V>(V x, V y) { return x * y; });
  if constexpr (std::is_same_v<T, float>) {
    // Subtracting passes a NaN in y on. GCC would not vectorise a nested conditional.
    auto maximum = []<class V>(V x, V y) { return (x < y ? y : x) - (y != y ? y : V{}); };
    auto minimum = []<class V>(V x, V y) { return (y < x ? y : x) - (y != y ? y : V{}); };
    if (op == kMaximum) return merge_with<true>(a, b, out, maximum);
    if (op == kMinimum) return merge_with<true>(a, b, out, minimum);
  }
  refuse_op();
}

template <class I, class T>
void compare(const Pool& pool, Operand<I, T> a, Operand<I, T> b, Shape shape, Op op,
             NewPattern<I, bool> result) {
  Result<I, bool> out(pool, result, shape);
  if (op == kNotEqual) return merge_with<true>(a, b, out, []<class V>(V x, V y) { return flag<V>(x != y); });
  if (op == kLess) return merge_with<true>(a, b, out, []<class V>(V x, V y) { return flag<V>(x < y); });
  if (op == kGreater) return merge_with<true>(a, b, out, []<class V>(V x, V y) { return flag<V>(x > y); });
  refuse_op();
}

// Each instance is slow to compile, so values are merged here for the common dtypes alone.
Register values_kernel("merge", JSPARSE_TEMPLATE(merge_values), Types<int32_t>{}, kReals);
Register compare_kernel("merge", JSPARSE_TEMPLATE(compare), Types<int32_t>{}, Types<float>{});
Register patterns_kernel("merge", JSPARSE_TEMPLATE(merge_patterns), kIndices);

}  // namespace
}  // namespace jsparse
