// Vector types, and the choice of instruction set at run time.
#pragma once

#include <cstring>

namespace jsparse {

// Bytes in a vector register of the instruction set in use: 16, 32 (AVX2) or 64 (AVX-512).
int vector_bytes();

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};
template <class T>
struct VectorOf<T, 1> {
  using type = T;
};
template <class T, int N>
using Vector = typename VectorOf<T, N>::type;

template <class V, class T>
V load(const T* from) {
  V v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

template <class V, class T>
void store(T* to, V v) { std::memcpy(static_cast<void*>(to), &v, sizeof v); }

template <class T, int N>
T sum_lanes(Vector<T, N> v) {
  if constexpr (N == 1) {
    return v;
  } else {
    using Half = Vector<T, N / 2>;
    const T* lanes = reinterpret_cast<const T*>(&v);
    return sum_lanes<T, N / 2>(load<Half>(lanes) + load<Half>(lanes + N / 2));
  }
}

// `flatten` inlines all that f calls, so the whole body is compiled for the target.
#if defined(__x86_64__)
#define JSPARSE_AVX512 gnu::target("avx512f,avx512vl,avx512bw,avx512dq,avx2,fma,bmi,bmi2,popcnt")
template <class F>
[[JSPARSE_AVX512, gnu::flatten]] void on_avx512(F& f) { f.template operator()<64>(); }
template <class F>
[[gnu::target("avx2,fma,bmi,bmi2,popcnt"), gnu::flatten]] void on_avx2(F& f) { f.template operator()<32>(); }
#endif
template <class F>
[[gnu::flatten]] void on_baseline(F& f) { f.template operator()<16>(); }

// Calls f.operator()<vector_bytes()>(), compiled for that instruction set.
template <class F>
void vectorised(F f) {
#if defined(__x86_64__)
  if (vector_bytes() == 64) return on_avx512(f);
  if (vector_bytes() == 32) return on_avx2(f);
#endif
  on_baseline(f);
}

}  // namespace jsparse
