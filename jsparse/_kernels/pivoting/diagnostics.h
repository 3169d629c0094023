// The C++ form of factor/diagnostics.py, which explains the measures, and iterative refinement.
#pragma once

#include "pivoting/factors.h"

namespace jsparse {

// A backward error that is rounding alone.
constexpr double kRoundingAlone = 16 * std::numeric_limits<double>::epsilon();
// One that needs no more refinement.
constexpr double kRefined = 5e-14;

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

// Where numbers of a user's type begin to lose precision, and where they become zero.
struct Underflow {
  double floor, tiny;
};

// As `solution_error` in factor/diagnostics.py.
template <class T>
std::vector<double> solution_errors(const Sparse<T>& a, bool transposed, Matrix<const T> b, const T* x,
                                    const T* residual, Underflow underflow);

// Sets x to the solution, improved while that helps, and then does as `find_residual`.
template <class T>
std::vector<double> solve_and_refine(const Sparse<T>& a, const Factors<T>& factors, bool transposed,
                                     Matrix<const T> b, T* x, T* residual);

}  // namespace jsparse
