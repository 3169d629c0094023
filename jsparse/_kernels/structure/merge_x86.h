// `merge_rows` of merge.cc in vector registers, with no branch on the order of the entries.
#pragma once

#include <array>
#include <bit>

#include "structure/writer.h"

#if defined(__x86_64__)
// GCC warns about the vectors that its own intrinsics leave undefined on purpose.
#pragma GCC diagnostic push
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

namespace jsparse {

// Clang lets no vector pass by value between functions for different instruction sets.
template <class F, class V>
void combine(F f, V& x, const V& y) {
  x = f(x, y);
}

// Up to 16 entries of each row at a time.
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
  for (int64_t i = rows.begin; i < rows.end; ++i) {
    auto [p, p_end] = a.row(i);
    auto [q, q_end] = b.row(i);
    while (true) {
      uint32_t in_a = _bzhi_u32(0xffff, std::min<int64_t>(p_end - p, 16));
      uint32_t in_b = _bzhi_u32(0xffff, std::min<int64_t>(q_end - q, 15));
      __m512i left = _mm512_mask_loadu_epi32(beyond, in_a, a.indices + p);
      __m512i right = _mm512_mask_loadu_epi32(beyond, in_b, b.indices + q);
      bool more = p_end - p > 16 || q_end - q > 15;
      if (more) {  // Go no further than the window that ends first.
        __m512i last = _mm512_set1_epi32(std::min(p_end - p > 16 ? a.indices[p + 15] : INT32_MAX,
                                                  q_end - q > 15 ? b.indices[q + 14] : INT32_MAX));
        in_a = _mm512_mask_cmple_epi32_mask(in_a, left, last);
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
        for (int half = 0;; half += 16) {
          _mm512_storeu_si512(
              indices + n + half,
              _mm512_mask_expand_epi32(_mm512_maskz_expand_epi32(from_b, right), from_a, left));
          __m512 merged = _mm512_maskz_expand_ps(from_a, u);
          combine(f, merged, _mm512_maskz_expand_ps(from_b, v));
          _mm512_storeu_ps(values + n + half, merged);
          if (half + 16 >= count) break;
          __m512i rest_a = _mm512_add_epi32(lanes, _mm512_set1_epi32(std::popcount(from_a & 0xffff)));
          __m512i rest_b = _mm512_add_epi32(lanes, _mm512_set1_epi32(std::popcount(from_b & 0xffff)));
          left = _mm512_permutexvar_epi32(rest_a, left);
          u = _mm512_permutexvar_ps(rest_a, u);
          right = _mm512_permutexvar_epi32(rest_b, right);
          v = _mm512_permutexvar_ps(rest_b, v);
          from_a >>= 16;
          from_b >>= 16;
        }
        n += std::max(count, 0);
      } else {
        _mm512_storeu_si512(indices + n, _mm512_maskz_compress_epi32(shared, left));
        combine(f, u, _mm512_permutexvar_ps(rank, v));
        _mm512_storeu_ps(values + n, _mm512_maskz_compress_ps(shared, u));
        n += std::popcount(shared);
      }
      if (!more) break;
      p += taken_a;
      q += taken_b;
    }
    staged.ends[i - rows.begin] = n;
  }
}

// For each byte, how many of its bits are set below each place. As a permutation, that spreads a vector's
// first lanes over the places that are set.
inline constexpr auto kSetBelow = [] {
  std::array<std::array<int8_t, 8>, 256> table{};
  for (unsigned bits = 0; bits < 256; ++bits)
    for (int place = 0; place < 8; ++place) table[bits][place] = std::popcount(bits & ((1 << place) - 1));
  return table;
}();

// For each byte, the places of its bits that are set. That gathers those lanes at the front.
inline constexpr auto kSetPlaces = [] {
  std::array<std::array<int8_t, 8>, 256> table{};
  for (unsigned bits = 0; bits < 256; ++bits)
    for (int place = 0; place < 8; ++place)
      if (bits >> place & 1) table[bits][kSetBelow[bits][place]] = place;
  return table;
}();

// What AVX-512 has instructions for. A mask is a vector whose lanes are 0 or -1.
struct Avx2 {
  using Ints = Vector<int32_t, 8>;
  using Floats = Vector<float, 8>;

