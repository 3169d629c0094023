// LU with partial pivoting in double precision, for a matrix that a plan's pivots do not suit.
// Its factors have no static size, so they last for one call. See repivot.py.
//
// It goes row by row, so it factors the transpose M of the matrix, column by column.
#include <cmath>
#include <queue>

#include "runtime/binder.h"
#include "runtime/csr.h"

namespace jsparse {
namespace {

// The plan's pivot stays if it is at least this share of the largest, which keeps the fill low.
constexpr double kThreshold = 0.1;

template <class T>
struct Columns {
  std::vector<int64_t> starts{0};
  std::vector<int32_t> rows;
  std::vector<T> values;

  void add(int32_t row, T value) {
    rows.push_back(row);
    values.push_back(value);
  }
  void end_column() { starts.push_back(rows.size()); }
  template <class F>
  void each(int64_t j, F f) const {
    for (int64_t p = starts[j]; p < starts[j + 1]; ++p) f(rows[p], values[p]);
  }
};

template <class T>
class Lu {
 public:
  using Dense = std::vector<T>;
  bool singular = false;

  Lu(Columns<T> matrix, const int32_t* order, const int32_t* preferred)
      : n_(matrix.starts.size() - 1), m_(std::move(matrix)), order_(order), scales_(n_), step_of_(n_, -1) {
    for (size_t p = 0; p < m_.rows.size(); ++p)
      scales_[m_.rows[p]] = std::max(scales_[m_.rows[p]], std::abs(m_.values[p]));
    for (double& scale : scales_) scale = scale > 0 ? std::ldexp(1.0, -std::ilogb(scale)) : 1;
    Dense x(n_);
    std::vector<int64_t> seen_at(n_, -1);
    for (int64_t k = 0; k < n_ && !singular; ++k) eliminate(k, preferred[k], x, seen_at);
  }

  // The solution with M, or with the matrix itself, after a step of refinement.
  Dense solve(const Dense& b, bool with_m) const {
    Dense x = substitute(b, with_m), residual = b;
    for (int64_t j = 0; j < n_; ++j)
      m_.each(j, [&](int32_t i, T value) { residual[with_m ? i : j] -= value * x[with_m ? j : i]; });
    Dense correction = substitute(residual, with_m);
    for (int64_t i = 0; i < n_; ++i) x[i] += correction[i];
    return x;
  }

  // As `probe` in diagnostics.py.
  double condition() const {
    Dense x(n_, 1), b(n_);
    auto terms = [&](int64_t j) {
      double sum = 0;
      m_.each(j, [&](int32_t i, T value) { sum += std::abs(value * x[i]); });
      return sum;
    };
    for (int pass = 0; pass < 2; ++pass) {
      for (int64_t j = 0; j < n_; ++j) b[j] = terms(j) * (0.5 + 0.5 * std::fmod(0.618034 * j * j, 1));
      x = substitute(b, false);
    }
    double worst = 0;
    for (int64_t j = 0; j < n_; ++j)
      if (double growth = terms(j) / std::abs(b[j]); !(growth <= worst))
        worst = std::isnan(growth) ? INFINITY : growth;
    return worst;
  }

  std::pair<T, double> slogdet() const {
    T sign = 1;
    double logarithm = 0;
    std::vector<int32_t> moved(n_);
    for (int64_t k = 0; k < n_; ++k) {
      sign *= pivots_[k] / std::abs(pivots_[k]);
      logarithm += std::log(std::abs(pivots_[k])) - std::log(scales_[k]);
      moved[order_[k]] = pivot_rows_[k];
    }
    for (int32_t i = 0; i < n_; ++i)
      while (moved[i] != i) {
        std::swap(moved[i], moved[moved[i]]);
        sign = -sign;
      }
    return {sign, logarithm};
  }

  // The transposed inverse at each entry: Erisman and Tinney's recurrence, as elimination run backwards.
  Dense gradient() const {
    Dense result(m_.values.size()), sums(lower_.values.size()), z(n_);
    for (int64_t k = n_; k-- > 0;) {
      T diagonal = 1;
      for (int64_t p = lower_.starts[k]; p < lower_.starts[k + 1]; ++p) {
        z[lower_.rows[p]] = sums[p] / pivots_[k];
        diagonal -= sums[p] * lower_.values[p];
      }
      z[pivot_rows_[k]] = diagonal / pivots_[k];
      for (int64_t q = upper_.starts[k + 1]; q-- > upper_.starts[k];) {
        int32_t j = upper_.rows[q];
        T sum = 0;
        for (int64_t p = lower_.starts[j]; p < lower_.starts[j + 1]; ++p) {
          sum -= times(lower_.values[p], z[lower_.rows[p]]);
          sums[p] -= times(z[lower_.rows[p]], upper_.values[q]);
        }
        z[pivot_rows_[j]] = sum;
      }
      for (int64_t p = m_.starts[order_[k]]; p < m_.starts[order_[k] + 1]; ++p)
        result[p] = z[m_.rows[p]] * scales_[m_.rows[p]];
    }
    return result;
  }

