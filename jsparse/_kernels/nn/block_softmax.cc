// Softmax along the rows of a float32 matrix of blocks, and its derivative.
#include <cmath>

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
// Arguments: (indptr, ...). The result has the blocks' shape, and its padding is zeroed.
template <class F>
void for_matrix_rows(Call& call, F f) {
  const Array& out = call.out[0];
  int64_t height = out.dims[1], width = out.dims[2], cells = height * width;
  with_index(call.in[0], [&]<class I>() {
    Csr<I> a(call.in[0], view<I>(nullptr, out.dims[0]), 0);
    std::fill(out.as<float>() + a.nnz * cells, out.as<float>() + out.size, 0.f);
    int64_t tasks = tasks_for(a.work() * cells, 4 * kGrain);
    call.pool.run(tasks, [&](int64_t task, int) {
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
  });
}

// Arguments: (indptr, scores, allowed), where `allowed` is empty if all are.
Register softmax("block_softmax", [](Call& call) {
  const float* scores = call.in[1].as<float>();
  const uint8_t* allowed = call.in[2].size ? call.in[2].as<uint8_t>() : nullptr;
  float* out = call.out[0].as<float>();
  for_matrix_rows(call, [=]<int kLanes>(Row row) JSPARSE_INLINE {
    using V = Floats<kLanes>;
    auto if_allowed = [=](int64_t p, V yes, V no) {
      if (!allowed) return yes;
      int32_t flags[kLanes];
      for (int lane = 0; lane < kLanes; ++lane) flags[lane] = allowed[p + lane];
      return load<Vector<int32_t, kLanes>>(flags) != 0 ? yes : no;
    };
    auto larger = [](auto a, auto b) { return a > b ? a : b; };
    V most = V{} - INFINITY;
    row.each<kLanes>(
        [&](int64_t p) { most = larger(most, if_allowed(p, load<V>(scores + p), V{} - INFINITY)); });
    float shift = fold<kLanes>(most, larger);
    float total = row.sum<kLanes>([&](int64_t p) {
      V weight = if_allowed(p, exponential<kLanes>(load<V>(scores + p) - shift), V{});
      store(out + p, weight);
      return weight;
    });
    float scale = 1 / total;
    row.each<kLanes>([&](int64_t p) { store(out + p, if_allowed(p, load<V>(out + p) * scale, V{})); });
  });
});

// Arguments: (indptr, weights, tangent). Where a weight is 0, the tangent plays no part.
Register tangent("block_softmax_tangent", [](Call& call) {
  const float *weights = call.in[1].as<float>(), *tangent = call.in[2].as<float>();
  float* out = call.out[0].as<float>();
  for_matrix_rows(call, [=]<int kLanes>(Row row) JSPARSE_INLINE {
    using V = Floats<kLanes>;
    auto weighted = [=](int64_t p, float less) {
      V weight = load<V>(weights + p);
      return weight != 0 ? weight * (load<V>(tangent + p) - less) : V{};
    };
    float mean = row.sum<kLanes>([&](int64_t p) { return weighted(p, 0); });
    row.each<kLanes>([&](int64_t p) { store(out + p, weighted(p, mean)); });
  });
});

}  // namespace
}  // namespace jsparse
