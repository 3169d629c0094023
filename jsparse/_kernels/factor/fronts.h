// A front is the dense square matrix on the rows of a supernode.
#pragma once

#include "factor/supernodes.h"
#include "products/blas.h"
#include "runtime/memory.h"

namespace jsparse {

// The factors of a Hermitian matrix have one triangle, L. LU has two of one shape, L and U.T.
enum class Kind { kHermitian, kLu };

constexpr int triangles_of(Kind kind) { return kind == Kind::kHermitian ? 1 : 2; }

// The triangle that holds the transpose of this one's entries.
constexpr int opposite(Kind kind, int triangle) { return kind == Kind::kHermitian ? 0 : 1 - triangle; }

// Large fronts are shared among threads in tiles of this size.
constexpr int64_t kTile = 256;

// Calls f(part) for parts of `range` that have `size` items, but for the last.
template <class F>
void in_parts(const Pool& pool, Range range, int64_t size, F f) {
  if (range.size() <= 0) return;
  if (range.size() <= size) return f(range);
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
  Front(int64_t height, int64_t width, int triangles = 1)
      : stride_(round_up(height, kLanes)), width_(width), memory_(stride_ * width * triangles + kLanes) {}

  explicit operator bool() const { return memory_.get(); }
  ColumnMajor<T> operator[](int triangle) const {
    T* aligned = reinterpret_cast<T*>(round_up(intptr_t(memory_.get()), 64));
    return {aligned + triangle * stride_ * width_, stride_};
  }

 private:
  int64_t stride_ = 0, width_ = 0;
  Scratch<T> memory_;
};

// The values of a factor, or of a matrix on its pattern, with a row for each triangle.
template <class T>
struct Panels {
  T* data;
  Kind kind;
  int64_t size;

  static Panels bind(Matrix<T> values) {
    if (values.rows != 1 && values.rows != 2) throw std::invalid_argument("a factor has one triangle or two");
    return {values.data, values.rows == 1 ? Kind::kHermitian : Kind::kLu, values.columns};
  }

  int triangles() const { return triangles_of(kind); }
  ColumnMajor<T> of(const Supernode& s, int triangle = 0) const {
    return {data + triangle * size + s.panel, s.height};
  }

  // Takes a supernode's columns from `front`, with zeros above the diagonal.
  void store(const Pool& pool, const Supernode& s, const Front<T>& front) const {
    for (int triangle = 0; triangle < triangles(); ++triangle) {
      ColumnMajor<T> from = front[triangle], to = of(s, triangle);
      by_columns(pool, {0, s.width}, s.height, [&](int64_t j) {
        std::fill_n(&to(0, j), j, T{});
        std::copy_n(&from(j, j), s.height - j, &to(j, j));
        if (kind == Kind::kHermitian) to(j, j) = std::real(to(j, j));
      });
    }
  }
};

// target += sign left op(right), on and below the diagonal. Some entries above it change too.
template <class T>
struct LowerProduct {
  ColumnMajor<T> target;
  ColumnMajor<const T> left, right;
  char op;
  int sign = -1;

  void block(Range rows, Range columns, Range inner) const {
    ColumnMajor<const T> b =
        op == 'N' ? right.from(inner.begin, columns.begin) : right.from(columns.begin, inner.begin);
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

}  // namespace jsparse
