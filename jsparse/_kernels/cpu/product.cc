// Compressed @ dense. Arguments: (indptr, indices, values, dense).
#include "csr.h"

namespace jsparse {
namespace {

template <class I, class T>
void times_vector(Csr<I> a, const T* values, const T* x, T* y, Range rows) {
  for (int64_t i = rows.begin, p = a.indptr[i]; i < rows.end; ++i) {
    int64_t end = a.indptr[i + 1];
    T even{}, odd{};
    for (; p + 1 < end; p += 2) {
      even += times(values[p], x[a.indices[p]]);
      odd += times(values[p + 1], x[a.indices[p + 1]]);
    }
    if (p < end) even += times(values[p], x[a.indices[p]]), ++p;
    y[i] = even + odd;
  }
}

// kWidth real columns of the result, each row of them held in registers. A complex row is summed
// once with the values' real parts and once with their imaginary parts, so the loop needs no shuffle.
template <int kBytes, int kWidth, class I, class T, class R>
void times_tile(Csr<I> a, const T* values, const R* x, R* y, int64_t stride, Range rows) {
  constexpr int kLanes = std::min<int>(kWidth, kBytes / sizeof(R)), kVectors = kWidth / kLanes;
  using V = Vector<R, kLanes>;
  for (int64_t i = rows.begin, p = a.indptr[i]; i < rows.end; ++i) {
    V real[kVectors] = {}, imag[kVectors] = {};
    for (int64_t end = a.indptr[i + 1]; p < end; ++p) {
      const R* from = x + a.indices[p] * stride;
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        real[v] += std::real(values[p]) * load<V>(from + v * kLanes);
        if constexpr (kIsComplex<T>) imag[v] += std::imag(values[p]) * load<V>(from + v * kLanes);
      }
    }
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      if constexpr (kIsComplex<T>)
        for (int j = 0; j < kLanes; j += 2) real[v][j] -= imag[v][j + 1], real[v][j + 1] += imag[v][j];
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

Register gather("gather", [](Call& call) {
  with_inexact(call.in[0], call.in[2], [&]<class I, class T>() {
    using R = decltype(std::real(T{}));
    const Array &x = call.in[3], &y = call.out[0];
    Csr<I> a(call.in[0], call.in[1], x.dims[0]);
    const T* values = call.in[2].as<T>();
    int64_t k = x.dims[1], tasks = tasks_for(a.work() * (1 + k / 16), 2 * kGrain);
    call.pool.run(tasks, [&](int64_t task, int) {
      Range rows = a.part(task, tasks);
      vectorised([&]<int kBytes>() {
        constexpr int kWidest = (kIsComplex<T> ? 4 : 8) * kBytes / sizeof(R);
        if (k == 1) times_vector(a, values, x.as<T>(), y.as<T>(), rows);
        else times_matrix<kBytes, kWidest>(a, values, x.as<R>(), y.as<R>(), 0, k * sizeof(T) / sizeof(R), rows);
      });
    });
  });
});

}  // namespace
}  // namespace jsparse
