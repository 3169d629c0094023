// Reading a pattern that is compressed or COO, safely whatever its indices hold.
#pragma once

#include <array>

#include "runtime/csr.h"
#include "runtime/marks.h"
#include "runtime/memory.h"

namespace jsparse {

// Calls f.operator()<kWidth>() with the number of indices per entry, or 0 for any larger than 2.
template <class F>
JSPARSE_INLINE void with_width(int64_t width, F f) {
  if (width == 1) return f.template operator()<1>();
  if (width == 2) return f.template operator()<2>();
  f.template operator()<0>();
}

// A number for each of an entry's indices. Those of a known width stay in registers.
template <class I, int kWidth, class Numbers>
auto per_axis(const Numbers& numbers) {
  if constexpr (kWidth == 0) {
    return std::span(numbers);
  } else {
    std::array<I, kWidth> copy;
    std::copy_n(numbers.begin(), kWidth, copy.begin());
    return copy;
  }
}

// A COO pattern is a compressed one with its rows spelt out: it has no indptr, and each entry has
// `width` indices, of which the first is its row.
template <class I>
struct Pattern {
  const I *indptr, *indices;
  int64_t rows, width, nnz;

  Pattern(Leaves<I> leaves, int64_t rows)
      : indptr(leaves.compressed ? leaves.indptr.data : nullptr),
        indices(leaves.indices.data),
        rows(rows),
        width(leaves.indices.columns),
        nnz(leaves.indices.rows) {
    int64_t capacity = nnz;
    nnz = start_of(rows);
    if (!within(nnz, capacity + 1) || start_of(0) != 0) throw Damaged();
  }

  int64_t start_of(int64_t row) const {
    return indptr ? indptr[row] : bisect({0, nnz}, [&](int64_t p) { return indices[p * width] < row; });
  }

  Range entries(Range r) const {
    Range e{start_of(r.begin), start_of(r.end)};
    if (e.begin < 0 || e.size() < 0 || e.end > nnz) throw Damaged();
    return e;
  }

  // For COO, the i-th of `parts` runs of rows with about as many entries.
  Range part(int64_t i, int64_t parts) const {
    auto cut = [&](int64_t j) -> int64_t {
      int64_t p = piece(nnz, j, parts).begin;
      return j == 0 ? 0 : p < nnz ? indices[p * width] : rows;
    };
    Range r{cut(i), cut(i + 1)};
    if (r.begin < 0 || r.size() < 0 || r.end > rows) throw Damaged();
    return r;
  }

  // The coordinates along `axis` of the entries `e`. They may be put in `buffer`, with 16 to spare.
  const I* coordinates(int64_t axis, Range e, I* buffer) const;

  // For COO, appends to `ends` each slot in (e.begin, e.end] before which one of the first `axes`
  // coordinates changes or the range ends. Returns their number.
  int64_t run_ends(int64_t axes, Range e, Scratch<int64_t>& ends) const;

  // For COO, writes the slot at which each of the rows `r` ends, less `origin`. `e` is entries(r).
  void row_ends(Range r, Range e, int64_t origin, I* ends) const;
};

extern template struct Pattern<int32_t>;
extern template struct Pattern<int64_t>;

}  // namespace jsparse
