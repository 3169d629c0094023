// The C++ form of factor/diagnostics.py, which explains the measures, and iterative refinement.
#pragma once

#include "pivoting/factors.h"

namespace jsparse {

// A backward error that is rounding alone.
constexpr double kRoundingAlone = 16 * std::numeric_limits<double>::epsilon();

template <class T>
struct Probe {
  std::vector<T> x, residual;
  double error = INFINITY, condition = INFINITY;
  int64_t row = 0;
};

template <class T>
Probe<T> probe(const Sparse<T>& a, const Factors<T>& factors);

// How much a step of refinement would change the probe's solution, relatively, in the row that it changes
// most.
template <class T>
double forward_error(const Sparse<T>& a, const Factors<T>& factors, const Probe<T>& found);

// The backward error of a typical solution, by the norms of the whole matrix and solution.
template <class T>
double normwise_error(const Sparse<T>& a, const Factors<T>& factors);

// For entries that were rounded to so many `bits`.
template <class T>
bool is_singular(const Sparse<T>& a, const Factors<T>& factors, const Probe<T>& found, int bits);

// Sets `residual` to b - A x, or that with the transpose. Returns each column's backward error.
template <class T>
std::vector<double> find_residual(const Sparse<T>& a, bool transposed, Matrix<const T> b, const T* x,
                                  T* residual);

// Sets x to the solution, improved while that helps, and sets its residual.
template <class T>
void solve_and_refine(const Sparse<T>& a, const Factors<T>& factors, bool transposed, Matrix<const T> b, T* x,
                      T* residual);

}  // namespace jsparse
