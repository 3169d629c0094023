// Sparse @ dense in bfloat16, summed in float32.
#include <bit>

#include "products/edges.h"
#include "products/rows.h"
#include "runtime/binder.h"

namespace jsparse {
namespace {

// A bfloat16 is the high half of a float32, so a word holds two columns, which are summed apart.
template <int kBytes, int kWords, class I>
void times_tile(Csr<I> a, const Bfloat16* values, const uint32_t* x, uint32_t* y, int64_t stride,
                Range rows) {
  constexpr int kLanes = std::min(kWords, kBytes / 4), kVectors = kWords / kLanes;
  using V = Vector<float, kLanes>;
  using Bits = Vector<uint32_t, kLanes>;
  // To the nearest even. A NaN here came from bfloat16 or is the default one, so its low half is empty.
  auto rounded = [](V sum) { return Bits(sum) + 0x7fff + (Bits(sum) >> 16 & 1); };
  bool far = a.columns * stride * 4 > kCacheBytes;
  for (int64_t i = rows.begin, last = a.indptr[rows.end] - 1, p = a.indptr[i]; i < rows.end; ++i) {
    V low[kVectors] = {}, high[kVectors] = {};
    for (int64_t end = a.indptr[i + 1]; p < end; ++p) {
      if (far) prefetch(x, a.indices[std::min(p + 32, last)], stride, kWords);
      float value = std::bit_cast<float>(uint32_t(values[p]) << 16);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        Bits words = load<Bits>(x + a.indices[p] * stride + v * kLanes);
        low[v] += value * V(words << 16);
        high[v] += value * V(words & 0xffff0000);
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v)
      store(y + i * stride + v * kLanes, rounded(low[v]) >> 16 | (rounded(high[v]) & 0xffff0000));
  }
}

// Covers words [start, k) with tiles. The last one moves back to end at k, so none is partial.
template <int kBytes, int kWords, class I>
void times_matrix(const Csr<I>& a, const Bfloat16* values, const uint32_t* x, uint32_t* y, int64_t start,
                  int64_t k, Range rows) {
  for (; kWords <= k && (k - start > kWords / 2 || (kWords == 4 && start < k)); start += kWords) {
    int64_t first = std::min(start, k - kWords);
    times_tile<kBytes, kWords>(a, values, x + first, y + first, k, rows);
  }
  if constexpr (kWords > 4)
    if (start < k) times_matrix<kBytes, kWords / 2>(a, values, x, y, start, k, rows);
}

template <class I>
void product_bfloat16(const Pool& pool, Leaves<I> a, Span<const Bfloat16> values, Matrix<const Bfloat16> x,
                      PairOrder, Matrix<Bfloat16> y) {
  if (x.columns < 8 || x.columns % 2)
    throw std::invalid_argument("x needs an even number of columns, and at least 8");
  int64_t words = x.columns / 2;
  const uint32_t* from = reinterpret_cast<const uint32_t*>(x.data);
  for_rows<I>(pool, a, y.rows, x.rows, 1 + words / 8, [&](const Rows<I>& part) {
    uint32_t* to = reinterpret_cast<uint32_t*>(y.row(part.first_row));
    vectorised([&]<int kBytes>() {
      times_matrix<kBytes, kBytes>(part.a, values.data + part.first_slot, from, to, 0, words, part.rows);
    });
  });
}
Register product_bfloat16_kernel("product_bfloat16", JSPARSE_TEMPLATE(product_bfloat16), kIndices);

}  // namespace
}  // namespace jsparse
