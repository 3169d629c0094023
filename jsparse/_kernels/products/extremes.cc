// For each row i and column c of the result, the largest or smallest of value * x[j, c] over the row's
// entries; and the derivatives, which need only the slot of each winner. The pattern is compressed.
#include "products/rows.h"
#include "products/scatter_edges.h"
#include "runtime/binder.h"

namespace jsparse {
namespace {

// kWidth columns of the result, and of the winners if they are wanted. The first entry wins a tie,
// and a NaN wins over a number.
template <int kBytes, int kWidth, bool kWinners, class I, class T>
void largest_in_tile(Csr<I> a, const T* values, T sign, const T* x, T* y, I* winners, int64_t stride,
                     Range rows) {
  constexpr int kLanes = std::min<int>(kWidth, kBytes / sizeof(T)), kVectors = kWidth / kLanes;
  using V = Vector<T, kLanes>;
  using Lane = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
  using Places = Vector<Lane, kLanes>;
  bool far = a.columns * stride * int64_t(sizeof(T)) > kCacheBytes;
  for (int64_t i = rows.begin, last = a.indptr[rows.end] - 1; i < rows.end; ++i) {
    auto [start, end] = a.row(i);
    V best[kVectors] = {};
    Places places[kVectors] = {};
    for (int64_t p = start; p < end; ++p) {
      if (far) prefetch(x, a.indices[std::min(p + 24, last)], stride, kWidth);
      const T* from = x + a.indices[p] * stride;
      T scale = sign * values[p];
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        V term = scale * load<V>(from + v * kLanes);
        if (p == start) {
          best[v] = term;
          continue;
        }
        // Nothing beats a NaN. This takes two steps, since GCC joins AVX-512 comparisons lane by lane.
        V rival = best[v] == best[v] ? term : V{} - 1, bar = best[v] == best[v] ? best[v] : V{};
        best[v] = rival <= bar ? best[v] : term;
        if (kWinners) places[v] = rival <= bar ? places[v] : Places{} + Lane(p - start);
      }
    }
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      store(y + i * stride + v * kLanes, start < end ? sign * best[v] : V{});
      Lane lanes[kLanes];
      store(lanes, places[v]);
      for (int j = 0; kWinners && j < kLanes; ++j)
        winners[i * stride + v * kLanes + j] = I(lanes[j]) + I(start < end ? start : -1);
    }
  }
}

template <int kBytes, int kWidth, bool kWinners, class I, class T>
void largest(const Csr<I>& a, const T* values, T sign, const T* x, T* y, I* winners, int64_t start, int64_t k,
             Range rows) {
  for (; start + kWidth <= k; start += kWidth)
    largest_in_tile<kBytes, kWidth, kWinners>(a, values, sign, x + start, y + start,
                                              kWinners ? winners + start : nullptr, k, rows);
  if constexpr (kWidth > 1)
    largest<kBytes, std::max(1, kWidth / 4), kWinners>(a, values, sign, x, y, winners, start, k, rows);
}

// An empty row gets 0, and -1 as its winner.
template <class I, class T>
void extremes(const Pool& pool, Csr<I> a, Span<const T> values, Matrix<const T> x, bool smallest, Matrix<T> y,
              Optional<Matrix<I>> winners) {
  a.columns = x.rows;
  int64_t k = x.columns;
  T sign = smallest ? -1 : 1;
  for_rows<I>(pool, a, 1 + k / 16, [&](const Rows<I>& part) {
    vectorised([&]<int kBytes>() {
      constexpr int kWidest = 4 * kBytes / sizeof(T);
      if (winners.data)
        largest<kBytes, kWidest, true>(part.a, values.data, sign, x.data, y.data, winners.data, 0, k,
                                       part.rows);
      else
        largest<kBytes, kWidest, false>(part.a, values.data, sign, x.data, y.data, winners.data, 0, k,
                                        part.rows);
    });
  });
}
Register extremes_kernel("extremes", JSPARSE_TEMPLATE(extremes), kIndices, kReals);

// out[slot] = the sum of left[row, c] * right[column, c] over the c that it won.
template <class I, class T>
void won_sampled(const Pool& pool, Csr<I> pattern, Matrix<const I> winning_slots, Matrix<const T> left,
                 Matrix<const T> right, Span<T> result) {
  pattern.columns = right.rows;
  const I* winners = winning_slots.data;
  const T *g = left.data, *x = right.data;
  T* out = result.data;
  int64_t k = left.columns;
  std::fill_n(out, result.size, T{});
  for_rows<I>(pool, pattern, 1 + k / 16, [&](const Rows<I>& part) {
    vectorised([=, a = part.a, rows = part.rows]<int>() {
      constexpr int kLanes = 8;
      for_each_entry(a, rows, [=, last = a.indptr[rows.end] - 1](int64_t p, int64_t i, int64_t j) {
        prefetch(x, a.indices[std::min<int64_t>(p + 16, last)], k, k);
        using V = Vector<T, kLanes>;
        using Lanes = Vector<std::conditional_t<sizeof(T) == 4, int32_t, int64_t>, kLanes>;
        V sums{};
        int64_t c = 0;
        for (; c + kLanes <= k; c += kLanes) {
          auto won = __builtin_convertvector(load<Vector<I, kLanes>>(winners + i * k + c) == I(p), Lanes);
          sums += V(won & Lanes(load<V>(g + i * k + c) * load<V>(x + j * k + c)));
        }
        Vector<T, 4> four = fold_to_four<T, kLanes>(sums);
        T sum = (four[0] + four[2]) + (four[1] + four[3]);
        for (; c < k; ++c) sum += winners[i * k + c] == p ? g[i * k + c] * x[j * k + c] : 0;
        out[p] = sum;
      });
    });
  });
}
Register won_sampled_kernel("won_sampled", JSPARSE_TEMPLATE(won_sampled), kIndices, kReals);

// out[column, c] += value * g[row, c], for the c that an entry won.
template <class I, class T>
void won_transposed(const Pool& pool, Csr<I> a, Matrix<const I> winners, Span<const T> values,
                    Matrix<const T> g, Matrix<T> result) {
  T* out = result.data;
  int64_t n = result.rows, k = result.columns;
  a.columns = n;
  CompressedEdges<I> edges{a};
  int64_t owners = std::min<int64_t>(pool.threads, tasks_for(edges.slots() * (1 + k / 16)));
  auto clear = [=](int64_t, Range r) { std::fill_n(out + r.begin * k, r.size() * k, T{}); };
  scatter_edges(pool, edges, n, 1, owners, clear, [=](int64_t, const Edge* block, int64_t count) {
    vectorised([=]<int>() {
      using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
      for (const Edge* e = block; e < block + count; ++e) {
        prefetch(out, e[kAhead].column, k, k);
        T* __restrict to = out + e->column * k;
        T value = values[e->slot];
        I slot = I(e->slot);
        for (int64_t c = 0, at = e->row * k; c < k; ++c)
          to[c] += std::bit_cast<T>(std::bit_cast<Bits>(value * g.data[at + c]) &
                                    -Bits(winners.data[at + c] == slot));
      }
    });
  });
}
Register won_transposed_kernel("won_transposed", JSPARSE_TEMPLATE(won_transposed), kIndices, kReals);

}  // namespace
}  // namespace jsparse
