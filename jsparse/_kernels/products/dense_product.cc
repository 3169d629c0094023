// Sparse @ dense, row by row.
#include "products/dense_product.h"

#include <array>

#include "products/rows.h"
#include "runtime/binder.h"

namespace jsparse {
namespace {

template <class I, class T>
void row_by_row(const Csr<I>& a, const T* values, const T* x, T* y, Range rows) {
  const I* indices = a.indices;
  for (int64_t i = rows.begin; i < rows.end; ++i) {
    auto [p, end] = a.row(i);
    T sum{};
    if constexpr (!kIsComplex<T>) {
      Vector<T, 4> sums{};
      for (; p + 4 <= end; p += 4) sums += four_terms(indices + p, values + p, x);
      sum = (sums[0] + sums[2]) + (sums[1] + sums[3]);
    }
    for (; p < end; ++p) sum += times(values[p], x[indices[p]]);
    y[i] = sum;
  }
}

// Sums the terms of 4n rows with masked vectors, so that no branch depends on a short row's length.
template <int kLanes, class I, class T>
void sum_rows(const I* indptr, const T* terms, T* y, Range rows) {
  using V = Vector<T, kLanes>;
  using Lane = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
  static constexpr auto kMasks = [] {
    std::array<Lane, 2 * kLanes> masks{};
    std::fill_n(masks.begin(), kLanes, -1);
    return masks;
  }();
  auto row = [&, first = indptr[rows.begin]](int64_t i) {
    const T* from = terms + (indptr[i] - first);
    int64_t size = indptr[i + 1] - indptr[i];
    V sum{};
    for (; size > kLanes; size -= kLanes) {
      sum += load<V>(from);
      from += kLanes;
    }
    return sum + V(load<Vector<Lane, kLanes>>(from) & load<Vector<Lane, kLanes>>(&kMasks[kLanes - size]));
  };
  for (int64_t i = rows.begin; i < rows.end; i += 4)
    store(y + i, sum_each<T, kLanes>(row(i), row(i + 1), row(i + 2), row(i + 3)));
}

template <int kBytes, class I, class T>
void times_vector(Csr<I> a, const T* values, const T* x, T* y, Range rows) {
  constexpr int64_t kRows = 64, kTerms = 32 * kRows;
  if constexpr (!kIsComplex<T>) {
    T terms[kTerms + 16];
    int64_t task_size = a.entries(rows).size();
    for (; rows.size() >= kRows; rows.begin += kRows) {
      Range block{rows.begin, rows.begin + kRows}, e = a.entries(block);
      if (e.size() > kTerms) {
        row_by_row(a, values, x, y, block);
        continue;
      }
      int64_t j = 0;
      for (; j + 16 <= e.size(); j += 16) {
        // The next task's indices, so that its check need not wait for memory.
        prefetch<2>(a.indices, e.begin + j + task_size, 1, 16);
        prefetch(values, e.begin + j + 512, 1, 16);
#pragma GCC unroll 4
        for (int64_t at = j; at < j + 16; at += 4)
          store(terms + at, four_terms(a.indices + e.begin + at, values + e.begin + at, x));
      }
      for (; j + 4 <= e.size(); j += 4)
        store(terms + j, four_terms(a.indices + e.begin + j, values + e.begin + j, x));
      for (; j < e.size(); ++j) terms[j] = values[e.begin + j] * x[a.indices[e.begin + j]];
      if (e.size() <= 3 * kRows)
        sum_rows<4>(a.indptr, terms, y, block);
      else if (e.size() <= 7 * kRows || kBytes < 64)
        sum_rows<std::max<int>(4, std::min(kBytes, 32) / sizeof(T))>(a.indptr, terms, y, block);
      else
        sum_rows<std::max<int>(4, kBytes / sizeof(T))>(a.indptr, terms, y, block);
    }
  }
  row_by_row(a, values, x, y, rows);
}

// kWidth real columns of the result, each row of them held in registers. A complex row is summed
// once with the values' real parts and once with their imaginary parts, so the loop needs no shuffle.
template <int kBytes, int kWidth, class I, class T, class R>
void times_tile(Csr<I> a, const T* values, const R* x, R* y, int64_t stride, Range rows) {
  constexpr int kLanes = std::min<int>(kWidth, kBytes / sizeof(R)), kVectors = kWidth / kLanes;
  constexpr int kSoon = kWidth * sizeof(R) > 64 ? 24 : 48;
  using V = Vector<R, kLanes>;
  bool far = a.columns * stride * int64_t(sizeof(R)) > kCacheBytes;
  for (int64_t i = rows.begin, last = a.indptr[rows.end] - 1, p = a.indptr[i]; i < rows.end; ++i) {
    V real[kVectors] = {}, imag[kVectors] = {};
    int64_t end = a.indptr[i + 1];
    auto row = [&](int64_t q) {
      if (far) prefetch(x, a.indices[std::min(q + kSoon, last)], stride, kWidth);
      return x + a.indices[q] * stride;
    };
    // One sum would wait on each addition in turn.
    if constexpr (kVectors == 1 && !kIsComplex<T>) {
      if (end - p >= 16) {
        V sums[4] = {};
        for (; p + 4 <= end; p += 4)
          for (int j = 0; j < 4; ++j) sums[j] += values[p + j] * load<V>(row(p + j));
        real[0] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
      }
    }
    for (; p < end; ++p) {
      const R* from = row(p);
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        real[v] += std::real(values[p]) * load<V>(from + v * kLanes);
        if constexpr (kIsComplex<T>) imag[v] += std::imag(values[p]) * load<V>(from + v * kLanes);
      }
    }
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      if constexpr (kIsComplex<T>)
        for (int j = 0; j < kLanes; j += 2) {
          real[v][j] -= imag[v][j + 1];
          real[v][j + 1] += imag[v][j];
        }
      store(y + i * stride + v * kLanes, real[v]);
    }
  }
}

