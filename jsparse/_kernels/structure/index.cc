// Between indptr and the row of each slot.
#include "runtime/binder.h"
#include "structure/pattern.h"

namespace jsparse {
namespace {

// The row of each slot or, given its column too, COO's pairs.
template <class I>
void expand(const Pool& pool, Span<const I> indptr, Optional<Span<const I>> indices, Array<I, 1, 2> result) {
  int64_t rows = indptr.size - 1, capacity = result.dims[0];
  const I* columns = indices.data;
  I* out = result.data;
  Pattern<I> a({.indptr = indptr, .indices = {columns, capacity, 1}, .compressed = true}, rows);
  pool.ranges(capacity, [&](Range all) {
    I buffer[kChunk + 16];
    for (int64_t start = all.begin; start < all.end; start += kChunk) {
      int64_t size = std::min(kChunk, all.end - start);
      int64_t stored = std::clamp<int64_t>(a.nnz - start, 0, size);
      a.coordinates(0, {start, start + stored}, buffer);
      std::fill(buffer + stored, buffer + size, I(rows));
      if (!columns) {
        std::copy_n(buffer, size, out + start);
        continue;
      }
      for (int64_t p = 0; p < size; ++p) {
        out[2 * (start + p)] = buffer[p];
        out[2 * (start + p) + 1] = columns[start + p];
      }
    }
  });
}
Register expand_kernel("expand", JSPARSE_TEMPLATE(expand), kIndices);

// The first column of `entries` is sorted rows, padding last. A second is copied to `indices`.
template <class I>
void compress(const Pool& pool, Matrix<const I> entries, Span<I> indptr, Optional<Span<I>> indices) {
  Pattern<I> a({.indptr = {}, .indices = entries, .compressed = false}, indptr.size - 1);
  int64_t tasks = tasks_for(a.nnz, 4 * kGrain);
  indptr[0] = 0;
  pool.run(tasks, [&](int64_t task, int) {
    Range r = a.part(task, tasks), e = a.entries(r);
    a.row_ends(r, e, 0, indptr.data + r.begin + 1);
    if (task + 1 == tasks) e.end = entries.rows;
    if (indices.data) a.coordinates(1, e, indices.data + e.begin);
  });
}
Register compress_kernel("compress", JSPARSE_TEMPLATE(compress), kIndices);

}  // namespace
}  // namespace jsparse
