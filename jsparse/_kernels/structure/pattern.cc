#include "structure/pattern.h"

namespace jsparse {
namespace {

// Calls f(first slot, marks, count) for each chunk of `e`, with the last entry of each run listed.
template <class I, class F>
void for_each_run(const Pattern<I>& a, int64_t axes, Range e, F f) {
  Marks marks;
  for (int64_t start = e.begin; start < e.end; start += kChunk) {
    int64_t size = std::min(kChunk, e.end - start), compared = std::min(size, e.end - start - 1);
    vectorised([=, from = a.indices + start * a.width, width = a.width, flags = marks.flags]<int>() {
      uint8_t* __restrict to = flags;
      if (width == 2 && axes == 1) {
        for (int64_t p = 0; p < compared; ++p) to[p] = from[2 * p] != from[2 * p + 2];
        return;
      }
      std::fill_n(to, compared, 0);
      for (int64_t axis = 0; axis < axes; ++axis)
        for (int64_t p = 0; p < compared; ++p)
          to[p] |= from[p * width + axis] != from[(p + 1) * width + axis];
    });
    marks.flags[compared] = 1;
    f(start, marks, marks.list(size));
  }
}

}  // namespace

template <class I>
const I* Pattern<I>::coordinates(int64_t axis, Range e, I* buffer) const {
  if (width == 1 && (!indptr || axis == 1)) return indices + e.begin;
  vectorised([=, *this]<int>() {
    int64_t size = e.size();
    const I* from = indices + e.begin * width + axis;
    if (width == 2) {
      for (int64_t p = 0; p < size; ++p) buffer[p] = from[2 * p];
    } else if (!indptr) {
      for (int64_t p = 0; p < size; ++p) buffer[p] = from[width * p];
    } else {
      int64_t row = bisect({0, rows}, [&](int64_t i) { return indptr[i + 1] <= e.begin; });
      for (int64_t p = 0; p < size; ++row) {
        if (row == rows) throw Damaged();
        int64_t end = std::min<int64_t>(indptr[row + 1] - e.begin, size);
        if (end < p) throw Damaged();
        // Writing past a short row, which the next then overwrites, saves a mispredicted branch.
        do {
          for (int j = 0; j < 16; j += 8) store(buffer + p + j, Vector<I, 8>{} + I(row));
          p += 16;
        } while (p < end);
        p = end;
      }
    }
  });
  return buffer;
}

template <class I>
int64_t Pattern<I>::run_ends(int64_t axes, Range e, Scratch<int64_t>& ends) const {
  int64_t* to = ends.reserve(e.size() + 1);
  for_each_run(*this, axes, e, [&](int64_t start, const Marks& marks, int64_t count) {
    for (int64_t j = 0; j < count; ++j) *to++ = start + marks.listed[j] + 1;
  });
  return to - ends.get();
}

template <class I>
void Pattern<I>::row_ends(Range r, Range e, int64_t origin, I* ends) const {
  std::fill_n(ends, r.size(), 0);
  int64_t filled = 0;
  for_each_run(*this, 1, e, [&, from = indices, w = width](int64_t start, const Marks& marks, int64_t count) {
    for (int64_t j = 0; j < count; ++j) {
      int64_t last = start + marks.listed[j], row = from[last * w] - r.begin;
      if (!within(row, r.size())) [[unlikely]]
        throw Damaged();
      ends[row] = I(last + 1 - origin);
    }
    filled += count;
  });
  if (filled == r.size()) return;
  I end = I(e.begin - origin);
  for (int64_t i = 0; i < r.size(); ++i) {
    end = std::max(end, ends[i]);
    ends[i] = end;
  }
}

template struct Pattern<int32_t>;
template struct Pattern<int64_t>;

}  // namespace jsparse
