// A graph's edges, from a call's first arguments: (indptr, indices).
#pragma once

#include "runtime/csr.h"

namespace jsparse {

// The matrix may be followed by its transpose, side by side, so that column n + j is node j too.
template <class I>
struct Adjacency : Csr<I> {
  explicit Adjacency(const Call& call) : Csr<I>(call.in[0], call.in[1], 2 * (call.in[0].size - 1)) {
    this->columns = std::min<int64_t>(this->columns, std::numeric_limits<I>::max());
    this->check_all(call.pool);
  }
  I target(int64_t p) const {
    I j = this->indices[p], n = I(this->rows);
    return j < n ? j : j - n;
  }
};

}  // namespace jsparse
