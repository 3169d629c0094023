// Finds stable factors, by the cheapest means that give them.
#pragma once

#include "pivoting/diagnostics.h"
#include "pivoting/frontal.h"

namespace jsparse {

// A user's matrix, checked and in double precision.
template <class T>
class Widened {
 public:
  // It throws if the pattern is damaged.
  template <class Given>
  Widened(Span<const int32_t> indptr, Span<const int32_t> indices, Span<const Given> values);

  // Takes the mean with the adjoint. Returns whether that differs by no more than rounding to `bits`
  // explains.
  bool make_hermitian(int bits);
  bool is_canonical() const;
  bool is_finite() const;

  Sparse<T> matrix;

 private:
  std::vector<T> copy_;
};

// Whether iterative refinement will follow the factors. If not, they take better scales and stricter pivots.
enum class Use { kRefined, kUnrefined };

template <class T>
class Factoriser {
 public:
  // With no `plan` it makes one. The blocks go to `store`.
  Factoriser(const Pool& pool, Kind kind, const Sparse<T>& a, const Plan* plan, Store& store, Use use);

  // Tries ever costlier ways until the factors are stable, and otherwise keeps the best.
  void run();
  // Whether the factors can serve for solutions, given that the entries were rounded to `bits`.
  bool is_regular(int bits) const;
  // The counts of the eigenvalues that rounding to `bits` cannot make zero.
  std::optional<Inertia> certain_inertia(int bits);

  std::optional<Factors<T>> factors;  // None if the matrix is structurally singular, or all ways failed.
  Probe<T> found;
  bool replanned = false;  // Whether it took more than the first way.
  bool is_exactly_singular = false;

 private:
  enum class Scaling { kNone, kBalanced, kMatched, kFavouringPairs };
  struct Way {
    bool is_matched;  // Whether LU tries the pivots of a matching, and not those of the plan or the diagonal.
    Scaling scaling;
    Policy policy;
  };

  Scales balance(Scales start) const;
  Scales scales(Scaling scaling) const;
  std::vector<Way> ways() const;
  double shortfall() const;
  void attempt(Way way);
  bool find_matching();
  Plan plan_for(bool is_matched);

  const Pool& pool_;
  Kind kind_;
  Sparse<T> a_;
  const Plan* plan_;
  Store& store_;
  Use use_;
  std::vector<double> magnitudes_;
  Sparse<double> sizes_;
  Scales balanced_, matched_;
  Indices matched_rows_;
  std::optional<FreshPlan> diagonal_plan_, matched_plan_;
};

}  // namespace jsparse
