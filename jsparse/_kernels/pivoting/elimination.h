// Elimination with threshold pivoting, within one dense front.
#pragma once

#include "factor/fronts.h"
#include "pivoting/matrix.h"

namespace jsparse {

// Only the first `summed` rows and columns have all their terms, so only those can give pivots.
// Of a Hermitian front, only the lower triangle is used.
template <class T>
struct PivotedFront {
  Front<T> values;
  int64_t height = 0, summed = 0;
  int64_t eliminated = 0;  // The rest of the `summed` are delayed, to the parent's front.
  Scratch<int32_t> labels{0};

  // The matrix's row for each row of the front, and its column for each column.
  int32_t* rows() const { return labels.get(); }
  int32_t* columns() const { return labels.get() + height; }
};

struct Pivoting {
  // A pivot is at least this share of the largest entry in its column.
  double threshold;
  // The threshold is lowered if a front would otherwise delay more pivots than this.
  int64_t most_delays;
  // For LU, whether a diagonal pivot that meets the threshold is taken although a better one is at hand.
  bool keeps_diagonal;
};

// Each moves the pivots that it finds to the start, with L below them, and leaves the Schur complement in
// the rest. A column of zeros counts as a pivot, whose inverse is given as 0.

// D U is to the right of the pivots, and `inverses` gets the diagonal of D's inverse.
template <class T>
void eliminate_lu(const Pool& pool, PivotedFront<T>& front, Pivoting pivoting, T* inverses);

// D has blocks of 1 by 1 and 2 by 2. For each column of its inverse, `inverses` gets the entry on the
// diagonal and the one below.
template <class T>
void eliminate_ldl(const Pool& pool, PivotedFront<T>& front, Pivoting pivoting, T* inverses);

}  // namespace jsparse
