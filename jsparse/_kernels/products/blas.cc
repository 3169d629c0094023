#include "products/blas.h"

#include <cstddef>

#include "products/tiles.h"
#include "runtime/memory.h"

namespace jsparse {
namespace {

// A view of a matrix or of its transpose.
template <class T>
struct Operand {
  const T* data;
  int64_t down, across;

  static Operand of(ColumnMajor<const T> matrix, char op) {
    if (op == 'N') return {matrix.data, 1, matrix.stride};
    return {matrix.data, matrix.stride, 1};
  }
  const T& operator()(int64_t i, int64_t j) const { return data[i * down + j * across]; }
  Operand from(int64_t i, int64_t j) const { return {&(*this)(i, j), down, across}; }
};

// c += sign a b, for an `a` that fits the L2 cache.
//
// The sums are of real numbers: a complex product is a Re(b) + (i a) Im(b), and so has two parts.
template <class T, int kBytes>
struct BlockProduct {
  using Real = RealOf<T>;
  static constexpr int kParts = sizeof(T) / sizeof(Real);
  static constexpr int kLanes = kBytes / sizeof(T);
  // With AVX2, a tile of six columns takes 12 of the 16 registers.
  static constexpr int kColumns = kBytes == 32 ? 6 : kTileRows<kBytes>;

  int64_t m, n, k;
  int sign;
  Operand<T> a, b;
  bool conjugates_b;
  ColumnMajor<T> c;
  T* packed;  // Room for each part of `a`, in strips of rows.

  static Real* reals(T* x) { return reinterpret_cast<Real*>(x); }
  static const Real* reals(const T* x) { return reinterpret_cast<const Real*>(x); }

  // Covers the rows from i on with calls of f.operator()<kHeight>(i), the tallest strips first.
  template <int kHeight = 2 * kLanes, class F>
  JSPARSE_INLINE void for_strips(F f, int64_t i = 0) const {
    if (m >= kHeight)
      for (; m - i > kHeight / 2; i += kHeight) f.template operator()<kHeight>(i);
    if constexpr (kHeight > 1) {
      if (i < m) for_strips<kHeight / 2>(f, i);
    }
  }

  // A last strip that would pass the end starts early instead, and adds 0 to the rows that it repeats.
  int64_t top_of(int64_t i, int64_t height) const { return std::min(i, m - height); }
  T* strip(int64_t i) const { return packed + i * k * kParts; }

  // Copies a strip of `a`, times the sign, into the order in which a tile reads it.
  template <int kHeight>
  JSPARSE_INLINE void pack(int64_t i) const {
    constexpr int kWidth = std::min(kHeight, kLanes) * kParts;
    using V = Vector<Real, kWidth>;
    int64_t top = top_of(i, kHeight), size = k * kHeight;
    T* to = strip(i);
    Real weights[kHeight * kParts];
    for (int at = 0; at < kHeight * kParts; ++at) weights[at] = top + at / kParts < i ? 0 : sign;
    for (int64_t p = 0; p < k; ++p) {
      T gathered[kHeight];
      if (a.down != 1)
        for (int row = 0; row < kHeight; ++row) gathered[row] = a(top + row, p);
      const Real* from = reals(a.down == 1 ? &a(top, p) : gathered);
      for (int at = 0; at < kHeight * kParts; at += kWidth)
        store(reals(to + p * kHeight) + at, load<V>(weights + at) * load<V>(from + at));
    }
    if constexpr (kIsComplex<T>) {
      T unit(0, conjugates_b ? -1 : 1);
      for (int64_t at = 0; at < size; ++at) to[size + at] = times(unit, to[at]);
    }
  }

  // Adds the product of a strip and kColumns columns of b, from column j, to c.
  template <int kHeight>
  JSPARSE_INLINE void add_tile(int64_t i, int64_t j) const {
    // Past the edge the last column is repeated, and its sums are dropped.
    const Real* columns[kColumns];
    for (int column = 0; column < kColumns; ++column)
      columns[column] = reals(&b(0, std::min(j + column, n - 1)));
    Tile<kBytes, Real, kColumns, kHeight * kParts> tile;
    for (int part = 0; part < kParts; ++part) {
      auto of_b = [&](int column, int64_t p) { return columns[column][p * b.down * kParts + part]; };
      auto of_a = [&](int64_t p) { return reals(strip(i) + (part * k + p) * kHeight); };
      tile.multiply_add(k, of_b, of_a);
    }
    ColumnMajor<T> corner = c.from(top_of(i, kHeight), j);
    tile.template write<true>(n - j, [&](int column) { return reals(&corner(0, column)); });
  }

  JSPARSE_INLINE void run() const {
    for_strips([&]<int kHeight>(int64_t i) JSPARSE_INLINE { pack<kHeight>(i); });
    for (int64_t j = 0; j < n; j += kColumns)
      for_strips([&]<int kHeight>(int64_t i) JSPARSE_INLINE { add_tile<kHeight>(i, j); });
  }
};

}  // namespace

template <class T>
void gemm(int64_t m, int64_t n, int64_t k, int sign, ColumnMajor<const T> a, char op_a,
          ColumnMajor<const T> b, char op_b, ColumnMajor<T> c) {
  if (m <= 0 || n <= 0 || k <= 0) return;
  constexpr int64_t kParts = kIsComplex<T> ? 2 : 1, kLine = 64 / sizeof(T);
  // A packed block has up to 256 KiB, and its last strip may reach two cache lines further down.
  constexpr int64_t kRows = 16 * kLine, kDepth = 256 / kParts;
  int64_t size = (std::min(m, kRows) + 2 * kLine) * std::min(k, kDepth) * kParts + kLine;
  // Most fronts are so small that malloc would take longer than their product.
  alignas(T) std::byte on_stack[16 << 10];
  Scratch<T> on_heap;
  void* memory = size * sizeof(T) <= sizeof on_stack ? static_cast<void*>(on_stack) : on_heap.reserve(size);
  T* packed = reinterpret_cast<T*>(round_up(intptr_t(memory), 64));
  auto left = Operand<T>::of(a, op_a), right = Operand<T>::of(b, op_b);
  for (int64_t p = 0; p < k; p += kDepth)
    for (int64_t i = 0; i < m; i += kRows)
      vectorised([&]<int kBytes>() {
        BlockProduct<T, kBytes> block{.m = std::min(kRows, m - i),
                                      .n = n,
                                      .k = std::min(kDepth, k - p),
                                      .sign = sign,
                                      .a = left.from(i, p),
                                      .b = right.from(p, 0),
                                      .conjugates_b = op_b == 'C',
                                      .c = c.from(i, 0),
                                      .packed = packed};
        block.run();
      });
}

template <class T>
using Gemm = void(int64_t, int64_t, int64_t, int, ColumnMajor<const T>, char, ColumnMajor<const T>, char,
                  ColumnMajor<T>);
template Gemm<float> gemm;
template Gemm<double> gemm;
template Gemm<c64> gemm;
template Gemm<c128> gemm;

}  // namespace jsparse