  [[JSPARSE_AVX2]] static Ints lanes() { return Ints{0, 1, 2, 3, 4, 5, 6, 7}; }
  [[JSPARSE_AVX2]] static uint32_t bits_of(Ints mask) { return _mm256_movemask_ps(__m256(mask)); }
  [[JSPARSE_AVX2]] static Ints mask_of(uint32_t bits) {
    return (int32_t(bits) + Ints{}) << (31 - lanes()) >> 31;
  }
  [[JSPARSE_AVX2]] static Ints widened(const std::array<int8_t, 8>& bytes) {
    return Ints(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(load<int64_t>(bytes.data()))));
  }
  [[JSPARSE_AVX2]] static Ints load_where(Ints mask, const void* from) {
    return Ints(_mm256_maskload_epi32(static_cast<const int*>(from), __m256i(mask)));
  }
  [[JSPARSE_AVX2]] static void write(void* to, Ints v) { std::memcpy(to, &v, sizeof v); }
  [[JSPARSE_AVX2]] static Ints permuted(Ints v, Ints places) {
    return Ints(_mm256_permutevar8x32_epi32(__m256i(v), __m256i(places)));
  }
  [[JSPARSE_AVX2]] static uint32_t or_of_lanes(Ints v) {
    __m128i half = _mm256_castsi256_si128(__m256i(v)) | _mm256_extracti128_si256(__m256i(v), 1);
    uint64_t pair = half[0] | half[1];
    return uint32_t(pair | pair >> 32);
  }
};

// Up to 8 entries of a row of each matrix.
struct Heads {
  using Ints = Avx2::Ints;
  Ints left, right;  // Their columns. In `right` the largest number follows, at least once.
  Ints in_a, in_b;   // Which of them are merged now.

  // How many of b's entries come before each of a's.
  [[JSPARSE_AVX2]] Ints ranks() const {
    Ints rank = (Avx2::permuted(right, Ints{} + 3) < left) & 4;
    rank += (Avx2::permuted(right, rank + 1) < left) & 2;
    return rank - (Avx2::permuted(right, rank) < left);
  }
  [[JSPARSE_AVX2]] Ints are_shared(Ints rank) const { return in_a & (Avx2::permuted(right, rank) == left); }
};

// The places that each matrix's entries take in their union, as bits.
class Interleaving {
 public:
  using Ints = Avx2::Ints;

  [[JSPARSE_AVX2]] explicit Interleaving(bool is_banded) : is_banded_(is_banded) {}

  [[JSPARSE_AVX2]] void update(const Heads& heads, int32_t row) {
    if (is_banded_ && repeats(heads, row)) return;
    const Ints rank = heads.ranks(), is_shared = heads.are_shared(rank);
    const uint32_t shared = Avx2::bits_of(is_shared);
    const Ints places = Avx2::lanes() + rank - Avx2::widened(kSetBelow[shared]);
    // The low half is for a's entries, and the high half for those that are shared.
    const uint32_t halves = Avx2::or_of_lanes(((heads.in_a & 1) | (is_shared & 1 << 16)) << (places & 15));
    from_a = halves & 0xffff;
    from_b = ~halves | halves >> 16;
    count = std::popcount(Avx2::bits_of(heads.in_a & ~is_shared) << 8 | Avx2::bits_of(heads.in_b));
  }

  uint32_t from_a = 0, from_b = 0;
  int count = 0;

 private:
  // The rows of a banded matrix interleave as the last did, and it takes long to find that out again.
  [[JSPARSE_AVX2]] bool repeats(const Heads& heads, int32_t row) {
    const Ints left = heads.in_a ? heads.left - row : INT32_MIN,
               right = heads.in_b ? heads.right - row : INT32_MIN;
    const Ints is_same = (left == left_) & (right == right_);
    left_ = left;
    right_ = right;
    return Avx2::bits_of(is_same) == 255;
  }

  bool is_banded_;
  Ints left_ = Ints{} + INT32_MIN, right_ = Ints{} + INT32_MIN;
};

