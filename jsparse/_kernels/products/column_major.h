// Products whose dense operand and result are transposed, so that each vector is a row.
#pragma once

#include "runtime/arrays.h"

namespace jsparse {

template <class T>
using PanelProduct = std::function<void(Matrix<const T>, Matrix<T>)>;

// Calls multiply(panel of x, panel of y), with each vector as a column. A panel is turned round in cache.
template <class T>
void by_panels(const Pool& pool, Matrix<const T> x, Matrix<T> y, const PanelProduct<T>& multiply);

}  // namespace jsparse
