// Pooling rows of features. Row i of `slots` lists the outputs whose windows hold input i.
#include <bit>
#include <numeric>

#include "runtime/binder.h"
#include "runtime/memory.h"
#include "runtime/simd.h"

namespace jsparse {
namespace {

// The inputs of each window, rising.
template <class I>
class Windows {
 public:
  Windows(Matrix<const I> slots, int64_t outputs) : starts_(outputs + 2), inputs_(slots.size() + 1) {
    for (int64_t p = 0; p < slots.size(); ++p)
      if (within(slots.data[p], outputs)) ++starts_[slots.data[p] + 2];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (int64_t i = 0; i < slots.rows; ++i)
      for (I o : std::span(slots.row(i), slots.columns))
        if (within(o, outputs)) inputs_[starts_[o + 1]++] = I(i);
  }

  std::span<const I> operator[](int64_t o) const {
    return {inputs_.get() + starts_[o], inputs_.get() + starts_[o + 1]};
  }

 private:
  std::vector<int64_t> starts_;
  Scratch<I> inputs_;
};

// If they are given, an input counts only in the channels where it equals its window's extreme.
template <class T>
struct Ties {
  Optional<Matrix<const T>> inputs, extremes;

  static Ties bind(Optional<Matrix<const T>> inputs, Optional<Matrix<const T>> extremes) {
    return {inputs, extremes};
  }

  // Adds the terms that count, for input i and output o.
  template <class Sum>
  JSPARSE_INLINE void add(int64_t i, int64_t o, const T* terms, int64_t width, Sum* __restrict sums) const {
    if (!inputs.data) {
      for (int64_t c = 0; c < width; ++c) sums[c] += terms[c];
      return;
    }
    const T *input = inputs.row(i), *extreme = extremes.row(o);
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    // A mask, since GCC would branch on a choice between floats.
    for (int64_t c = 0; c < width; ++c)
      sums[c] += std::bit_cast<T>(std::bit_cast<Bits>(terms[c]) & -Bits(input[c] == extreme[c]));
  }
};

// Calls f(rows) in parallel, compiled for the instruction set.
template <class T, class F>
void for_runs_of_rows(const Pool& pool, Matrix<T> out, F f) {
  auto run = [&](Range r) { vectorised([&]<int>() { f(r); }); };
  pool.ranges(out.rows, run, 1 + 4 * kGrain / (out.columns + 1));
}

// With `mean`, each sum is divided by the number of inputs in its window.
template <class I, class T>
void pool_sums(const Pool& pool, Matrix<const I> slots, Matrix<const T> values, Ties<T> ties, bool mean,
               Matrix<T> out) {
  Windows<I> windows(slots, out.rows);
  for_runs_of_rows(pool, out, [&, out](Range r) JSPARSE_INLINE {
    std::vector<double> sums(out.columns);  // A window may be the whole grid.
    for (int64_t o = r.begin; o < r.end; ++o) {
      for (I i : windows[o]) ties.add(i, o, values.row(i), out.columns, sums.data());
      double scale = mean && windows[o].size() > 1 ? 1.0 / windows[o].size() : 1;
      for (int64_t c = 0; c < out.columns; ++c) out.row(o)[c] = T(scale * std::exchange(sums[c], 0));
    }
  });
}
Register sums_kernel("pool_sums", JSPARSE_TEMPLATE(pool_sums), kIndices, kReals);

template <class I, class T>
void pool_spread(const Pool& pool, Matrix<const I> slots, Matrix<const T> values, Ties<T> ties,
                 Matrix<T> out) {
  for_runs_of_rows(pool, out, [&, out](Range r) JSPARSE_INLINE {
    std::fill(out.row(r.begin), out.row(r.end), T{});
    for (int64_t i = r.begin; i < r.end; ++i)
      for (I o : std::span(slots.row(i), slots.columns))
        if (within(o, values.rows)) ties.add(i, o, values.row(o), out.columns, out.row(i));
  });
}
Register spread_kernel("pool_spread", JSPARSE_TEMPLATE(pool_spread), kIndices, kReals);

template <class I, class T>
void pool_maxima(const Pool& pool, Matrix<const I> slots, Matrix<const T> values, Matrix<T> out) {
  Windows<I> windows(slots, out.rows);
  for_runs_of_rows(pool, out, [&, out](Range r) JSPARSE_INLINE {
    for (int64_t o = r.begin; o < r.end; ++o) {
      T* __restrict best = out.row(o);
      std::fill_n(best, out.columns, windows[o].empty() ? 0 : -std::numeric_limits<T>::infinity());
      for (I i : windows[o]) {
        const T* x = values.row(i);
        for (int64_t c = 0; c < out.columns; ++c)
          best[c] = (x[c] > best[c]) | (x[c] != x[c]) ? x[c] : best[c];
      }
    }
  });
}
Register maxima_kernel("pool_maxima", JSPARSE_TEMPLATE(pool_maxima), kIndices, kReals);

}  // namespace
}  // namespace jsparse
