// Sparse @ dense where the dense operand and the result are transposed, so each vector is a row.
#include <bit>

#include "products/column_major.h"
#include "products/dense_product.h"
#include "runtime/binder.h"
#include "runtime/memory.h"
#include "runtime/simd.h"

namespace jsparse {
namespace {

constexpr int64_t kTile = 16;

template <int kLanes, class T>
void turn_square(const T* from, int64_t from_stride, T* to, int64_t to_stride) {
  using V = Vector<T, kLanes>;
  V rows[kLanes], next[kLanes];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) rows[i] = load<V>(from + i * from_stride);
#pragma GCC unroll 4
  for (int size = 1; size < kLanes; size *= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < kLanes / 2; ++i) {
      next[i] = unzip<0>(rows[2 * i], rows[2 * i + 1]);
      next[i + kLanes / 2] = unzip<1>(rows[2 * i], rows[2 * i + 1]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) rows[i] = next[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) store(to + i * to_stride, rows[i]);
}

// Transposes an m by n matrix.
template <class T>
void turn(const Pool& pool, const T* from, T* to, int64_t m, int64_t n) {
  bool tall = m > n;
  auto strips = [=](Range r) {
    vectorised([=]<int kBytes>() {
      constexpr int kLanes = kIsComplex<T> ? kTile : kBytes / sizeof(T);
      for (int64_t along = r.begin * kTile; along < r.end * kTile; along += kLanes) {
        for (int64_t across = 0; across < std::min(m, n); across += kLanes) {
          int64_t top = tall ? along : across, left = tall ? across : along;
          if constexpr (!kIsComplex<T>) {
            if (top + kLanes <= m && left + kLanes <= n) {
              turn_square<kLanes>(from + top * n + left, n, to + left * m + top, m);
              continue;
            }
          }
          for (int64_t i = top; i < std::min(top + kLanes, m); ++i)
            for (int64_t j = left; j < std::min(left + kLanes, n); ++j) to[j * m + i] = from[i * n + j];
        }
      }
    });
  };
  pool.ranges((std::max(m, n) + kTile - 1) / kTile, strips, 1 + 4 * kGrain / (kTile * std::min(m, n)));
}

}  // namespace

template <class T>
void by_panels(const Pool& pool, Matrix<const T> x, Matrix<T> y, const PanelProduct<T>& multiply) {
  int64_t k = x.rows, n = x.columns, m = y.columns;
  int64_t fitting = std::bit_floor(uint64_t(kCacheBytes / sizeof(T) / std::max(m, n)));
  int64_t widest = std::min(k, std::clamp<int64_t>(fitting, 64 / sizeof(T), 128));
  Scratch<T> scratch(widest * (m + n) + 2 * kTile);
  // Rows that straddle cache lines would cost twice the traffic.
  auto aligned = [](T* start) { return start + (-uintptr_t(start) % 64) / sizeof(T); };
  T* in = aligned(scratch.get());
  T* out = aligned(in + widest * n);
  for (int64_t start = 0; start < k; start += widest) {
    int64_t width = std::min(widest, k - start);
    turn(pool, x.row(start), in, width, n);
    multiply({in, n, width}, {out, m, width});
    turn(pool, out, y.row(start), m, width);
  }
}

template <class T>
using ByPanels = void(const Pool&, Matrix<const T>, Matrix<T>, const PanelProduct<T>&);
template ByPanels<float> by_panels;
template ByPanels<double> by_panels;
template ByPanels<c64> by_panels;
template ByPanels<c128> by_panels;

namespace {

template <class I, class T>
void product_by_panels(const Pool& pool, Leaves<I> a, Span<const T> values, Matrix<const T> x,
                       PairOrder order, Matrix<T> y) {
  by_panels<T>(pool, x, y,
               [&](Matrix<const T> in, Matrix<T> out) { product(pool, a, values, in, order, out); });
}
Register product_kernel("product_column_major", JSPARSE_TEMPLATE(product_by_panels), kIndices, kInexact);

template <class I, class T>
void transposed_by_panels(const Pool& pool, Leaves<I> a, Span<const T> values, Matrix<const T> x,
                          PairOrder order, Matrix<T> y) {
  by_panels<T>(pool, x, y, [&](Matrix<const T> in, Matrix<T> out) {
    transposed_product(pool, a, values, in, order, out);
  });
}
Register transposed_kernel("transposed_product_column_major", JSPARSE_TEMPLATE(transposed_by_panels),
                           kIndices, kInexact);

}  // namespace
}  // namespace jsparse
