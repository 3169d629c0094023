// The ordered Schur form of Arnoldi's projection. See schur.py.
#include "runtime/binder.h"
#include "vectors/small_schur.h"

namespace jsparse {
namespace {

enum Which : int64_t {
  kLargestMagnitude,
  kSmallestMagnitude,
  kLargestReal,
  kSmallestReal,
  kLargestImaginary,
  kSmallestImaginary
};

// As `merit` in Python, where a pair of a real matrix ranks as its upper one.
double merit(std::complex<double> value, Which which) {
  switch (which) {
    case kLargestMagnitude: return std::norm(value);
    case kSmallestMagnitude: return -std::norm(value);
    case kLargestReal: return value.real();
    case kSmallestReal: return -value.real();
    case kLargestImaginary: return value.imag();
    default: return -value.imag();
  }
}

// Sorts the best blocks to the front until they fill `count` rows, from `front` on. Returns where they end.
template <class W>
int64_t lead_with(SmallSchurForm<W>& form, int64_t size, Which which, int64_t front, int64_t count) {
  auto rank = [&](int64_t i) {
    std::complex<double> value = form.value(i);
    return std::array{merit(value, which), value.real(), std::abs(value.imag()), value.imag()};
  };
  for (; front < count; front += form.block_size(front)) {
    int64_t best = front;
    for (int64_t i = front; i < size; i += form.block_size(i))
      if (rank(i) > rank(best)) best = i;
    while (best > front) {
      best -= 1 + form.is_inside_block(best - 1);
      form.exchange(best);
    }
  }
  return front;
}

template <class T, class R = RealOf<T>>
void ordered_schur(const Pool&, Matrix<const T> H, Which which, int64_t k, int64_t thick, Matrix<T> triangle,
                   Matrix<T> vectors, Span<std::complex<R>> values, Span<int32_t> ends) {
  using Wide = std::conditional_t<std::is_same_v<T, R>, double, std::complex<double>>;
  int64_t size = H.rows;
  std::fill_n(triangle.data, triangle.size(), T(NAN));
  std::fill_n(vectors.data, vectors.size(), T(NAN));
  std::fill(values.data, values.end(), R(NAN));
  std::fill(ends.data, ends.end(), 0);
  double scale = std::numeric_limits<double>::min();
  for (int64_t i = 0; i < H.size(); ++i) {
    if (!std::isfinite(std::abs(H.data[i]))) return;
    scale = std::max<double>(scale, std::abs(H.data[i]));
  }
  scale = std::exp2(std::logb(scale));
  SmallSchurForm<Wide> form(size, [&](int64_t i, int64_t j) { return Wide(H.row(i)[j]) / scale; });
  if (!form.converged()) return;
  ends[0] = int32_t(lead_with(form, size, which, 0, k));
  ends[1] = int32_t(lead_with(form, size, which, ends[0], thick));
  for (int64_t i = 0; i < size; ++i) {
    values[i] = std::complex<R>(scale * form.value(i));
    for (int64_t j = 0; j < size; ++j) {
      triangle.row(i)[j] = T(scale * form.entry(i, j));
      vectors.row(i)[j] = T(form.vector(j)[i]);
    }
  }
}
Register schur_kernel("ordered_schur", JSPARSE_TEMPLATE(ordered_schur), kInexact);

}  // namespace
}  // namespace jsparse
