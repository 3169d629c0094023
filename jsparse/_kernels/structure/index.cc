// Kernels on slots: between row numbers and indptr, padding, and search.
#include "structure/pattern.h"

namespace jsparse {
namespace {

// indptr -> the row of each slot. Given the indices too, -> COO's pairs.
Register expand("expand", [](Call& call) {
  with_index(call.in[0], [&]<class I>() {
    int64_t rows = call.in[0].size - 1, capacity = call.out[0].dims[0];
    const I* columns = call.in.size() > 1 ? call.in[1].as<I>() : nullptr;
    I* out = call.out[0].as<I>();
    Pattern<I> a(call.in[0], view(out, capacity, call.out[0].dims.first(1)), rows);
    call.pool.ranges(capacity, [&](Range all) {
      I buffer[kChunk + 16];
      for (int64_t start = all.begin; start < all.end; start += kChunk) {
        int64_t size = std::min(kChunk, all.end - start),
                stored = std::clamp<int64_t>(a.nnz - start, 0, size);
        a.coordinates(0, {start, start + stored}, buffer);
        std::fill(buffer + stored, buffer + size, I(rows));
        if (!columns) std::copy_n(buffer, size, out + start);
        for (int64_t p = 0; columns && p < size; ++p)
          out[2 * (start + p)] = buffer[p], out[2 * (start + p) + 1] = columns[start + p];
      }
    });
  });
});

// Sorted rows as a column, padding last -> indptr. Given COO's pairs, -> the indices too.
Register compress("compress", [](Call& call) {
  with_index(call.in[0], [&]<class I>() {
    Pattern<I> a(call.in[0], call.in[0], call.out[0].size - 1);
    I *indptr = call.out[0].as<I>(), *columns = a.width == 2 ? call.out[1].as<I>() : nullptr;
    int64_t tasks = tasks_for(a.nnz, 4 * kGrain);
    indptr[0] = 0;
    call.pool.run(tasks, [&](int64_t task, int) {
      Range r = a.part(task, tasks), e = a.entries(r);
      a.row_ends(r, e, 0, indptr + r.begin + 1);
      if (task + 1 == tasks) e.end = call.in[0].dims[0];
      if (columns) a.coordinates(1, e, columns + e.begin);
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
              bool below = index < query[axis], level = index == query[axis];
              less = below | (level & less);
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

// A diagonal of (indptr, indices, values), dense. Options: the row and column where it starts.
Register diagonal("diagonal", [](Call& call) {
  with_payload(call.in[0], call.in[2], [&]<class I, class T>() {
    Csr<I> a(call.in[0], call.in[1], 0);
    const T* values = call.in[2].as<T>();
    call.pool.ranges(
        call.out[0].size,
        [=, out = call.out[0].as<T>(), top = call.options[0], left = call.options[1]](Range r) {
          for (int64_t i = r.begin, place = 0; i < r.end; ++i) {
            // In a regular matrix it has the same place as in the last row.
            Range row = a.row(top + i);
            int64_t slot = row.begin + place;
            if (slot >= row.end || !within(slot, a.nnz) || a.indices[slot] != left + i)
              if ((slot = find(a.indices, a.nnz, row, I(left + i))) >= 0) place = slot - row.begin;
            out[i] = slot < 0 ? T{} : values[slot];
          }
        },
        kGrain);
  });
});

}  // namespace
}  // namespace jsparse
