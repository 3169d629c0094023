// Softmax along the rows of a float32 matrix of blocks, and its derivative.
#include <cmath>

#include "runtime/binder.h"
#include "runtime/csr.h"

namespace jsparse {
namespace {

template <int kLanes>
using Floats = Vector<float, kLanes>;

// e^x for x <= 0, as 2^n e^r with a Taylor series for the small r. It is 0 where that would be subnormal.
template <int kLanes>
Floats<kLanes> exponential(Floats<kLanes> x) {
  using V = Floats<kLanes>;
  using Bits = Vector<uint32_t, kLanes>;
  constexpr float kRound = 3 << 22;  // Adding this leaves the nearest integer in the lowest bits.
  V shifted = x * 1.44269504f + kRound, n = shifted - kRound;
  V r = x - n * 0.693359375f + n * 2.12194440e-4f;  // The logarithm of 2 in two parts, the first exact.
  V series = r * (1.f / 5040) + 1.f / 720;
  for (float term : {1.f / 120, 1.f / 24, 1.f / 6, .5f, 1.f, 1.f}) series = series * r + term;
  Bits power = (load<Bits>(&shifted) + 127) << 23;
  return x < -87.f ? V{} : series * load<V>(&power);
}

template <int kLanes, class F>
float fold(Floats<kLanes> v, F f) {
  if constexpr (kLanes == 1) {
    return v;
  } else {
    using Half = Floats<kLanes / 2>;
    const float* lanes = reinterpret_cast<const float*>(&v);
    return fold<kLanes / 2>(f(load<Half>(lanes), load<Half>(lanes + kLanes / 2)), f);
  }
}

// One row of the matrix, which is `width` cells in each of some blocks.
struct Row {
  int64_t begin, end, stride, width;

  template <int kLanes, class F>
  void each(F f) const {
    for (int64_t block = begin; block < end; block += stride)
      for (int64_t p = block; p < block + width; p += kLanes) f(p);
  }

  // The sum of the vectors f(p). A few blocks at a time go into a double, so that a long row loses nothing.
  template <int kLanes, class F>
  float sum(F f) const {
    constexpr int64_t kBlocks = 32;
    double total = 0;
    for (int64_t first = begin; first < end; first += kBlocks * stride) {
      Row piece{first, std::min(first + kBlocks * stride, end), stride, width};
      Floats<kLanes> lanes{};
      piece.each<kLanes>([&](int64_t p) JSPARSE_INLINE { lanes += f(p); });
      total += fold<kLanes>(lanes, std::plus());
    }
    return float(total);
  }
};

// Calls f.operator()<kLanes>(row) for every row, with the most lanes that divide a block's width.
// It zeroes the padding of `out`.
template <class I, class F>
void for_matrix_rows(const Pool& pool, Span<const I> indptr, Matrices<float> out, F f) {
  int64_t width = out.columns, cells = out.rows * width;
  Csr<I> a = Csr<I>::runs(indptr, out.count);
  std::fill(out[a.nnz], out[out.count], 0.f);
  int64_t tasks = tasks_for(a.work() * cells, 4 * kGrain);
  pool.run(tasks, [&](int64_t task, int) {
    Range r = a.bounded(balanced(a.rows, task, tasks, [&](int64_t i) { return a.indptr[i] + i; }));
    vectorised([&]<int kBytes>() {
      for (int64_t i = r.begin; i < r.end; ++i)
        for (int64_t within = 0; within < cells; within += width) {
          Row row{a.indptr[i] * cells + within, a.indptr[i + 1] * cells, cells, width};
          if (width % (kBytes / 4) == 0)
            f.template operator()<kBytes / 4>(row);
          else if (width % 4 == 0)
            f.template operator()<4>(row);
          else
            f.template operator()<1>(row);
        }
    });
  });
}

// An empty `mask` allows every cell.
template <class I>
void block_softmax(const Pool& pool, Span<const I> indptr, Matrices<const float> blocks,
                   Array<const uint8_t, 1, 3> mask, Matrices<float> result) {
  const float* scores = blocks.data;
  const uint8_t* allowed = mask.size ? mask.data : nullptr;
  float* out = result.data;
  for_matrix_rows(pool, indptr, result, [=]<int kLanes>(Row row) JSPARSE_INLINE {
    using V = Floats<kLanes>;
    auto if_allowed = [=](int64_t p, V yes, V no) {
      if (!allowed) return yes;
      int32_t flags[kLanes];
      for (int lane = 0; lane < kLanes; ++lane) flags[lane] = allowed[p + lane];
      return load<Vector<int32_t, kLanes>>(flags) != 0 ? yes : no;
    };
    auto larger = [](auto a, auto b) { return a > b ? a : b; };
    V highest = V{} - INFINITY;
    row.each<kLanes>(
        [&](int64_t p) { highest = larger(highest, if_allowed(p, load<V>(scores + p), V{} - INFINITY)); });
    float shift = fold<kLanes>(highest, larger);
    float total = row.sum<kLanes>([&](int64_t p) {
      V weight = if_allowed(p, exponential<kLanes>(load<V>(scores + p) - shift), V{});
      store(out + p, weight);
      return weight;
    });
    float scale = 1 / total;
    row.each<kLanes>([&](int64_t p) { store(out + p, if_allowed(p, load<V>(out + p) * scale, V{})); });
  });
}
Register block_softmax_kernel("block_softmax", JSPARSE_TEMPLATE(block_softmax), kIndices);

// Where a weight is 0, the tangent plays no part.
template <class I>
void softmax_tangent(const Pool& pool, Span<const I> indptr, Matrices<const float> softmax,
                     Matrices<const float> change, Matrices<float> result) {
  const float *weights = softmax.data, *tangent = change.data;
  float* out = result.data;
  for_matrix_rows(pool, indptr, result, [=]<int kLanes>(Row row) JSPARSE_INLINE {
    using V = Floats<kLanes>;
    auto weighted = [=](int64_t p, float less) {
      V weight = load<V>(weights + p);
      return weight != 0 ? weight * (load<V>(tangent + p) - less) : V{};
    };
    float mean = row.sum<kLanes>([&](int64_t p) { return weighted(p, 0); });
    row.each<kLanes>([&](int64_t p) { store(out + p, weighted(p, mean)); });
  });
}
Register softmax_tangent_kernel("block_softmax_tangent", JSPARSE_TEMPLATE(softmax_tangent), kIndices);

}  // namespace
}  // namespace jsparse
