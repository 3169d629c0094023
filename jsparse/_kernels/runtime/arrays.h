// The types in which a kernel's signature is written, and arithmetic that all kernels share.
//
// An array of const elements is an operand, and any other is a result. binder.h has the rest of the rules.
#pragma once

#include <algorithm>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <vector>

#include "runtime/pool.h"

namespace jsparse {

using c64 = std::complex<float>;
using c128 = std::complex<double>;
enum class Bfloat16 : uint16_t {};

template <class T>
constexpr bool kIsComplex = std::is_same_v<T, c64> || std::is_same_v<T, c128>;

template <class T>
using RealOf = decltype(std::real(T{}));

template <class T>
using Wide = std::conditional_t<kIsComplex<T>, c128, double>;

constexpr int kAnyRank = std::numeric_limits<int>::max();

template <class T, int kMinRank, int kMaxRank = kMinRank>
struct Array {
  T* data;
  int64_t size;
  std::span<const int64_t> dims;
};

template <class T>
struct Scalar {
  T* data;

  static Scalar bind(Array<T, 0> array) { return {array.data}; }
  T& operator*() const { return *data; }
};

template <class T>
struct Span {
  T* data;
  int64_t size;

  static Span bind(Array<T, 1> array) { return {array.data, array.size}; }
  T& operator[](int64_t i) const { return data[i]; }
  T* end() const { return data + size; }
};

// Row-major.
template <class T>
struct Matrix {
  T* data;
  int64_t rows, columns;

  static Matrix bind(Array<T, 2> array) { return {array.data, array.dims[0], array.dims[1]}; }
  int64_t size() const { return rows * columns; }
  T* row(int64_t i) const { return data + i * columns; }
};

// Row-major matrices of one shape, end to end.
template <class T>
struct Matrices {
  T* data;
  int64_t count, rows, columns;

  static Matrices bind(Array<T, 3> array) {
    return {array.data, array.dims[0], array.dims[1], array.dims[2]};
  }
  int64_t size() const { return count * rows * columns; }
  T* operator[](int64_t i) const { return data + i * rows * columns; }
};

// An array of any rank, whose later axes count as one.
template <class T>
struct Table : Matrix<T> {
  static Table bind(Array<T, 1, kAnyRank> array) {
    int64_t rows = array.dims[0];
    return {{array.data, rows, rows ? array.size / rows : 0}};
  }
};

// A last operand or result that may be left out, in which case its data is null.
template <class P>
struct Optional : P {};

// A P for all the operands, or all the results, that remain but for the last kLeave. There is at least one.
template <class P, int kLeave = 0>
struct List : std::vector<P> {};

// Options that give a number of axes, and then the size of each.
struct Shape : std::span<const int64_t> {};

// All the options that remain, for a kernel that learns their number from its other arguments.
struct OptionList {
  std::span<const int64_t> values;

  // Throws unless there are exactly that many.
  Matrix<const int64_t> as_matrix(int64_t rows, int64_t columns) const;
};

// Thrown on indices that no op could have made. Every result becomes NaN or -1.
struct Damaged {};

// Each complex column as two real ones.
template <class T>
auto as_reals(Matrix<T> x) {
  using Real = RealOf<T>;
  using Part = std::conditional_t<std::is_const_v<T>, const Real, Real>;
  return Matrix<Part>{reinterpret_cast<Part*>(x.data), x.rows, x.columns * int64_t(sizeof(T) / sizeof(Real))};
}

// The textbook product: std::complex's own calls a library routine and cannot be vectorised.
template <class T>
T times(T a, T b) {
  if constexpr (kIsComplex<T>)
    return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
  else
    return a * b;
}

template <class I>
bool within(I index, int64_t size) {
  return uint64_t(int64_t(index)) < uint64_t(size);
}

}  // namespace jsparse
