// Kernels on slots: between row numbers and indptr, padding, and search.
#include "csr.h"

namespace jsparse {
namespace {

// indptr -> the row of each slot.
Register expand("expand", [](Call& call) {
  with_index(call.in[0], [&]<class I>() {
    const I* indptr = call.in[0].as<I>();
    I* out = call.out[0].as<I>();
    int64_t rows = call.in[0].size - 1, nnz = indptr[rows], capacity = call.out[0].size;
    if (indptr[0] != 0 || nnz < 0 || nnz > capacity) throw Damaged();
    int64_t tasks = tasks_for(nnz + rows, 4 * kGrain);
    call.pool.run(tasks, [&](int64_t task, int) {
      Range r = balanced(rows, task, tasks, [&](int64_t i) { return indptr[i] + i; });
      if (r.begin > r.end || indptr[r.begin] < 0 || indptr[r.end] > nnz ||
          !std::is_sorted(indptr + r.begin, indptr + r.end + 1))
        throw Damaged();
      vectorised(
          [&]<int>() { expand_rows(indptr, r, out + indptr[r.begin], indptr[r.end] - indptr[r.begin]); });
    });
    std::fill(out + nnz, out + capacity, I(rows));
  });
});

// Sorted rows, padding last -> indptr.
Register compress("compress", [](Call& call) {
  with_index(call.in[0], [&]<class I>() {
    const I* rows = call.in[0].as<I>();
    I* ends = call.out[0].as<I>() + 1;
    int64_t size = call.in[0].size, count = call.out[0].size - 1, tasks = tasks_for(size + count, 4 * kGrain);
    auto first = [&](int64_t row) { return std::lower_bound(rows, rows + size, row) - rows; };
    ends[-1] = 0;
    call.pool.run(tasks, [=](int64_t task, int) {
      Range r = piece(count, task, tasks);
      I end = I(first(r.begin));
      std::fill(ends + r.begin, ends + r.end, 0);
      int64_t stop = first(r.end);
#pragma GCC unroll 4
      for (int64_t p = end; p < stop; ++p) {
        if (!within(rows[p] - r.begin, r.size())) [[unlikely]]
          throw Damaged();
        ends[rows[p]] = I(p + 1);
      }
      for (int64_t i = r.begin; i < r.end; ++i) ends[i] = end = std::max(end, ends[i]);
    });
  });
});

// Zeroes the padding of values in place. Arguments: the values, and the count of stored entries.
Register tidy("tidy", [](Call& call) {
  with_index(call.in[1], [&]<class I>() {
    const Array& values = call.out[0];
    int64_t slots = values.dims[0], stored = std::clamp<int64_t>(*call.in[1].as<I>(), 0, slots);
    if (stored < slots)
      std::fill(values.data + values.bytes() / slots * stored, values.data + values.bytes(), 0);
  });
});

// (indptr, indices, rows, columns) -> the slot of each query, or the capacity.
Register locate_compressed("locate_compressed", [](Call& call) {
  with_index(call.in[0], [&]<class I>() {
    const I *indptr = call.in[0].as<I>(), *indices = call.in[1].as<I>();
    const I *rows = call.in[2].as<I>(), *columns = call.in[3].as<I>();
    int64_t count = call.in[0].size - 1, capacity = call.in[1].size;
    I* out = call.out[0].as<I>();
    call.pool.ranges(
        call.out[0].size,
        [&](Range queries) {
          for (int64_t q = queries.begin; q < queries.end; ++q) {
            // A search waits for the row's bounds and then for its indices, so ask for both early.
            prefetch(indptr, rows[std::min(q + 24, queries.end - 1)], 1, 1);
            if (I soon = rows[std::min(q + 12, queries.end - 1)]; within(soon, count))
              prefetch(indices, indptr[soon], 1, 32);
            Range r = within(rows[q], count) ? Range{indptr[rows[q]], indptr[rows[q] + 1]} : Range{};
            int64_t slot = find(indices, capacity, r, columns[q]);
            out[q] = I(slot < 0 ? capacity : slot);
          }
        },
        kGrain);
  });
});

// (indices, a query array per axis) -> the slot of each query, or the capacity.
Register locate_coordinates("locate_coordinates", [](Call& call) {
  with_index(call.in[0], [&]<class I>() {
    const I* indices = call.in[0].as<I>();
    int64_t capacity = call.in[0].dims[0], ndim = call.in[0].dims[1];
    I* out = call.out[0].as<I>();
    call.pool.ranges(
        call.out[0].size,
        [&](Range queries) {
          std::vector<I> query(ndim);
          auto before = [&](int64_t p) {
            bool less = false;
            for (int64_t axis = ndim; axis-- > 0;) {
              I index = indices[p * ndim + axis];
              less = (index < query[axis]) | ((index == query[axis]) & less);
            }
            return less;
          };
          int64_t slot = 0;
          for (int64_t q = queries.begin; q < queries.end; ++q) {
            for (int64_t axis = 0; axis < ndim; ++axis) query[axis] = call.in[1 + axis].as<I>()[q];
            // Queries often come in order, so try just after the last answer first.
            bool near = slot > 0 && slot + 16 < capacity && before(slot - 1) && !before(slot + 16);
            slot = bisect(near ? Range{slot, slot + 16} : Range{0, capacity}, before);
            bool found = slot < capacity && std::equal(query.begin(), query.end(), indices + slot * ndim);
            out[q] = I(found ? slot : capacity);
          }
        },
        kGrain);
  });
});

}  // namespace
}  // namespace jsparse
