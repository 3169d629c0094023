// The product of slices with a dense matrix.
//
// Absent cells hold zeros, which are multiplied like the others. That is wrong only beside infinity or NaN,
// and then gives NaN. So a window with a result that is not finite is done again without them.
#include "prepared/times_matrix.h"
#include "prepared/times_vector.h"
#include "products/column_major.h"
#include "runtime/binder.h"

namespace jsparse {
namespace {

// Returns whether the window's results are finite. The loop for a vector is compiled apart, to have all the
// registers.
template <class Offset, class T>
bool multiply_all(const WindowReader<Offset>& window, const T* cells, Matrix<const T> x, T* y) {
  using R = RealOf<T>;
  bool is_finite = false;
  if (x.columns == 1) {
    vectorised([=, &is_finite]<int kBytes>() { is_finite = times_vector<kBytes>(window, cells, x.data, y); });
    return is_finite;
  }
  const R* real_x = reinterpret_cast<const R*>(x.data);
  R* real_y = reinterpret_cast<R*>(y);
  const int64_t k = x.columns * sizeof(T) / sizeof(R);
  vectorised([=, &is_finite]<int kBytes>() {
    is_finite = times_matrix<kBytes, 8 * kBytes / sizeof(R)>(window, cells, real_x, real_y, 0, k);
  });
  return is_finite;
}

// Leaves out the absent cells.
template <class Offset, class T>
void multiply_present(const WindowReader<Offset>& window, const std::byte* masks, const T* cells,
                      Matrix<const T> x, T* y) {
  const int64_t k = x.columns;
  std::vector<Wide<T>> sums(k);
  int64_t last_row = -1;
  window.each([&](const Slice<Offset>& slice) {
    for (int lane = 0; lane < kHeight; ++lane) {
      int64_t row = slice.is_piece() ? slice.long_row() : slice.row_of(lane);
      if (std::exchange(last_row, row) != row) std::ranges::fill(sums, 0);
      for (int64_t i = 0; i < slice.steps(); ++i) {
        if (!(std::to_integer<int>(masks[slice.step + i]) >> lane & 1)) continue;
        const T value = cells[(slice.step + i) * kHeight + lane];
        const T* factors = x.row(window.column_of(slice, i, lane));
        for (int64_t j = 0; j < k; ++j) sums[j] += Wide<T>(times(value, factors[j]));
      }
      for (int64_t j = 0; j < k; ++j) y[row * k + j] = T(sums[j]);
    }
  });
}

template <class Offset, class T>
void multiply_window(const Slices& slices, int64_t number, const T* cells, Matrix<const T> x, Matrix<T> y) {
  const WindowReader<Offset> window(slices, number, x.rows);
  T* own = y.row(window.first.row);
  if (!multiply_all(window, cells, x, own)) multiply_present(window, slices.masks.data, cells, x, own);
}

template <class T>
void sliced_product(const Pool& pool, Slices slices, Span<const T> cells, Matrix<const T> x, Matrix<T> y) {
  const int64_t count = slices.count_windows(y.rows);
  const int64_t work = (int64_t(slices.windows[count].step) * kHeight + y.rows) * (1 + x.columns / 4);
  const Pool alone;
  const Pool& threads = work > 8 * kGrain ? pool : alone;
  threads.run(count, [&](int64_t number, int) {
    if (slices.windows[number].is_wide)
      multiply_window<uint32_t>(slices, number, cells.data, x, y);
    else
      multiply_window<uint16_t>(slices, number, cells.data, x, y);
  });
}
Register product_kernel("sliced_product", JSPARSE_TEMPLATE(sliced_product), kInexact);

template <class T>
void sliced_by_panels(const Pool& pool, Slices slices, Span<const T> cells, Matrix<const T> x, Matrix<T> y) {
  by_panels<T>(pool, x, y,
               [&](Matrix<const T> in, Matrix<T> out) { sliced_product(pool, slices, cells, in, out); });
}
Register column_major_kernel("sliced_product_column_major", JSPARSE_TEMPLATE(sliced_by_panels), kInexact);

}  // namespace
}  // namespace jsparse
