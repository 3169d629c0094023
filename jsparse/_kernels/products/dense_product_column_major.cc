// Sparse @ dense where the dense operand and the result are transposed, so each vector is a row.
// A panel of vectors at a time is turned round in cache. Arguments and options are the inner kernel's.
#include <bit>

#include "runtime/call.h"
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

void by_panels(Call& call, Kernel kernel) {
  const Array x = call.in.back(), y = call.out[0];
  with_type<float, double, c64, c128>(x, [&]<class T>() {
    int64_t k = x.dims[0], n = x.dims[1], m = y.dims[1];
    int64_t fitting = std::bit_floor(uint64_t(kCacheBytes / sizeof(T) / std::max(m, n)));
    int64_t widest = std::min(k, std::clamp<int64_t>(fitting, 64 / sizeof(T), 128));
    Scratch<T> scratch(widest * (m + n) + 2 * kTile);
    // Rows that straddle cache lines would cost twice the traffic.
    auto aligned = [](T* start) { return start + (-uintptr_t(start) % 64) / sizeof(T); };
    T *in = aligned(scratch.get()), *out = aligned(in + widest * n);
    for (int64_t start = 0; start < k; start += widest) {
      int64_t width = std::min(widest, k - start), in_dims[] = {n, width}, out_dims[] = {m, width};
      Call panel = call;
      panel.in.back() = view(in, n * width, in_dims);
      panel.out[0] = view(out, m * width, out_dims);
      turn(call.pool, x.as<T>() + start * n, in, width, n);
      kernel(panel);
      turn(call.pool, out, y.as<T>() + start * m, m, width);
    }
  });
}

Register plain("product_column_major", [](Call& call) { by_panels(call, find_kernel("product")); });
Register transposed("transposed_product_column_major",
                    [](Call& call) { by_panels(call, find_kernel("transposed_product")); });

}  // namespace
}  // namespace jsparse
