// What a kernel sees of one call: unbatched arrays, integer options and a thread pool.
#pragma once

#include <algorithm>
#include <complex>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>
#include <stdexcept>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "runtime/pool.h"

namespace jsparse {

using c64 = std::complex<float>;
using c128 = std::complex<double>;

// Those from kHalf on have NaNs. kOther and kHalf values can only be moved, unless a kernel knows more.
enum class Type { kOther, kBool, kI32, kI64, kHalf, kF32, kF64, kC64, kC128 };

template <class T>
constexpr Type kTypeOf = std::is_same_v<T, uint8_t>   ? Type::kBool
                         : std::is_same_v<T, int32_t> ? Type::kI32
                         : std::is_same_v<T, int64_t> ? Type::kI64
                         : std::is_same_v<T, float>   ? Type::kF32
                         : std::is_same_v<T, double>  ? Type::kF64
                         : std::is_same_v<T, c64>     ? Type::kC64
                                                      : Type::kC128;

struct Array {
  char* data;
  Type type;
  std::span<const int64_t> dims;
  int64_t size, item_bytes;

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
  int64_t bytes() const { return size * item_bytes; }
};

// A kernel's own memory, as an argument for another kernel.
template <class T>
Array view(T* data, int64_t size, std::span<const int64_t> dims = {}) {
  return {reinterpret_cast<char*>(data), kTypeOf<T>, dims, size, sizeof(T)};
}

struct Call {
  std::vector<Array> in, out;
  std::span<const int64_t> options;
  Pool pool;
  bool failed;  // When set, the floating-point results are overwritten with NaN.
};

// Thrown on indices that no op could have made. Every result becomes NaN or -1.
struct Damaged {};

using Kernel = void (*)(Call&);

// Makes a kernel callable from Python under `name`.
struct Register {
  Register(const char* name, Kernel kernel);
};

Kernel find_kernel(std::string_view name);

// Calls f.operator()<T>() for the element type of `array`, which is one of Ts.
template <class... Ts, class F>
void with_type(const Array& array, F f) {
  if (!((array.type == kTypeOf<Ts> && (f.template operator()<Ts>(), true)) || ...))
    throw std::invalid_argument("unsupported dtype");
}

template <class F>
void with_index(const Array& index, F f) {
  with_type<int32_t, int64_t>(index, f);
}

// Calls f.operator()<I, T>() for the types of an index array and a value array.
template <class... Ts, class F>
void with_types(const Array& index, const Array& values, F f) {
  with_index(index,
             [&]<class I>() { with_type<Ts...>(values, [&]<class T>() { f.template operator()<I, T>(); }); });
}

template <class F>
void with_inexact(const Array& index, const Array& values, F f) {
  with_types<float, double, c64, c128>(index, values, f);
}

// For kernels that only move values, and so need only their width.
template <class F>
void with_payload(const Array& index, const Array& values, F f) {
  Array bits = values;
  bits.type = values.item_bytes == 4 ? Type::kI32 : values.item_bytes == 8 ? Type::kI64 : Type::kOther;
  with_types<int32_t, int64_t>(index, bits, f);
}

// Reads a call's options in order.
struct Options {
  std::span<const int64_t> rest;

  std::span<const int64_t> next(int64_t count) {
    return std::exchange(rest, rest.subspan(count)).first(count);
  }
  int64_t next() { return next(1)[0]; }
};

template <class T>
constexpr bool kIsComplex = std::is_same_v<T, c64> || std::is_same_v<T, c128>;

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
