// The 2-norm of each column. See lengths.py.
#include <cmath>

#include "runtime/binder.h"
#include "vectors/parts.h"

namespace jsparse {
namespace {

// Each column's sum of the squares of `scale` times its numbers, in double precision.
template <class R>
std::vector<double> sums_of_squares(const Pool& pool, Matrix<const R> x, double scale) {
  // A narrow matrix is read several rows at a time, so that the loop has a vector's worth of lanes.
  constexpr int64_t kLanes = 32;
  int64_t lanes = x.columns * std::max<int64_t>(1, kLanes / x.columns);
  int64_t parts = tasks_for(x.rows, 4 * kPart);
  std::vector<double> partial(parts * lanes);
  threads_for(pool, x.size()).run(parts, [&](int64_t task, int) {
    Range rows = piece(x.rows, task, parts);
    std::vector<double> own(lanes);
    vectorised([&, sums = own.data()]<int>() {
      for (const R *from = x.row(rows.begin), *end = x.row(rows.end); from < end; from += lanes)
        for (int64_t i = 0, count = std::min<int64_t>(lanes, end - from); i < count; ++i)
          sums[i] += (scale * from[i]) * (scale * from[i]);
    });
    std::ranges::copy(own, &partial[task * lanes]);
  });
  std::vector<double> totals(x.columns);
  for (int64_t i = 0; i < std::ssize(partial); ++i) totals[i % x.columns] += partial[i];
  return totals;
}

template <class T, class R = RealOf<T>>
void lengths(const Pool& pool, Table<const T> x, Array<R, 0, kAnyRank> out) {
  constexpr int kParts = sizeof(T) / sizeof(R);
  // With one of these scales the squares of any doubles can be added. Those of floats need none.
  constexpr double kScales[] = {1, 0x1p-600, 0x1p600};
  constexpr double kLeastSafe = 0x1p-900;
  std::vector<double> sums[3];
  auto sum_at = [&](int scale, int64_t column) {
    if (sums[scale].empty()) sums[scale] = sums_of_squares(pool, as_reals<const T>(x), kScales[scale]);
    const double* parts = &sums[scale][column * kParts];
    return std::accumulate(parts, parts + kParts, 0.0);
  };
  for (int64_t column = 0; column < x.columns; ++column) {
    double plain = sum_at(0, column);
    int scale = 0;
    if (sizeof(R) == 8 && std::isinf(plain)) scale = 1;
    if (sizeof(R) == 8 && plain < kLeastSafe) scale = 2;
    double sum = sum_at(scale, column);
    out.data[column] = std::isinf(sum) ? NAN : R(std::sqrt(sum) / kScales[scale]);
  }
}
Register lengths_kernel("lengths", JSPARSE_TEMPLATE(lengths), kInexact);

}  // namespace
}  // namespace jsparse
