// Finding entries by their coordinates.
#include "runtime/binder.h"
#include "runtime/csr.h"

namespace jsparse {
namespace {

// The slot of each query, or the capacity.
template <class I>
void locate_compressed(const Pool& pool, Span<const I> indptr, Span<const I> indices, Span<const I> rows,
                       Span<const I> columns, Span<I> slots) {
  int64_t count = indptr.size - 1, capacity = indices.size;
  auto search = [&](Range queries) {
    for (int64_t q = queries.begin; q < queries.end; ++q) {
      // A search waits for the row's bounds and then for its indices, so ask for both early.
      prefetch(indptr.data, rows[std::min(q + 24, queries.end - 1)], 1, 1);
      if (I soon = rows[std::min(q + 12, queries.end - 1)]; within(soon, count))
        prefetch(indices.data, indptr[soon], 1, 32);
      Range r = within(rows[q], count) ? Range{indptr[rows[q]], indptr[rows[q] + 1]} : Range{};
      int64_t slot = find(indices.data, capacity, r, columns[q]);
      slots[q] = I(slot < 0 ? capacity : slot);
    }
  };
  pool.ranges(slots.size, search, kGrain);
}
Register locate_compressed_kernel("locate_compressed", JSPARSE_TEMPLATE(locate_compressed), kIndices);

// The same for COO, with an array of queries for each axis.
template <class I>
void locate_coordinates(const Pool& pool, Matrix<const I> entries, List<Span<const I>> coordinates,
                        Span<I> slots) {
  const I* indices = entries.data;
  int64_t capacity = entries.rows, ndim = entries.columns;
  if (std::ssize(coordinates) != ndim) throw std::invalid_argument("each axis needs an array of queries");
  auto search = [&](Range queries) {
    std::vector<I> query(ndim);
    auto before = [&](int64_t p) {
      bool less = false;
      for (int64_t axis = ndim; axis-- > 0;) {
        I index = indices[p * ndim + axis];
        bool below = index < query[axis], level = index == query[axis];
        less = below | (level & less);
      }
      return less;
    };
    int64_t slot = 0;
    for (int64_t q = queries.begin; q < queries.end; ++q) {
      for (int64_t axis = 0; axis < ndim; ++axis) query[axis] = coordinates[axis][q];
      // Queries often come in order, so try just after the last answer first.
      bool near = slot > 0 && slot + 16 < capacity && before(slot - 1) && !before(slot + 16);
      slot = bisect(near ? Range{slot, slot + 16} : Range{0, capacity}, before);
      bool found = slot < capacity && std::equal(query.begin(), query.end(), indices + slot * ndim);
      slots[q] = I(found ? slot : capacity);
    }
  };
  pool.ranges(slots.size, search, kGrain);
}
Register locate_coordinates_kernel("locate_coordinates", JSPARSE_TEMPLATE(locate_coordinates), kIndices);

// The diagonal that starts at row `top` and column `left`, dense.
template <class I, class T>
void diagonal(const Pool& pool, Csr<I> a, Span<const T> values, int64_t top, int64_t left, Span<T> out) {
  auto read = [=](Range r) {
    int64_t place = 0;
    for (int64_t i = r.begin; i < r.end; ++i) {
      // In a regular matrix it has the same place as in the last row.
      Range row = a.row(top + i);
      int64_t slot = row.begin + place;
      if (slot >= row.end || !within(slot, a.nnz) || a.indices[slot] != left + i) {
        slot = find(a.indices, a.nnz, row, I(left + i));
        if (slot >= 0) place = slot - row.begin;
      }
      out[i] = slot < 0 ? T{} : values[slot];
    }
  };
  pool.ranges(out.size, read, kGrain);
}
Register diagonal_kernel("diagonal", JSPARSE_TEMPLATE(diagonal), kIndices, kWords);

}  // namespace
}  // namespace jsparse