// Covers columns [start, k) with tiles. The last one moves back to end at k, so none is partial.
template <int kBytes, int kWidth, class I, class T, class R>
void times_matrix(const Csr<I>& a, const T* values, const R* x, R* y, int64_t start, int64_t k, Range rows) {
  for (; kWidth <= k && (k - start > kWidth / 2 || (kWidth == 2 && start < k)); start += kWidth) {
    int64_t first = std::min(start, k - kWidth);
    times_tile<kBytes, kWidth>(a, values, x + first, y + first, k, rows);
  }
  if constexpr (kWidth > 2)
    if (start < k) times_matrix<kBytes, kWidth / 2>(a, values, x, y, start, k, rows);
}

template <class I, class T>
void multiply(const Csr<I>& a, const T* values, const T* x, T* y, int64_t k, Range rows) {
  using R = RealOf<T>;
  vectorised([&]<int kBytes>() {
    constexpr int kWidest = (kIsComplex<T> ? 4 : 8) * kBytes / sizeof(R);
    if (k == 1)
      times_vector<kBytes>(a, values, x, y, rows);
    else
      times_matrix<kBytes, kWidest>(a, values, reinterpret_cast<const R*>(x), reinterpret_cast<R*>(y), 0,
                                    k * sizeof(T) / sizeof(R), rows);
  });
}

// In single precision, a row with more entries than this would lose too much to rounding.
constexpr int64_t kLongRow = 1024;

// The first long row among `rows`, or their end.
template <class I>
int64_t next_long_row(const Csr<I>& a, Range rows) {
  constexpr int64_t kRows = 32;
  for (int64_t start = rows.begin; start < rows.end; start += kRows) {
    Range block{start, std::min(start + kRows, rows.end)};
    if (a.entries(block).size() <= kLongRow) continue;
    for (int64_t i = block.begin; i < block.end; ++i)
      if (a.row(i).size() > kLongRow) return i;
  }
  return rows.end;
}

// Multiplies short pieces of row i as if each were a row, and adds those up in double precision.
template <class I, class T>
void multiply_long_row(const Csr<I>& a, const T* values, const T* x, T* y, int64_t k, int64_t i) {
  constexpr int64_t kPieces = 16, kEntries = 64;
  std::vector<T> pieces(kPieces * k);
  std::vector<Wide<T>> totals(k);
  for (auto [p, end] = a.row(i); p < end;) {
    I indptr[kPieces + 1] = {I(p)};
    int64_t count = 0;
    while (count < kPieces && p < end) {
      p = std::min(p + kEntries, end);
      indptr[++count] = I(p);
    }
    multiply(Csr<I>(indptr, a.indices, count, a.columns), values, x, pieces.data(), k, {0, count});
    vectorised([&]<int>() {
      for (int64_t piece = 0; piece < count; ++piece)
        for (int64_t j = 0; j < k; ++j) totals[j] += Wide<T>(pieces[piece * k + j]);
    });
  }
  for (int64_t j = 0; j < k; ++j) y[i * k + j] = T(totals[j]);
}

}  // namespace

template <class I, class T>
void product(const Pool& pool, Leaves<I> a, Span<const T> values, Matrix<const T> x, PairOrder, Matrix<T> y) {
  constexpr bool kIsSingle = sizeof(std::real(T{})) == 4;
  int64_t k = x.columns;
  for_rows<I>(pool, a, y.rows, x.rows, 1 + k / 16, [&](const Rows<I>& part) {
    const T* from = values.data + part.first_slot;
    T* to = y.row(part.first_row);
    for (Range rest = part.rows; rest.begin < rest.end;) {
      int64_t stop = kIsSingle ? next_long_row(part.a, rest) : rest.end;
      multiply(part.a, from, x.data, to, k, {rest.begin, stop});
      if (stop < rest.end) multiply_long_row(part.a, from, x.data, to, k, stop);
      rest.begin = stop + 1;
    }
  });
}
Register product_kernel("product", JSPARSE_TEMPLATE(product), kIndices, kInexact);

template DenseProduct<int32_t, float> product;
template DenseProduct<int32_t, double> product;
template DenseProduct<int32_t, c64> product;
template DenseProduct<int32_t, c128> product;
template DenseProduct<int64_t, float> product;
template DenseProduct<int64_t, double> product;
template DenseProduct<int64_t, c64> product;
template DenseProduct<int64_t, c128> product;

}  // namespace jsparse