// Each of these writes whole vectors, and returns how many entries it made.
template <class F>
[[JSPARSE_AVX2]] int write_union(const Heads& heads, const Interleaving& order, Avx2::Ints u, Avx2::Ints v,
                                 F f, int32_t* indices, float* values) {
  using Ints = Avx2::Ints;
#pragma GCC unroll 2
  for (int half = 0; half < 16; half += 8) {
    const uint32_t before = (1 << half) - 1, from_a = order.from_a >> half & 255,
                   from_b = order.from_b >> half & 255;
    const Ints has_a = Avx2::mask_of(from_a), has_b = Avx2::mask_of(from_b);
    const Ints of_a = Avx2::widened(kSetBelow[from_a]) + std::popcount(order.from_a & before);
    const Ints of_b = Avx2::widened(kSetBelow[from_b]) + std::popcount(order.from_b & before);
    auto merged = Avx2::Floats(Avx2::permuted(u, of_a) & has_a);
    combine(f, merged, Avx2::Floats(Avx2::permuted(v, of_b) & has_b));
    Avx2::write(indices + half, has_a ? Avx2::permuted(heads.left, of_a) : Avx2::permuted(heads.right, of_b));
    Avx2::write(values + half, Ints(merged));
    if (order.count <= 8) break;
  }
  return order.count;
}

template <class F>
[[JSPARSE_AVX2]] int write_intersection(const Heads& heads, Avx2::Ints u, Avx2::Ints v, F f, int32_t* indices,
                                        float* values) {
  using Ints = Avx2::Ints;
  const Ints rank = heads.ranks();
  const uint32_t shared = Avx2::bits_of(heads.are_shared(rank));
  const Ints kept = Avx2::widened(kSetPlaces[shared]);
  auto merged = Avx2::Floats(u);
  combine(f, merged, Avx2::Floats(Avx2::permuted(v, rank)));
  Avx2::write(indices, Avx2::permuted(heads.left, kept));
  Avx2::write(values, Avx2::permuted(Ints(merged), kept));
  return std::popcount(shared);
}

template <bool kUnion, class F>
[[JSPARSE_AVX2, gnu::flatten]] void merge_rows_avx2(Csr<int32_t> a, const float* x, Csr<int32_t> b,
                                                    const float* y, Range rows, bool is_banded,
                                                    Staged<int32_t, float>& staged, F f) {
  using Ints = Avx2::Ints;
  staged.reserve(a.entries(rows).size() + b.entries(rows).size() + 16);
  int32_t* indices = staged.indices.get();
  float* values = staged.values.get();
  int64_t* ends = staged.ends.get();
  Interleaving order(is_banded);
  int64_t n = 0;
  for (int64_t i = rows.begin; i < rows.end; ++i) {
    auto [p, p_end] = a.row(i);
    auto [q, q_end] = b.row(i);
    while (true) {
      const Ints in_a = Avx2::lanes() < int32_t(p_end - p),
                 in_b = Avx2::lanes() < int32_t(std::min<int64_t>(q_end - q, 7));
      const Ints u = Avx2::load_where(in_a, x + p), v = Avx2::load_where(in_b, y + q);
      Heads heads{Avx2::load_where(in_a, a.indices + p),
                  Avx2::load_where(in_b, b.indices + q) | (~in_b & INT32_MAX), in_a, in_b};
      const bool more = p_end - p > 8 || q_end - q > 7;
      if (more) {  // Go no further than the window that ends first.
        int32_t last = std::min(p_end - p > 8 ? a.indices[p + 7] : INT32_MAX,
                                q_end - q > 7 ? b.indices[q + 6] : INT32_MAX);
        heads.in_a &= heads.left <= last;
        heads.in_b &= heads.right <= last;
      }
      if (kUnion) {
        order.update(heads, i);
        n += write_union(heads, order, u, v, f, indices + n, values + n);
      } else {
        n += write_intersection(heads, u, v, f, indices + n, values + n);
      }
      if (!more) break;
      p += std::popcount(Avx2::bits_of(heads.in_a));
      q += std::popcount(Avx2::bits_of(heads.in_b));
    }
    ends[i - rows.begin] = n;
  }
}

}  // namespace jsparse
#endif
