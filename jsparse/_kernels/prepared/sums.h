// Sums that are held in registers.
#pragma once

#include <array>
#include <bit>

#include "runtime/arrays.h"
#include "runtime/simd.h"

namespace jsparse {

// kCount numbers, in as few registers as hold them.
template <class T, int kCount, int kBytes>
struct Sums {
  static constexpr int kLanes = kIsComplex<T> ? 1 : std::min<int>(kCount, kBytes / sizeof(T));
  static constexpr int kVectors = kCount / kLanes;
  using V = Vector<T, kLanes>;
  V vectors[kVectors] = {};

  // term(i) is the vector to add at number i.
  template <class F>
  JSPARSE_INLINE void add(F term) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) vectors[v] += term(v * kLanes);
  }

  JSPARSE_INLINE void add(const Sums& others) {
    add([&](int i) JSPARSE_INLINE { return others.vectors[i / kLanes]; });
  }

  // `all` takes in each number, so that it shows if one is not finite.
  JSPARSE_INLINE void write(T* to, V& all) const {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      store(to + v * kLanes, vectors[v]);
      all += vectors[v];
    }
  }

  JSPARSE_INLINE static bool is_finite(V all) {
    auto numbers = std::bit_cast<std::array<T, kLanes>>(all);
    return std::ranges::all_of(numbers, [](T x) { return std::isfinite(std::real(x) + std::imag(x)); });
  }
};

}  // namespace jsparse
