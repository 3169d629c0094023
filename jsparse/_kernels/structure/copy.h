// Copying entries of a pattern, with their payload, into a result.
#pragma once

#include "structure/writer.h"

namespace jsparse {

// What a kernel carries along with each entry: its value, or else its slot number, which makes the
// result a map. A scalar argument asks for slot numbers, and is the number of the first slot.
template <class T>
struct Payload {
  const T* values;
  bool numbered;
  T first;

  static Payload bind(Array<const T, 0, 1> array) {
    bool numbered = array.dims.empty();
    return {array.data, numbered, numbered ? *array.data : T{}};
  }
  T blank() const { return numbered ? T(-1) : T{}; }
  T operator[](int64_t p) const { return numbered ? T(first + p) : values[p]; }

  template <int kLanes>
  Vector<T, kLanes> lanes(int64_t p) const {
    static constexpr T kSteps[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return numbered ? load<Vector<T, kLanes>>(kSteps) + T(first + p) : load<Vector<T, kLanes>>(values + p);
  }
};

template <class I, class T>
struct Entries {
  Leaves<I> leaves;
  Payload<T> payload;

  static Entries bind(Leaves<I> leaves, Payload<T> payload) { return {leaves, payload}; }
};

// Entries, and what to add to each index on the way to the result.
template <class I, class T>
struct Block : Pattern<I> {
  Payload<T> payload;
  std::vector<I> offsets;  // For each of an entry's indices, then repeated to fill a vector.

  Block(const Entries<I, T>& entries, int64_t rows)
      : Pattern<I>(entries.leaves, rows), payload(entries.payload), offsets(16 * this->width) {}
  static Block bind(Entries<I, T> entries, int64_t rows) { return {entries, rows}; }

  // `axis` counts a compressed pattern's rows, which cannot be shifted here.
  void shift(int64_t axis, int64_t by) {
    int64_t first = this->indptr ? axis - 1 : axis;
    if (first < 0) return;
    for (size_t lane = first; lane < offsets.size(); lane += this->width) offsets[lane] = I(by);
  }
};

// Copies the entries `e`, as far as they fit, to `slot`.
template <int kWidth, class I, class T>
void copy_entries(const Block<I, T>& a, Range e, const Result<I, T>& out, int64_t slot) {
  int64_t count = std::min(e.size(), out.capacity - slot), width = kWidth ? kWidth : a.width;
  if (count <= 0) return;
  auto offsets = per_axis<I, kWidth>(a.offsets);
  const I* from = a.indices + e.begin * width;
  I* __restrict to = out.indices + slot * width;
  for (int64_t p = 0; p < count; ++p)
    for (int64_t axis = 0; axis < width; ++axis)
      to[p * width + axis] = from[p * width + axis] + offsets[axis];
  T* __restrict values = out.values + slot;
  Payload<T> payload = a.payload;
  if (payload.numbered)
    for (T p = 0, first = T(payload.first + e.begin); p < T(count); ++p) values[p] = first + p;
  else
    for (int64_t p = 0; p < count; ++p) values[p] = payload.values[e.begin + p];
}

// As copy_entries, for one of many short rows that are written in order up to slot `limit`.
// Whole vectors overshoot the row, but spare a mispredicted branch.
template <int kBytes, int kWidth, class I, class T>
void copy_row(const Block<I, T>& a, Range e, const Result<I, T>& out, int64_t slot, int64_t limit) {
  constexpr int kLanes = kBytes / 4;
  using V = Vector<I, kLanes>;
  if (!kWidth || e.end + kLanes > a.nnz || slot + e.size() + kLanes > limit) [[unlikely]]
    return copy_entries<0>(a, e, out, slot);
  V offsets = load<V>(a.offsets.data());
  Payload<T> payload = a.payload;
  const I* from = a.indices + e.begin * kWidth;
  I* to = out.indices + slot * kWidth;
  T* values = out.values + slot;
  int64_t j = 0;
  do {
    for (int v = 0; v < kWidth; ++v)
      store(to + j * kWidth + v * kLanes, load<V>(from + j * kWidth + v * kLanes) + offsets);
    store(values + j, payload.template lanes<kLanes>(e.begin + j));
    j += kLanes;
  } while (j < e.size());
}

// Copies whole rows of `a` to the result, from row `row` and slot `slot` on. Returns the entries copied.
template <class I, class T>
int64_t copy_rows(const Block<I, T>& a, Range rows, const Result<I, T>& out, int64_t row, int64_t slot) {
  Range all = a.entries(rows);
  int64_t ends = a.indptr ? rows.size() : 0, tasks = tasks_for(all.size() + ends, 8 * kGrain);
  out.pool.run(tasks, [&](int64_t task, int) {
    Range e = piece(all.size(), task, tasks), r = piece(ends, task, tasks);
    vectorised([&, e, r]<int>() {
      with_width(a.width, [&]<int kWidth>() {
        copy_entries<kWidth>(a, {all.begin + e.begin, all.begin + e.end}, out, slot + e.begin);
      });
      if (!ends) return;
      const I* from = a.indptr + rows.begin + 1;
      I* __restrict to = out.indptr + row + 1;
      I first = I(all.begin), start = out.clip(slot), room = I(out.capacity - start);
      for (int64_t i = r.begin; i < r.end; ++i) to[i] = start + std::min<I>(from[i] - first, room);
    });
  });
  return all.size();
}

}  // namespace jsparse
