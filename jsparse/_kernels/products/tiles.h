// Small dense products, a tile of the result at a time.
#pragma once

#include <algorithm>

#include "runtime/simd.h"

namespace jsparse {

// As many rows as leave registers for the factors.
template <int kBytes>
constexpr int kTileRows = kBytes == 64 ? 8 : 4;

// kRows by kWidth sums, held in registers.
template <int kBytes, class T, int kRows, int kWidth>
struct Tile {
  static constexpr int kLanes = std::min<int>(kWidth, kBytes / sizeof(T)), kVectors = kWidth / kLanes;
  using V = Vector<T, kLanes>;
  V sums[kRows][kVectors] = {};

  // For each step, adds left(row, step) times the kWidth numbers at right(step) to each row.
  template <class Left, class Right>
  void multiply_add(int64_t steps, Left left, Right right) {
    for (int64_t step = 0; step < steps; ++step) {
      const T* from = right(step);
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        T factor = left(row, step);
#pragma GCC unroll 2
        for (int v = 0; v < kVectors; ++v) sums[row][v] += factor * load<V>(from + v * kLanes);
      }
    }
  }

  // Stores each of the first `rows` at place(row), or with kAdd adds it to what is there.
  template <bool kAdd, class Place>
  JSPARSE_INLINE void write(int64_t rows, Place place) const {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      if (row >= rows) break;
#pragma GCC unroll 2
      for (int v = 0; v < kVectors; ++v) {
        T* to = place(row) + v * kLanes;
        store(to, kAdd ? sums[row][v] + load<V>(to) : sums[row][v]);
      }
    }
  }
};

// Covers `width` columns with calls of f.operator()<kWidth>(first column), the widest first.
template <int kBytes, class T, int kWidth = 2 * kBytes / sizeof(T), class F>
JSPARSE_INLINE void for_column_tiles(int64_t width, F f, int64_t start = 0) {
  for (; start + kWidth <= width; start += kWidth) f.template operator()<kWidth>(start);
  if constexpr (kWidth > 1) for_column_tiles<kBytes, T, kWidth / 2>(width, f, start);
}

// sums += a * b, element by element.
template <class T>
JSPARSE_INLINE void add_elementwise(const T* a, const T* b, int64_t width, T* __restrict sums) {
  for (int64_t c = 0; c < width; ++c) sums[c] += a[c] * b[c];
}

}  // namespace jsparse
