// Gives each column the lowest colour that no earlier column sharing a row with it has.
#include "runtime/binder.h"
#include "runtime/csr.h"

namespace jsparse {
namespace {

// The pattern comes twice, compressed by rows and by columns.
template <class I>
void colour(const Pool& pool, Csr<I> rows, Csr<I> columns, Span<I> colours) {
  rows.columns = colours.size;
  columns.columns = rows.rows;
  rows.check_all(pool);
  columns.check_all(pool);
  std::vector<int64_t> taken_for(columns.rows + 1, -1);
  for (int64_t j = 0; j < columns.rows; ++j) {
    for (auto [p, end] = columns.row(j); p < end; ++p)
      for (auto [q, stop] = rows.row(columns.indices[p]); q < stop && rows.indices[q] < j; ++q)
        taken_for[colours[rows.indices[q]]] = j;
    I lowest = 0;
    while (taken_for[lowest] == j) ++lowest;
    colours[j] = lowest;
  }
}
Register colour_kernel("colour", JSPARSE_TEMPLATE(colour), kIndices);

}  // namespace
}  // namespace jsparse
