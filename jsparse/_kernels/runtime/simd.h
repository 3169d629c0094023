// Vector types, and the choice of instruction set at run time.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

namespace jsparse {

// Bytes in a vector register of the instruction set in use: 16 (SSE2 or NEON), 32 (AVX2) or 64 (AVX-512).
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
void store(T* to, V v) {
  std::memcpy(static_cast<void*>(to), &v, sizeof v);
}

// Rows of an array larger than this are worth prefetching.
constexpr int64_t kCacheBytes = 2 << 20;

// Asks for the start of a row that will be needed soon. The hardware fetches the rest of a long one.
// The row need not exist, so its address is formed as an integer.
template <int kLocality = 3, class T>
void prefetch(const T* rows, int64_t index, int64_t stride, int64_t size) {
  uintptr_t row = uintptr_t(rows) + uintptr_t(index) * stride * sizeof(T);
  for (int64_t byte = 0; byte < 256; byte += 64)
    if (byte < size * int64_t(sizeof(T)))
      __builtin_prefetch(reinterpret_cast<const char*>(row + byte), 0, kLocality);
}

// Adds the upper lanes to the lower ones until four are left.
template <class T, int N>
Vector<T, 4> fold_to_four(Vector<T, N> v) {
  if constexpr (N == 4) {
    return v;
  } else {
    using Half = Vector<T, N / 2>;
    const T* lanes = reinterpret_cast<const T*>(&v);
    return fold_to_four<T, N / 2>(load<Half>(lanes) + load<Half>(lanes + N / 2));
  }
}

// The sums of the lanes of four vectors, in fewer steps than four separate sums take.
template <class T, int N>
Vector<T, 4> sum_each(Vector<T, N> first, Vector<T, N> second, Vector<T, N> third, Vector<T, N> fourth) {
  using V = Vector<T, 4>;
  auto zip = [](V a, V b) { return V{a[0], b[0], a[1], b[1]} + V{a[2], b[2], a[3], b[3]}; };
  return zip(zip(fold_to_four<T, N>(first), fold_to_four<T, N>(third)),
             zip(fold_to_four<T, N>(second), fold_to_four<T, N>(fourth)));
}

// The even (or odd) lanes of `a`, then those of `b`.
template <int kOdd, class V>
V unzip(V a, V b) {
  return [&]<size_t... kLane>(std::index_sequence<kLane...>) {
#if defined(__clang__)
    return __builtin_shufflevector(a, b, (2 * kLane + kOdd)...);
#else
    using Lane = std::conditional_t<sizeof a[0] == 4, int32_t, int64_t>;
    return __builtin_shuffle(a, b, Vector<Lane, sizeof...(kLane)>{Lane(2 * kLane + kOdd)...});
#endif
  }(std::make_index_sequence<sizeof a / sizeof a[0]>());
}

// The sum of the lanes of each of kCount vectors, as many as there are lanes.
template <int kCount, class V>
V sum_lanes(const V* vectors) {
  if constexpr (kCount == 1) {
    return *vectors;
  } else {
    V low = sum_lanes<kCount / 2>(vectors), high = sum_lanes<kCount / 2>(vectors + kCount / 2);
    return unzip<0>(low, high) + unzip<1>(low, high);
  }
}

// `flatten` inlines all that f calls, so the whole body is compiled for the target. Clang's goes only one
// call deep, so this marks what it would leave out, as `.ci/platforms clang` reports.
#if defined(__clang__)
#define JSPARSE_INLINE __attribute__((always_inline))
#else
#define JSPARSE_INLINE
#endif

// Every instruction set vectorises a load from this, but not a shift by the lane's number.
constexpr auto kSingleBits = [] {
  std::array<uint32_t, 32> bits{};
  for (int i = 0; i < 32; ++i) bits[i] = uint32_t(1) << i;
  return bits;
}();

// Calls f(i) for each i below `size` that passes a test, which few do. `f` may make the test stricter.
template <class Test, class F>
JSPARSE_INLINE void for_each_passing(int64_t size, Test passes, F f) {
  constexpr int kRun = 32;
  int64_t first = 0;
  for (; first + kRun <= size; first += kRun) {
    uint32_t flags = 0;
#pragma GCC unroll 1
    for (int i = 0; i < kRun; ++i) flags |= -uint32_t(passes(first + i)) & kSingleBits[i];
    for (; flags; flags &= flags - 1)
      if (int64_t i = first + std::countr_zero(flags); passes(i)) f(i);
  }
  for (; first < size; ++first)
    if (passes(first)) f(first);
}

#if defined(__x86_64__)
#define JSPARSE_AVX512 gnu::target("avx512f,avx512vl,avx512bw,avx512dq,avx2,fma,bmi,bmi2,popcnt")
#define JSPARSE_AVX2 gnu::target("avx2,fma,bmi,bmi2,popcnt")
template <class F>
[[JSPARSE_AVX512, gnu::flatten, gnu::noinline]] void on_avx512(F& f) {
  f.template operator()<64>();
}
template <class F>
[[JSPARSE_AVX2, gnu::flatten, gnu::noinline]] void on_avx2(F& f) {
  f.template operator()<32>();
}
#endif
template <class F>
[[gnu::flatten, gnu::noinline]] void on_baseline(F& f) {
  f.template operator()<16>();
}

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
