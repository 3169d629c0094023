// The two halves of a step of conjugate gradients. See descent.py.
#include "runtime/binder.h"
#include "vectors/parts.h"

namespace jsparse {
namespace {

// `r` is in place.
template <class T>
void step_residual(const Pool& all_threads, Span<const T>, Span<const T> p, Span<const T> image,
                   Scalar<const T> gain, Scalar<const T> rho, Span<T> r, Scalar<T> alpha, Scalar<T> square) {
  const Pool pool = threads_for(all_threads, 2 * r.size);
  const T scale = T(1) / *gain;
  // Scaling each term keeps the sum from overflowing or underflowing.
  T curvature = sum_over_parts<T>(pool, r.size, [=]<int kBytes>(Range part) JSPARSE_INLINE {
    T q[2 * kPart];
    for (int64_t i = 0; i < part.size(); ++i) q[i] = times(image[part.begin + i], scale);
    return inner_product<kBytes>(p.data + part.begin, q, {0, part.size()});
  });
  const T length = *rho / curvature;
  *alpha = length;
  *square = sum_over_parts<T>(pool, r.size, [=]<int kBytes>(Range part) JSPARSE_INLINE {
    for (int64_t i = part.begin; i < part.end; ++i) r[i] -= times(length, times(image[i], scale));
    return inner_product<kBytes>(r.data, r.data, part);
  });
}
Register residual_kernel("step_residual", JSPARSE_TEMPLATE(step_residual), kInexact);

// `x` and `p` are in place.
template <class T>
void step_search(const Pool& pool, Span<const T>, Span<const T>, Span<const T> z, Scalar<const T> alpha,
                 Scalar<const T> beta, Span<T> x, Span<T> p) {
  auto update = [=, length = *alpha, share = *beta](Range part) {
    vectorised([=]<int>() {
      for (int64_t i = part.begin; i < part.end; ++i) {
        T direction = p[i];
        x[i] += times(length, direction);
        p[i] = z[i] + times(share, direction);
      }
    });
  };
  threads_for(pool, 2 * x.size).ranges(x.size, update, kPart);
}
Register search_kernel("step_search", JSPARSE_TEMPLATE(step_search), kInexact);

}  // namespace
}  // namespace jsparse
