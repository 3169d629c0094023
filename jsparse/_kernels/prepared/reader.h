// Reading slices, safely whatever their arrays hold.
#pragma once

#include "prepared/slices.h"
#include "runtime/simd.h"

namespace jsparse {

// The fields of `Slices` in slices.py.
struct Slices {
  Span<const Window> windows;
  Span<const uint16_t> heads;
  Span<const int32_t> starts;
  Span<const uint16_t> offsets;
  Span<const std::byte> masks;

  static Slices bind(Span<const int32_t> windows, Span<const uint16_t> heads, Span<const int32_t> starts,
                     Span<const uint16_t> offsets, Span<const std::byte> masks) {
    return {{reinterpret_cast<const Window*>(windows.data), windows.size / kWindowFields},
            heads,
            starts,
            offsets,
            masks};
  }

  // The windows before the one that marks the end. Throws unless they lie in order in the arrays, and share
  // out so many rows.
  int64_t count_windows(int64_t rows) const {
    const Window *first = windows.data, *last = windows.end() - 1;
    Window limits{int32_t(rows), int32_t(heads.size), int32_t(masks.size), int32_t(starts.size),
                  int32_t(offsets.size)};
    for (auto field : {&Window::row, &Window::head, &Window::step, &Window::start, &Window::offset}) {
      bool is_sorted = std::ranges::is_sorted(first, last + 1, {}, field);
      if (!is_sorted || first->*field != 0 || last->*field > limits.*field) throw Damaged();
    }
    if (last->row != rows) throw Damaged();
    return std::ranges::lower_bound(first, last, rows, {}, &Window::row) - first;
  }
};

// The first of `count` slices, whose steps fit the arrays. `Offset` is the type of their window's offsets.
template <class Offset>
struct Slice : Head {
  static constexpr int kWords = sizeof(Offset) / sizeof(uint16_t);

  int64_t step;  // Its first, among all.
  const int32_t* starts;
  const uint16_t *offsets, *rows;
  uint32_t last_row, last_column;

  // Each of these is in range. Clamping costs less than a test would.
  JSPARSE_INLINE int64_t listed_row(int lane) const { return std::min<uint32_t>(rows[lane], last_row); }
  JSPARSE_INLINE int64_t row_of(int lane) const { return is_listed() ? listed_row(lane) : row + lane; }
  JSPARSE_INLINE int64_t long_row() const { return std::min<uint32_t>(row - kPiece, last_row); }
  JSPARSE_INLINE int64_t diagonal(int64_t i) const {
    return std::min<uint32_t>(starts[i], last_column - (kHeight - 1));
  }
  JSPARSE_INLINE int64_t column(int64_t i) const {
    return std::min<uint32_t>(starts[diagonals + i], last_column);
  }
  // The kHeight offsets of a gather, which need not be aligned.
  const uint16_t* gather(int64_t i) const { return offsets + i * kHeight * kWords; }

  // Calls f(slice) for each. Their `row` is that of a head of their own.
  template <class F>
  JSPARSE_INLINE void each(F f) const {
    Slice slice = *this;
    const int listed = is_listed() ? kHeight : 0, run = is_listed() || is_piece() ? 0 : kHeight;
    for (int i = 0; i < count; ++i) {
      f(slice);
      slice.step += steps();
      slice.starts += diagonals + columns;
      slice.offsets += gathers * kHeight * kWords;
      slice.rows += listed;
      slice.row += run;
    }
  }
};

template <class Offset>
class WindowReader {
 public:
  // For a matrix of so many `columns`. It throws if an offset is out of range.
  WindowReader(const Slices& all, int64_t number, int64_t columns)
      : first(all.windows[number]), end(all.windows[number + 1]), columns(columns), all_(all) {
    if (!within(first.base, columns) || !within(end.row - first.row - 1, kWindowRows)) throw Damaged();
    bool may_overshoot = first.base + int64_t(std::numeric_limits<Offset>::max()) >= columns;
    if (may_overshoot && first.base + int64_t(largest_offset()) >= columns) throw Damaged();
  }

  JSPARSE_INLINE const uint16_t* end_of_offsets() const {
    return all_.offsets.data + all_.windows.end()[-1].offset;
  }

  // Calls f(first slice) for each head.
  template <class F>
  JSPARSE_INLINE void each_head(F f) const {
    int64_t head = first.head, step = first.step, start = first.start, offset = first.offset;
    const int64_t rows = end.row - first.row;
    while (head + kHeadWords <= end.head) {
      Slice<Offset> slice{load<Head>(all_.heads.data + head),
                          step,
                          all_.starts.data + start,
                          all_.offsets.data + offset,
                          all_.heads.data + head + kHeadWords,
                          uint32_t(rows - 1),
                          uint32_t(columns - 1)};
      int64_t count = slice.count;
      head += kHeadWords + (slice.is_listed() ? count * kHeight : 0);
      step += count * slice.steps();
      start += count * (slice.diagonals + slice.columns);
      offset += count * slice.gathers * kHeight * kWords;
      bool is_run = !slice.is_listed() && !slice.is_piece();
      bool fits = is_run ? slice.next_row() <= rows && (columns >= kHeight || !slice.diagonals)
                         : slice.steps() == slice.gathers;
      if (head > end.head || step > end.step || start > end.start || offset > end.offset || !fits)
        throw Damaged();
      f(slice);
    }
    if (step != end.step) throw Damaged();
  }

  template <class F>
  JSPARSE_INLINE void each(F f) const {
    each_head([&](const Slice<Offset>& slices) JSPARSE_INLINE { slices.each(f); });
  }

  // Of the cell in a slice's i-th step.
  int64_t column_of(const Slice<Offset>& slice, int64_t i, int lane) const {
    if (i < slice.diagonals) return slice.diagonal(i) + lane;
    i -= slice.diagonals;
    if (i < slice.columns) return slice.column(i);
    return first.base + int64_t(load<Offset>(slice.gather(i - slice.columns) + lane * kWords));
  }

  const Window first, end;
  const int64_t columns;

 private:
  static constexpr int kWords = Slice<Offset>::kWords;

  Offset largest_offset() const {
    Offset found = 0;
    vectorised([&found, from = all_.offsets.data + first.offset,
                count = (end.offset - first.offset) / kWords]<int>() {
      Offset largest = 0;
      for (int64_t i = 0; i < count; ++i) largest = std::max(largest, load<Offset>(from + i * kWords));
      found = largest;
    });
    return found;
  }

  const Slices all_;
};

}  // namespace jsparse
