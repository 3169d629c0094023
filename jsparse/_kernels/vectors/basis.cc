// Steps on the rows of a basis. See basis.py.
#include "vectors/basis.h"

#include "runtime/binder.h"

namespace jsparse {
namespace {

// `w` is in place. With no `weighted`, the shares are of `w` itself.
template <class T>
void orthogonalise(const Pool& pool, Span<const T>, Matrix<const T> basis, Scalar<const int32_t> first_row,
                   Scalar<const int32_t> end_row, Optional<Span<const T>> weighted, Span<T> w, Span<T> shares,
                   Scalar<RealOf<T>> square) {
  Range rows{std::clamp<int64_t>(*first_row, 0, basis.rows), std::clamp<int64_t>(*end_row, 0, basis.rows)};
  *square = take_out_rows(pool, basis, rows, weighted.data ? weighted.data : w.data, w.data, shares.data);
}
Register orthogonalise_kernel("orthogonalise", JSPARSE_TEMPLATE(orthogonalise), kInexact);

// `basis` is in place.
template <class T>
void mix_rows(const Pool& pool, Matrix<const T>, Matrix<const RealOf<T>> mixing, Matrix<T> basis) {
  mix(pool, mixing, as_reals(basis));
}
Register mix_kernel("mix_rows", JSPARSE_TEMPLATE(mix_rows), kInexact);

}  // namespace
}  // namespace jsparse
