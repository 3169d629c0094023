// Two compressed matrices of one shape, combined entry by entry.
//
// Arguments: (indptr, indices, values) twice. Options: the column count, then an Op. Comparisons give bools.
#include <bit>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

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
template <bool kUnion, bool kPredictable, class I, class T, class F>
void merge_rows(Csr<I> a, const T* x, Csr<I> b, const T* y, Range rows, Staged<I, T>& staged, F f) {
  staged.reserve(a.entries(rows).size() + b.entries(rows).size());
  I* indices = staged.indices.get();
  T* values = staged.values.get();
  int64_t n = 0, p = a.indptr[rows.begin], q = b.indptr[rows.begin];
  for (int64_t i = rows.begin; i < rows.end; ++i) {
    int64_t p_end = a.indptr[i + 1], q_end = b.indptr[i + 1];
    while (p < p_end && q < q_end) {
      I left = a.indices[p], right = b.indices[q];
      if constexpr (kPredictable) {
        if (left < right) {
          if (kUnion) indices[n] = left, values[n++] = f(x[p], T{});
          ++p;
        } else if (right < left) {
          if (kUnion) indices[n] = right, values[n++] = f(T{}, y[q]);
          ++q;
        } else {
          indices[n] = left, values[n++] = f(x[p++], y[q++]);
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
      for (; p < p_end; ++p, ++n) indices[n] = a.indices[p], values[n] = f(x[p], T{});
      for (; q < q_end; ++q, ++n) indices[n] = b.indices[q], values[n] = f(T{}, y[q]);
    }
    p = p_end, q = q_end;
    staged.ends[i - rows.begin] = n;
  }
}

#if defined(__x86_64__)
// As merge_rows, for up to 16 entries of each row at a time and with no branch on their order.
template <bool kUnion, class F>
[[JSPARSE_AVX512, gnu::flatten]] void merge_rows_avx512(Csr<int32_t> a, const float* x, Csr<int32_t> b,
                                                        const float* y, Range rows,
                                                        Staged<int32_t, float>& staged, F f) {
  staged.reserve(a.entries(rows).size() + b.entries(rows).size() + 32);
  int32_t* indices = staged.indices.get();
  float* values = staged.values.get();
  const __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  const __m512i one = _mm512_set1_epi32(1), beyond = _mm512_set1_epi32(INT32_MAX);
  int64_t n = 0;
  for (int64_t i = rows.begin; i < rows.end; staged.ends[i++ - rows.begin] = n) {
    auto [p, p_end] = a.row(i);
    auto [q, q_end] = b.row(i);
    while (true) {
      uint32_t in_a = _bzhi_u32(0xffff, std::min<int64_t>(p_end - p, 16)),
               in_b = _bzhi_u32(0xffff, std::min<int64_t>(q_end - q, 15));
      __m512i left = _mm512_mask_loadu_epi32(beyond, in_a, a.indices + p),
              right = _mm512_mask_loadu_epi32(beyond, in_b, b.indices + q);
      bool more = p_end - p > 16 || q_end - q > 15;
      if (more) {  // Go no further than the window that ends first.
        __m512i last = _mm512_set1_epi32(std::min(p_end - p > 16 ? a.indices[p + 15] : INT32_MAX,
                                                  q_end - q > 15 ? b.indices[q + 14] : INT32_MAX));
        in_a = _mm512_mask_cmple_epi32_mask(in_a, left, last),
        in_b = _mm512_mask_cmple_epi32_mask(in_b, right, last);
      }
      // A binary search in each lane counts the entries of b before that of a.
      __m512i rank = _mm512_setzero_si512();
      for (int step = 8; step; step /= 2) {
        __m512i probe = _mm512_permutexvar_epi32(_mm512_add_epi32(rank, _mm512_set1_epi32(step - 1)), right);
        rank =
            _mm512_mask_add_epi32(rank, _mm512_cmplt_epi32_mask(probe, left), rank, _mm512_set1_epi32(step));
      }
      uint32_t shared = _mm512_mask_cmpeq_epi32_mask(in_a, _mm512_permutexvar_epi32(rank, right), left);
      __m512 u = _mm512_maskz_loadu_ps(in_a, x + p), v = _mm512_maskz_loadu_ps(in_b, y + q);
      int taken_a = std::popcount(in_a), taken_b = std::popcount(in_b);
      if (kUnion) {
        // Bits for the merged order, first with both entries of a shared column and then with one.
        uint32_t from_a =
            _mm512_mask_reduce_or_epi32(in_a, _mm512_sllv_epi32(one, _mm512_add_epi32(lanes, rank)));
        uint32_t both = _pdep_u32(shared, from_a), single = ~(both << 1);
        uint32_t from_b = _pext_u32(~from_a | both, single);
        from_a = _pext_u32(from_a, single);
        int count = taken_a + taken_b - std::popcount(shared);
        for (int half = 0;; from_a >>= 16, from_b >>= 16) {
          _mm512_storeu_si512(
              indices + n + half,
              _mm512_mask_expand_epi32(_mm512_maskz_expand_epi32(from_b, right), from_a, left));
          _mm512_storeu_ps(values + n + half,
                           f(_mm512_maskz_expand_ps(from_a, u), _mm512_maskz_expand_ps(from_b, v)));
          if ((half += 16) >= count) break;
          __m512i rest_a = _mm512_add_epi32(lanes, _mm512_set1_epi32(std::popcount(from_a & 0xffff)));
          __m512i rest_b = _mm512_add_epi32(lanes, _mm512_set1_epi32(std::popcount(from_b & 0xffff)));
          left = _mm512_permutexvar_epi32(rest_a, left), u = _mm512_permutexvar_ps(rest_a, u);
          right = _mm512_permutexvar_epi32(rest_b, right), v = _mm512_permutexvar_ps(rest_b, v);
        }
        n += std::max(count, 0);
      } else {
        _mm512_storeu_si512(indices + n, _mm512_maskz_compress_epi32(shared, left));
        _mm512_storeu_ps(values + n, _mm512_maskz_compress_ps(shared, f(u, _mm512_permutexvar_ps(rank, v))));
        n += std::popcount(shared);
      }
      if (!more) break;
      p += taken_a, q += taken_b;
    }
  }
}
#endif

template <bool kUnion, class I, class T, class F>
void merge_any_rows(Csr<I> a, const T* x, Csr<I> b, const T* y, Range rows, Staged<I, T>& staged, F f) {
  staged.ends.reserve(rows.size());
#if defined(__x86_64__)
  if constexpr (sizeof(I) == 4 && sizeof(T) == 4)
    if (vector_bytes() == 64) return merge_rows_avx512<kUnion>(a, x, b, y, rows, staged, f);
#endif
  if (is_banded(a, rows) && is_banded(b, rows))
    vectorised([&]<int>() { merge_rows<kUnion, true>(a, x, b, y, rows, staged, f); });
  else
    vectorised([&]<int>() { merge_rows<kUnion, false>(a, x, b, y, rows, staged, f); });
}

template <bool kUnion, class I, class T, class Result = T, class F>
void merge(Call& call, F f) {
  Csr<I> a(call.in[0], call.in[1], call.options[0]), b(call.in[3], call.in[4], call.options[0]);
  const T *x = call.in[2].as<T>(), *y = call.in[5].as<T>();
  CsrResult<I, Result> out{call, a.columns};
  int64_t tasks = tasks_for(a.work() + b.nnz, 4 * kGrain);
  std::vector<Staged<I, T>> stages(call.pool.threads);
  Turns turns;
  out.finish(turns.run(call.pool, tasks, [&](int64_t task, int worker) {
    Range rows = balanced(a.rows, task, tasks, [&](int64_t i) { return i + a.indptr[i] + b.indptr[i]; });
    if (!same_pattern(a, b, b.checked(a.checked(rows)))) {
      merge_any_rows<kUnion>(a, x, b, y, rows, stages[worker], f);
      return out.append(turns, task, rows, stages[worker]);
    }
    Range p = a.entries(rows);
    int64_t q = b.indptr[rows.begin], start = turns.claim(task, p.size());
    int64_t count = std::min(p.size(), out.capacity - start);
    vectorised([=]<int>() {
      for (int64_t i = 0; i < count; ++i) out.indices[start + i] = a.indices[p.begin + i];
      for (int64_t i = 0; i < count; ++i) out.values[start + i] = f(x[p.begin + i], y[q + i]);
      for (int64_t i = rows.begin; i < rows.end; ++i)
        out.indptr[i + 1] = out.clip(a.indptr[i + 1] - p.begin + start);
    });
  }));
}

Register merge_kernel("merge", [](Call& call) {
  with_types<float, double>(call.in[0], call.in[2], [&]<class I, class T>() {
    // V is T, or a vector of them.
    switch (call.options[1]) {
      case kAdd: return merge<true, I, T>(call, []<class V>(V x, V y) { return x + y; });
      case kSubtract: return merge<true, I, T>(call, []<class V>(V x, V y) { return x - y; });
      case kMultiply: return merge<false, I, T>(call, []<class V>(V x, V y) { return x * y; });
      // Subtracting passes a NaN in y on. GCC would not vectorise a nested conditional.
      case kMaximum:
        return merge<true, I, T>(call,
                                 []<class V>(V x, V y) { return (x < y ? y : x) - (y != y ? y : V{}); });
      case kMinimum:
        return merge<true, I, T>(call,
                                 []<class V>(V x, V y) { return (y < x ? y : x) - (y != y ? y : V{}); });
      case kNotEqual: return merge<true, I, T, bool>(call, []<class V>(V x, V y) { return flag<V>(x != y); });
      case kLess: return merge<true, I, T, bool>(call, []<class V>(V x, V y) { return flag<V>(x < y); });
      case kGreater: return merge<true, I, T, bool>(call, []<class V>(V x, V y) { return flag<V>(x > y); });
    }
  });
});

}  // namespace
}  // namespace jsparse
