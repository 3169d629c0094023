// The multifrontal method with delayed pivots: those that a front cannot use go on to its parent's.
#pragma once

#include "pivoting/factors.h"

namespace jsparse {

// The order in which pivots are tried, and the tree of its fronts. It has the fields of `Pivots` in
// factors.py.
struct Plan {
  TreeArrays tree;
  Span<const int32_t> row_order, column_order;
  Matrix<const int32_t> slots;

  static Plan bind(TreeArrays tree, Span<const int32_t> row_order, Span<const int32_t> column_order,
                   Matrix<const int32_t> slots) {
    return {tree, row_order, column_order, slots};
  }

  // The values in one triangle's panels, if no pivot is delayed.
  int64_t size() const { return tree.panel_starts[tree.parents.size]; }
};

// A plan that is made inside a kernel, and owns its arrays.
class FreshPlan {
 public:
  // `rows` has the row to try for each column, and `order` the columns in turn. Either may be empty, for
  // the diagonal and for minimum degree.
  FreshPlan(const Sparse<double>& pattern, const Indices& rows, const Indices& order);

  Plan view() const;

 private:
  Supernodes found_;
  Indices row_order_, panel_starts_{0};
};

struct Policy {
  double threshold;
  bool lenient;                 // Whether the threshold gives way where many pivots would be delayed.
  double growth;                // How many times the plan's size the factors may reach.
  bool keeps_diagonal = false;  // As in `Pivoting`.
};

// The factors of `a` times `scales`, plus `shift` on the plan's diagonal if it is Hermitian. There are none
// if they outgrow the policy.
template <class T>
std::optional<Factors<T>> multifrontal(const Pool& pool, Kind kind, const Plan& plan, const Sparse<T>& a,
                                       const Scales& scales, Policy policy, Store& store, double shift = 0);

}  // namespace jsparse
