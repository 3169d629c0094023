// A front is the dense square matrix on the rows of a supernode.
//
// Cholesky has one side, the lower triangle. LU has two: the lower triangle, and the transposed upper.
#pragma once

#include "factor/supernodes.h"
#include "products/blas.h"
#include "runtime/memory.h"

namespace jsparse {

// Large fronts are shared among threads in tiles of this size.
constexpr int64_t kTile = 256;

// Calls f(part) for parts of `range` that have `size` items, but for the last.
template <class F>
void in_parts(const Pool& pool, Range range, int64_t size, F f) {
  if (range.size() <= size) return range.size() > 0 ? f(range) : void();
  auto part = [&](int64_t i, int) {
    f(Range{range.begin + i * size, std::min(range.end, range.begin + (i + 1) * size)});
  };
  pool.run(round_up(range.size(), size) / size, part, true);
}

// For cheap loops over the columns of a front.
template <class F>
void by_columns(const Pool& pool, Range columns, int64_t height, F f) {
  in_parts(pool, columns, height < kTile ? kTile : 32, [&](Range part) {
    for (int64_t j = part.begin; j < part.end; ++j) f(j);
  });
}

// Columns are padded to whole vectors, so that loops down them need no remainder.
template <class T>
class Front {
 public:
  static constexpr int64_t kLanes = 64 / sizeof(T);

  Front() = default;
  Front(int64_t height, int64_t width, int sides = 1)
      : stride_(round_up(height, kLanes)), width_(width), memory_(stride_ * width * sides + kLanes) {}

  explicit operator bool() const { return memory_.get(); }
  Matrix<T> operator[](int side) const {
    T* aligned = reinterpret_cast<T*>(round_up(intptr_t(memory_.get()), 64));
    return {aligned + side * stride_ * width_, stride_};
  }

 private:
  int64_t stride_ = 0, width_ = 0;
  Scratch<T> memory_;
};

// The values of a factor, or of a matrix on its pattern, of shape (sides, size).
template <class T>
struct Panels {
  T* data;
  int sides;
  int64_t size;

  explicit Panels(const Array& array) : data(array.as<T>()), sides(array.dims[0]), size(array.dims[1]) {}
  Matrix<T> of(const Supernode& s, int side = 0) const { return {data + side * size + s.panel, s.height}; }

  // Takes a supernode's columns from `front`, with zeros above the diagonal.
  void store(const Pool& pool, const Supernode& s, const Front<T>& front) const {
    for (int side = 0; side < sides; ++side) {
      Matrix<T> from = front[side], to = of(s, side);
      by_columns(pool, {0, s.width}, s.height, [&](int64_t j) {
        std::fill_n(&to(0, j), j, T{});
        std::copy_n(&from(j, j), s.height - j, &to(j, j));
        if (sides == 1) to(j, j) = std::real(to(j, j));
      });
    }
  }
};

// target += sign left op(right), on and below the diagonal. Some entries above it change too.
template <class T>
struct LowerProduct {
  Matrix<T> target, left, right;
  char op;
  int sign = -1;

  void block(Range rows, Range columns, Range inner) const {
    Matrix<T> b = op == 'N' ? right.from(inner.begin, columns.begin) : right.from(columns.begin, inner.begin);
    gemm(rows.size(), columns.size(), inner.size(), sign, left.from(rows.begin, inner.begin), 'N', b, op,
         target.from(rows.begin, columns.begin));
  }

  void triangle(Range r, Range inner) const {
    if (r.size() <= 40) return block(r, r, inner);
    int64_t middle = (r.begin + r.end) / 2 / 8 * 8;
    triangle({r.begin, middle}, inner);
    block({middle, r.end}, {r.begin, middle}, inner);
    triangle({middle, r.end}, inner);
  }

  void tiled(const Pool& pool, Range r, Range inner) const {
    if (r.size() <= kTile) return triangle(r, inner);
    int64_t parts = round_up(r.size(), kTile) / kTile;
    auto cut = [&](int64_t i) {
      return i == parts ? r.end : std::max(r.begin, (r.begin + r.size() * i / parts) / 8 * 8);
    };
    auto tile = [&](int64_t number, int) {
      int64_t i = number % parts, j = number / parts;
      if (i == j) triangle({cut(i), cut(i + 1)}, inner);
      if (i > j) block({cut(i), cut(i + 1)}, {cut(j), cut(j + 1)}, inner);
    };
    pool.run(parts * parts, tile, true);
  }
};

// Calls f.operator()<T>(tree) for a kernel whose result is panels. Its option is the matrix's size.
template <class F>
void with_tree(Call& call, F f) {
  Tree tree(call, call.options[0], call.out[0].dims[1]);
  with_type<float, double, c64, c128>(call.out[0], [&]<class T>() { f.template operator()<T>(tree); });
}

}  // namespace jsparse
