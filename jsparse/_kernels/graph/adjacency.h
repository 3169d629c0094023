// A graph's edges, whose indices have all been checked.
#pragma once

#include "runtime/csr.h"

namespace jsparse {

// The matrix may be followed by its transpose, side by side, so that column n + j is node j too.
template <class I>
struct Adjacency : Csr<I> {
  static Adjacency bind(const Pool& pool, Csr<I> a) {
    a.columns = std::min<int64_t>(2 * a.rows, std::numeric_limits<I>::max());
    a.check_all(pool);
    return {a};
  }
  I target(int64_t p) const {
    I j = this->indices[p], n = I(this->rows);
    return j < n ? j : j - n;
  }
};

}  // namespace jsparse
