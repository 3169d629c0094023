// A window of slices times a dense matrix. The lanes of a register are columns of the result.
#pragma once

#include "prepared/reader.h"
#include "prepared/sums.h"

namespace jsparse {

// value * v. For a complex value, `v` holds real and imaginary parts in turn.
template <class T, class V>
JSPARSE_INLINE V scaled(T value, V v) {
  if constexpr (kIsComplex<T>) {
    return [&]<size_t... kLane>(std::index_sequence<kLane...>) JSPARSE_INLINE {
      V signs{(kLane % 2 ? 1 : -1)...}, swapped{v[kLane ^ 1]...};
      return value.real() * v + value.imag() * signs * swapped;
    }(std::make_index_sequence<sizeof v / sizeof v[0]>());
  } else {
    return value * v;
  }
}

// kWidth real columns of the dense operand and of the window's result.
template <int kBytes, int kWidth, class Offset, class T, class R>
class ColumnTile {
 public:
  JSPARSE_INLINE ColumnTile(const WindowReader<Offset>& window, const T* cells, const R* x, R* y,
                            int64_t stride)
      : window_(window),
        cells_(cells),
        x_(x),
        from_base_(x + window.first.base * stride),
        y_(y),
        stride_(stride) {
    if (window.columns * stride * int64_t(sizeof(R)) > kCacheBytes) far_end_ = window.end_of_offsets();
  }

  // Returns whether the results are finite.
  JSPARSE_INLINE bool multiply() const {
    typename Row::V all{};
    double totals[kWidth] = {};
    int64_t last_long_row = -1;
    window_.each([&](const Slice<Offset>& slice) JSPARSE_INLINE {
      if (!slice.is_piece()) {
        for (int top = 0; top < kHeight; top += kRows) write_rows(slice, top, all);
        return;
      }
      if (std::exchange(last_long_row, slice.long_row()) != slice.long_row()) std::fill_n(totals, kWidth, 0);
      R piece[kWidth];
      sum_of_piece(slice).write(piece, all);
      R* to = y_ + slice.long_row() * stride_;
      for (int j = 0; j < kWidth; ++j) {
        totals[j] += piece[j];
        to[j] = R(totals[j]);
      }
    });
    return Row::is_finite(all);
  }

 private:
  using Row = Sums<R, kWidth, kBytes>;
  // As many lanes at a time as have registers.
  static constexpr int kRows = kHeight / Row::kVectors;
  using Rows = std::array<Row, kRows>;
  static constexpr int kWords = Slice<Offset>::kWords;
  // Rows of the dense operand are fetched this many cells ahead.
  static constexpr int kAhead = kWidth * sizeof(R) > 64 ? 24 : 48;

  // Adds one step to each row. from(row) is its row of the dense operand.
  template <class F>
  JSPARSE_INLINE static void add(Rows& sums, const T* values, F from) {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const R* factors = from(row);
      const T value = values[row];
      sums[row].add([&](int j) JSPARSE_INLINE { return scaled(value, load<typename Row::V>(factors + j)); });
    }
  }

  // Adds `count` gathers, which lie `apart` by so many cells.
  JSPARSE_INLINE void add_gathers(Rows& sums, const T* values, const uint16_t* offsets, int64_t count,
                                  int64_t apart) const {
    auto offset = [&](int cell) JSPARSE_INLINE { return load<Offset>(offsets + cell * kWords); };
    const bool is_far = far_end_ && far_end_ - offsets > (count * apart + kAhead + kHeight) * kWords;
    for (; count > 0; --count) {
      if (is_far) {
#pragma GCC unroll 8
        for (int row = 0; row < kRows; ++row) prefetch(from_base_, offset(row + kAhead), stride_, kWidth);
      }
      add(sums, values, [&](int row) JSPARSE_INLINE { return from_base_ + offset(row) * stride_; });
      values += apart;
      offsets += apart * kWords;
    }
  }

  JSPARSE_INLINE void write_rows(const Slice<Offset>& slice, int top, typename Row::V& all) const {
    Rows sums;
    const T* values = cells_ + slice.step * kHeight + top;
    for (int64_t i = 0; i < slice.diagonals; ++i) {
      const R* first = x_ + (slice.diagonal(i) + top) * stride_;
      add(sums, values, [&](int row) JSPARSE_INLINE { return first + row * stride_; });
      values += kHeight;
    }
    for (int64_t i = 0; i < slice.columns; ++i) {
      const R* shared = x_ + slice.column(i) * stride_;
      add(sums, values, [&](int) JSPARSE_INLINE { return shared; });
      values += kHeight;
    }
    add_gathers(sums, values, slice.offsets + top * kWords, slice.gathers, kHeight);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) sums[row].write(y_ + slice.row_of(top + row) * stride_, all);
  }

  JSPARSE_INLINE Row sum_of_piece(const Slice<Offset>& slice) const {
    Rows sums;
    add_gathers(sums, cells_ + slice.step * kHeight, slice.offsets, slice.gathers * (kHeight / kRows), kRows);
#pragma GCC unroll 8
    for (int row = 1; row < kRows; ++row) sums[0].add(sums[row]);
    return sums[0];
  }

  const WindowReader<Offset> window_;
  const T* cells_;
  const R *x_, *from_base_;
  R* y_;
  int64_t stride_;
  const uint16_t* far_end_ =
      nullptr;  // Where the offsets end, if the dense operand is too large for the cache.
};

// Covers the real columns from `start` to k with tiles. The last one moves back, so none is partial.
// `y` is the window's. Returns whether its results are finite.
template <int kBytes, int kWidth, class Offset, class T, class R>
JSPARSE_INLINE bool times_matrix(const WindowReader<Offset>& window, const T* cells, const R* x, R* y,
                                 int64_t start, int64_t k) {
  bool is_finite = true;
  for (; kWidth <= k && (k - start > kWidth / 2 || (kWidth == 2 && start < k)); start += kWidth) {
    int64_t first = std::min(start, k - kWidth);
    is_finite &= ColumnTile<kBytes, kWidth, Offset, T, R>(window, cells, x + first, y + first, k).multiply();
  }
  if constexpr (kWidth > 2)
    if (start < k) is_finite &= times_matrix<kBytes, kWidth / 2>(window, cells, x, y, start, k);
  return is_finite;
}

}  // namespace jsparse