 private:
  void eliminate(int64_t k, int32_t preferred, Dense& x, std::vector<int64_t>& seen_at) {
    std::priority_queue<int32_t, std::vector<int32_t>, std::greater<>> earlier;
    std::vector<int32_t> candidates;
    auto add = [&](int32_t i, T value) {
      if (seen_at[i] != k) {
        seen_at[i] = k;
        x[i] = 0;
        if (step_of_[i] < 0)
          candidates.push_back(i);
        else
          earlier.push(step_of_[i]);
      }
      x[i] += value;
    };
    m_.each(order_[k], [&](int32_t i, T value) { add(i, value * scales_[i]); });
    while (!earlier.empty()) {
      int32_t j = earlier.top();
      earlier.pop();
      T entry = x[pivot_rows_[j]];
      upper_.add(j, entry);
      lower_.each(j, [&](int32_t i, T value) { add(i, -times(value, entry)); });
    }
    auto merit = [&](int32_t i) { return std::abs(x[i]) / (i == preferred ? kThreshold : 1); };
    auto best = std::max_element(candidates.begin(), candidates.end(),
                                 [&](int32_t a, int32_t b) { return merit(a) < merit(b); });
    singular = best == candidates.end() || x[*best] == T(0);
    if (singular) return;
    step_of_[*best] = k;
    pivot_rows_.push_back(*best);
    pivots_.push_back(x[*best]);
    for (int32_t i : candidates)
      if (i != *best) lower_.add(i, x[i] / x[*best]);
    lower_.end_column();
    upper_.end_column();
  }

  Dense substitute(Dense b, bool with_m) const {
    Dense y(n_), x(n_);
    if (with_m) {
      for (int64_t i = 0; i < n_; ++i) b[i] *= scales_[i];
      for (int64_t k = 0; k < n_; ++k) {
        y[k] = b[pivot_rows_[k]];
        lower_.each(k, [&](int32_t i, T value) { b[i] -= times(value, y[k]); });
      }
      for (int64_t k = n_; k-- > 0;) {
        y[k] /= pivots_[k];
        x[order_[k]] = y[k];
        upper_.each(k, [&](int32_t j, T value) { y[j] -= times(value, y[k]); });
      }
      return x;
    }
    for (int64_t k = 0; k < n_; ++k) {
      y[k] = b[order_[k]];
      upper_.each(k, [&](int32_t j, T value) { y[k] -= times(value, y[j]); });
      y[k] /= pivots_[k];
    }
    for (int64_t k = n_; k-- > 0;) {
      lower_.each(k, [&](int32_t i, T value) { y[k] -= times(value, x[i]); });
      x[pivot_rows_[k]] = y[k];
    }
    for (int64_t i = 0; i < n_; ++i) x[i] *= scales_[i];
    return x;
  }

  int64_t n_;
  Columns<T> m_, lower_, upper_;  // The rows of `lower_` are M's, and those of `upper_` are steps.
  const int32_t* order_;
  std::vector<double> scales_;  // Of M's rows, in powers of 2.
  std::vector<int32_t> step_of_, pivot_rows_;
  Dense pivots_;
};

// The values of `Wanted` in repivot.py.
enum Wanted : int64_t { kSolution, kTransposedSolution, kSummary, kGradient };

template <class I, class T>
void repivot(const Pool& pool, Scalar<const bool> needed, Span<const I> indptr, Span<const I> indices,
             Span<const T> values, Span<const int32_t> row_order, Span<const int32_t> column_order,
             Matrix<const T> b, Wanted wanted, Array<T, 1, 2> result, bool& failed) {
  using Wide = std::conditional_t<kIsComplex<T>, c128, double>;
  T* out = result.data;
  std::fill_n(out, result.size, T{});
  if (!*needed) return;
  // Bound only now, so that a matrix that is not needed is not checked.
  Csr<I> a = Csr<I>::bind(indptr, indices);
  int64_t n = row_order.size;
  a.columns = n;
  a.check_all(pool);
  const int32_t* order = row_order.data;
  std::vector<bool> is_listed(n);
  for (int64_t k = 0; k < n; ++k) {
    if (!within(order[k], n) || is_listed[order[k]]) throw Damaged();
    is_listed[order[k]] = true;
  }
  for (int64_t p = 0; p < a.nnz; ++p)
    if (!std::isfinite(std::abs(Wide(values[p])))) throw Damaged();
  Lu<Wide> lu(
      {{a.indptr, a.indptr + n + 1}, {a.indices, a.indices + a.nnz}, {values.data, values.data + a.nnz}},
      order, column_order.data);
  if (wanted == kSummary) {
    auto [sign, logarithm] = lu.singular ? std::pair<Wide, double>(0, -INFINITY) : lu.slogdet();
    out[0] = T(sign);
    out[1] = T(logarithm);
    out[2] = T(lu.singular ? INFINITY : lu.condition());
  } else if (lu.singular) {
    failed = true;
  } else if (wanted == kGradient) {
    std::ranges::transform(lu.gradient(), out, [](Wide z) { return T(z); });
  } else {
    pool.run(b.columns, [&](int64_t k, int) {
      std::vector<Wide> x(n);
      for (int64_t i = 0; i < n; ++i) x[i] = b.row(i)[k];
      x = lu.solve(x, wanted == kTransposedSolution);
      for (int64_t i = 0; i < n; ++i) out[i * b.columns + k] = T(x[i]);
    });
  }
}
Register repivot_kernel("repivot", JSPARSE_TEMPLATE(repivot), kIndices, kInexact);

}  // namespace
}  // namespace jsparse
