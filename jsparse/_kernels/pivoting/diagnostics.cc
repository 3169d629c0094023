#include "pivoting/diagnostics.h"

namespace jsparse {
namespace {

using Limits = std::numeric_limits<double>;
constexpr double kSingularCondition = 0.5 / Limits::epsilon();
constexpr int kRoundings = 4, kTrials = 8, kRefinements = 6;

double scrambled(uint32_t key, uint32_t seed) {
  for (int round = 0; round < 3; ++round) key = (key ^ key >> 15) * 0x9E3779B1u + seed;
  return (key >> 8) * 0x1p-23 - 1;
}

// The absolute value. std::abs of a complex number is slow, so it serves only near overflow and underflow.
double size_of(double x) { return std::abs(x); }
double size_of(c128 x) {
  double square = x.real() * x.real() + x.imag() * x.imag();
  return std::isnormal(square) ? std::sqrt(square) : std::abs(x);
}

// The largest of some ratios, found with few divisions. NaN counts as infinite.
struct LargestRatio {
  double value = 0;

  // Returns whether this one is the largest so far.
  bool add(double above, double below = 1) {
    if (above <= value * below || value == INFINITY) return false;
    value = std::isnan(above / below) ? INFINITY : above / below;
    return true;
  }
};

// Terms near underflow have lost their precision already.
constexpr double kFloor = Limits::min() / Limits::epsilon();

// The bits after the leading one.
uint64_t mantissa_of(double x) { return std::bit_cast<uint64_t>(x) << 12; }
uint64_t mantissa_of(c128 x) { return mantissa_of(x.real()) | mantissa_of(x.imag()); }

template <class T>
std::vector<T> find_effects(const Sparse<T>& a, const Factors<T>& factors, const Probe<T>& found) {
  int32_t unknown = 0;
  double largest = -1;
  for (int32_t p = a.indptr[found.row]; p < a.indptr[found.row + 1]; ++p) {
    double term = size_of(times(a.values[p], found.x[a.indices[p]]));
    if (term > largest) unknown = a.indices[p];
    largest = std::max(largest, term);
  }
  std::vector<T> weights(a.n), effects(a.nnz());
  weights[unknown] = 1;
  factors.solve({weights.data(), a.n, 1}, true);
  T scale = T(1) / found.x[unknown];
  a.each([&](int32_t i, int32_t j, int32_t p) {
    effects[p] = times(weights[i], times(times(a.values[p], found.x[j]), scale));
  });
  return effects;
}

template <class T>
double typical_sum(const Sparse<T>& a, const std::vector<T>& effects, int bits) {
  T sums[kTrials] = {};
  for (int32_t p = 0; p < a.nnz(); ++p) {
    uint64_t mantissa = mantissa_of(a.values[p]);
    if (mantissa << (bits / 2 - 1) == 0) continue;
    for (int trial = 0; trial < kTrials; ++trial)
      sums[trial] += effects[p] * scrambled(mantissa >> 32, trial);
  }
  double squares = 0;
  for (T sum : sums) squares += std::norm(sum);
  return std::sqrt(squares * 3 / kTrials);
}

}  // namespace

template <class T>
Probe<T> probe(const Sparse<T>& a, const Factors<T>& factors) {
  Probe<T> found{std::vector<T>(a.n), std::vector<T>(a.n)};
  std::vector<double> b(a.n), terms(a.n);
  a.each([&](int32_t i, int32_t, int32_t p) { terms[i] += size_of(a.values[p]); });
  found.condition = 1;
  for (int step = 0; step < 2; ++step) {
    double scale = 1 / std::sqrt(found.condition);
    for (int32_t i = 0; i < a.n; ++i) b[i] = terms[i] * scale * (3 + scrambled(i + 1, 0)) / 4;
    std::ranges::copy(b, found.x.begin());
    factors.solve({found.x.data(), a.n, 1}, false);
    LargestRatio error, growth;
    for (int32_t i = 0; i < a.n; ++i) {
      T residual = b[i];
      double sum = 0;
      for (int32_t p = a.indptr[i]; p < a.indptr[i + 1]; ++p) {
        T term = times(a.values[p], found.x[a.indices[p]]);
        residual -= term;
        sum += size_of(term);
      }
      terms[i] = sum;
      found.residual[i] = residual;
      error.add(size_of(residual), sum + b[i] + kFloor);
      if (growth.add(sum, b[i])) found.row = i;
    }
    found.error = error.value;
    found.condition = growth.value;
  }
  return found;
}

template <class T>
double forward_error(const Sparse<T>& a, const Factors<T>& factors, const Probe<T>& found) {
  std::vector<T> correction = found.residual;
  factors.solve({correction.data(), a.n, 1}, false);
  LargestRatio error;
  for (int32_t i = 0; i < a.n; ++i) {
    double change = 0, terms = 0;
    for (int32_t p = a.indptr[i]; p < a.indptr[i + 1]; ++p) {
      change += magnitude(a.values[p]) * magnitude(correction[a.indices[p]]);
      terms += magnitude(a.values[p]) * magnitude(found.x[a.indices[p]]);
    }
    error.add(change, terms);
  }
  return error.value;
}

template <class T>
double normwise_error(const Sparse<T>& a, const Factors<T>& factors) {
  std::vector<T> b(a.n), residual(a.n);
  std::vector<double> row_sizes(a.n);
  a.each([&](int32_t i, int32_t j, int32_t p) {
    b[i] += a.values[p] * scrambled(j + 1, 1);
    row_sizes[i] += magnitude(a.values[p]);
  });
  std::vector<T> x = b;
  factors.solve({x.data(), a.n, 1}, false);
  find_residual<T>(a, false, {b.data(), a.n, 1}, x.data(), residual.data());
  LargestRatio of_residual, of_x;
  for (int32_t i = 0; i < a.n; ++i) {
    of_residual.add(magnitude(residual[i]));
    of_x.add(magnitude(x[i]));
  }
  // Where the solution does not fit, the matrix's own units say nothing.
  return std::isfinite(of_x.value) ? of_residual.value / std::ranges::max(row_sizes) / of_x.value : 0;
}

template <class T>
bool is_singular(const Sparse<T>& a, const Factors<T>& factors, const Probe<T>& found, int bits) {
  if (!(found.condition < kSingularCondition)) return true;
  double rounding = std::ldexp(kRoundings, -bits);
  if (found.condition * rounding < std::min(0.01, std::cbrt(rounding))) return false;
  std::vector<T> effects = find_effects(a, factors, found);
  double condition = 0;
  for (T effect : effects) condition += size_of(effect);
  return !(rounding * typical_sum(a, effects, bits) < 1 && condition < kSingularCondition);
}

template <class T>
std::vector<double> find_residual(const Sparse<T>& a, bool transposed, Matrix<const T> b, const T* x,
                                  T* residual) {
  if (b.columns == 1 && !transposed) {  // The usual case, whose sums can stay in registers.
    LargestRatio error;
    for (int32_t i = 0; i < a.n; ++i) {
      T sum = b.data[i];
      double terms = 0;
      for (int32_t p = a.indptr[i]; p < a.indptr[i + 1]; ++p) {
        T term = times(a.values[p], x[a.indices[p]]);
        sum -= term;
        terms += magnitude(term);
      }
      residual[i] = sum;
      error.add(magnitude(sum), terms + magnitude(b.data[i]) + kFloor);
    }
    return {error.value};
  }
  std::vector<double> terms(b.size());
  std::copy_n(b.data, b.size(), residual);
  a.each([&](int32_t i, int32_t j, int32_t p) {
    int64_t to = (transposed ? j : i) * b.columns, from = (transposed ? i : j) * b.columns;
    for (int64_t k = 0; k < b.columns; ++k) {
      T term = times(a.values[p], x[from + k]);
      residual[to + k] -= term;
      terms[to + k] += magnitude(term);
    }
  });
  std::vector<LargestRatio> largest(b.columns);
  for (int64_t at = 0; at < b.size(); at += b.columns)
    for (int64_t k = 0; k < b.columns; ++k)
      largest[k].add(magnitude(residual[at + k]), terms[at + k] + magnitude(b.data[at + k]) + kFloor);
  std::vector<double> errors;
  for (LargestRatio error : largest) errors.push_back(error.value);
  return errors;
}

template <class T>
std::vector<double> solution_errors(const Sparse<T>& a, bool transposed, Matrix<const T> b, const T* x,
                                    const T* residual, Underflow underflow) {
  std::vector<double> row_sizes(a.n), errors(b.columns);
  a.each([&](int32_t i, int32_t j, int32_t p) { row_sizes[transposed ? j : i] += size_of(a.values[p]); });
  for (int64_t k = 0; k < b.columns; ++k) {
    LargestRatio size, error;
    for (int64_t i = 0; i < a.n; ++i) size.add(size_of(x[i * b.columns + k]));
    for (int64_t i = 0, at = k; i < a.n; ++i, at += b.columns)
      error.add(size_of(residual[at]), row_sizes[i] * size.value + size_of(b.data[at]) + underflow.floor);
    errors[k] = size.value < underflow.tiny ? 0 : size.value < INFINITY ? error.value : INFINITY;
  }
  return errors;
}

template <class T>
std::vector<double> solve_and_refine(const Sparse<T>& a, const Factors<T>& factors, bool transposed,
                                     Matrix<const T> b, T* x, T* residual) {
  std::copy_n(b.data, b.size(), x);
  factors.solve({x, b.rows, b.columns}, transposed);
  std::vector<double> errors = find_residual(a, transposed, b, x, residual);
  std::vector<double> before(b.columns, INFINITY);
  auto is_worth_refining = [&] {
    for (int64_t k = 0; k < b.columns; ++k)
      if (errors[k] > kRefined && errors[k] < before[k] / 2) return true;
    return false;
  };
  for (int pass = 0; pass < kRefinements && is_worth_refining(); ++pass) {
    factors.solve({residual, b.rows, b.columns}, transposed);
    for (int64_t at = 0; at < b.size(); ++at) x[at] += residual[at];
    before = std::exchange(errors, find_residual(a, transposed, b, x, residual));
  }
  return errors;
}

#define JSPARSE_INSTANTIATE(T)                                                                              \
  template Probe<T> probe(const Sparse<T>&, const Factors<T>&);                                             \
  template double forward_error(const Sparse<T>&, const Factors<T>&, const Probe<T>&);                      \
  template double normwise_error(const Sparse<T>&, const Factors<T>&);                                      \
  template bool is_singular(const Sparse<T>&, const Factors<T>&, const Probe<T>&, int);                     \
  template std::vector<double> find_residual(const Sparse<T>&, bool, Matrix<const T>, const T*, T*);        \
  template std::vector<double> solution_errors(const Sparse<T>&, bool, Matrix<const T>, const T*, const T*, \
                                               Underflow);                                                  \
  template std::vector<double> solve_and_refine(const Sparse<T>&, const Factors<T>&, bool, Matrix<const T>, \
                                                T*, T*);
JSPARSE_INSTANTIATE(double)
JSPARSE_INSTANTIATE(c128)

}  // namespace jsparse
