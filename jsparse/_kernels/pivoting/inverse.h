// Entries of an inverse, and their derivatives.
#pragma once

#include "pivoting/factors.h"

namespace jsparse {

// For each entry (i, j) of `a`, entry (j, i) of its inverse. If `factors` prove too rough for those, it
// makes others. There are none if those are rough too.
//
// With `directions`, which are other values for the entries, it is the derivative along all of them.
template <class T>
std::optional<std::vector<T>> inverse_entries(const Pool& pool, const Sparse<T>& a, const Factors<T>& factors,
                                              const std::vector<std::vector<T>>& directions);

}  // namespace jsparse
