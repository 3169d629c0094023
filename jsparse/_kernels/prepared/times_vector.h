// A window of slices times a vector. The lanes of a register are the rows of a slice.
#pragma once

#include "prepared/reader.h"
#include "prepared/sums.h"

namespace jsparse {

template <class T>
JSPARSE_INLINE T sum_of_lanes(const T* lanes) {
  auto pair = [&](int lane) JSPARSE_INLINE { return lanes[lane] + lanes[lane + 4]; };
  return (pair(0) + pair(2)) + (pair(1) + pair(3));
}

// Plain loads beat the gather instructions, and splitting a pair of offsets beats loading each.
template <class V, class Offset, class T>
JSPARSE_INLINE V gathered(const T* x, const uint16_t* offsets, int first) {
  using Pair = std::conditional_t<sizeof(Offset) == 2, uint32_t, uint64_t>;
  auto at = [=](int lane) JSPARSE_INLINE {
    auto pair = load<Pair>(offsets + lane / 2 * sizeof(Offset));
    bool is_high = lane % 2 == (std::endian::native == std::endian::little);
    return x[Offset(is_high ? pair >> 8 * sizeof(Offset) : pair)];
  };
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) JSPARSE_INLINE {
    return V{at(first + kLane)...};
  }(std::make_integer_sequence<int, sizeof(V) / sizeof(T)>());
}

// A vector, by which slices are multiplied.
template <int kBytes, class Offset, class T>
struct TimesVector {
  using Lanes = Sums<T, kHeight, kBytes>;
  using V = Lanes::V;

  const T *cells, *x, *from_base;

  // Adds `count` steps, whose cells begin at `values`. factors(i, lane) is a vector of x for step i.
  template <class F>
  JSPARSE_INLINE static void add(Lanes& sums, const T* values, Range steps, F factors) {
    for (int64_t i = steps.begin; i < steps.end; ++i)
      sums.add([&](int lane)
                   JSPARSE_INLINE { return times(load<V>(values + i * kHeight + lane), factors(i, lane)); });
  }

  // For steps so quick that one sum would wait on each addition in turn.
  template <class F>
  JSPARSE_INLINE static void add_in_pairs(Lanes& sums, const T* values, int64_t count, F factors) {
    Lanes others;
    int64_t i = 0;
    for (; i + 2 <= count; i += 2) {
      add(sums, values, {i, i + 1}, factors);
      add(others, values, {i + 1, i + 2}, factors);
    }
    add(sums, values, {i, count}, factors);
    sums.add(others);
  }

  JSPARSE_INLINE Lanes of_diagonals(const Slice<Offset>& slice) const {
    Lanes sums;
    add_in_pairs(sums, cells + slice.step * kHeight, slice.diagonals,
                 [&](int64_t i, int lane) JSPARSE_INLINE { return load<V>(x + slice.diagonal(i) + lane); });
    return sums;
  }

  JSPARSE_INLINE Lanes with_gathers(const Slice<Offset>& slice, int64_t first_step, Lanes sums = {}) const {
    add(sums, cells + first_step * kHeight, {0, slice.gathers}, [&](int64_t i, int lane) JSPARSE_INLINE {
      return gathered<V, Offset>(from_base, slice.gather(i), lane);
    });
    return sums;
  }

  JSPARSE_INLINE Lanes of_all(const Slice<Offset>& slice) const {
    Lanes sums = of_diagonals(slice);
    int64_t step = slice.step + slice.diagonals;
    add_in_pairs(sums, cells + step * kHeight, slice.columns,
                 [&](int64_t i, int) JSPARSE_INLINE { return x[slice.column(i)] - V{}; });
    return with_gathers(slice, step + slice.columns, sums);
  }
};

// `y` is the window's. Returns whether its results are finite. Each common shape of slice has a tight loop.
template <int kBytes, class Offset, class T>
JSPARSE_INLINE bool times_vector(const WindowReader<Offset> window, const T* cells, const T* x, T* y) {
  using Product = TimesVector<kBytes, Offset, T>;
  using One = const Slice<Offset>;
  const Product product{cells, x, x + window.first.base};
  typename Product::V all{};
  T lanes[kHeight];
  Wide<T> total{};
  int64_t last_long_row = -1;
  window.each_head([&](One& slices) JSPARSE_INLINE {
    if (slices.is_listed()) {
      slices.each([&](One& slice) JSPARSE_INLINE {
        product.with_gathers(slice, slice.step).write(lanes, all);
#pragma GCC unroll 8
        for (int lane = 0; lane < kHeight; ++lane) y[slice.listed_row(lane)] = lanes[lane];
      });
    } else if (slices.is_piece()) {
      if (std::exchange(last_long_row, slices.long_row()) != slices.long_row()) total = 0;
      slices.each([&](One& slice) JSPARSE_INLINE {
        product.with_gathers(slice, slice.step).write(lanes, all);
        total += Wide<T>(sum_of_lanes(lanes));
      });
      y[slices.long_row()] = T(total);
    } else if (slices.steps() == slices.diagonals) {
      slices.each([&](One& slice) JSPARSE_INLINE { product.of_diagonals(slice).write(y + slice.row, all); });
    } else {
      slices.each([&](One& slice) JSPARSE_INLINE { product.of_all(slice).write(y + slice.row, all); });
    }
  });
  return Product::Lanes::is_finite(all);
}

}  // namespace jsparse
