// Chosen rows or columns, in the order given. One out of range is empty.
#include <numeric>

#include "runtime/binder.h"
#include "structure/copy.h"

namespace jsparse {
namespace {

template <class I, class T>
void take_rows(const Pool& pool, Shape shape, Block<I, T> a, Span<const I> chosen, NewPattern<I, T> result) {
  Result<I, T> out(pool, result, shape, a.payload.blank());
  const I* indptr = a.indptr;
  // For many rows of a COO, one pass over it costs less than a search for each.
  Scratch<I> ends;
  if (!indptr && a.nnz + a.rows < 256 * out.rows) {
    ends.reserve(a.rows + 1);
    ends[0] = 0;
    a.row_ends({0, a.rows}, {0, a.nnz}, 0, ends.get() + 1);
    indptr = ends.get();
  }
  Scratch<int64_t> firsts(out.rows), starts(out.rows + 1);
  auto measure = [&](Range r) {
    for (int64_t i = r.begin; i < r.end; ++i) {
      prefetch(indptr, chosen[std::min(i + 32, r.end - 1)], 1, 1);
      int64_t row = chosen[i];
      Range e = !within(row, a.rows) ? Range{}
                : indptr             ? Range{indptr[row], indptr[row + 1]}
                                     : a.entries({row, row + 1});
      if (e.begin < 0 || e.end < e.begin || e.end > a.nnz) throw Damaged();
      firsts[i] = e.begin;
      starts[i + 1] = e.size();
    }
  };
  pool.ranges(out.rows, measure, 2 * kGrain);
  starts[0] = 0;
  std::partial_sum(starts.get(), starts.get() + out.rows + 1, starts.get());

  int64_t tasks = tasks_for(out.clip(starts[out.rows]) + out.rows, 2 * kGrain);
  pool.run(tasks, [&](int64_t task, int) {
    Range r = balanced(out.rows, task, tasks, [&](int64_t i) { return starts[i] + i; });
    Block<I, T> own = a;
    vectorised([&, out]<int kBytes>() {
      with_width(a.width, [&]<int kWidth>() {
        for (int64_t i = r.begin, limit = out.clip(starts[r.end]); i < r.end; ++i) {
          int64_t soon = firsts[std::min(i + 12, r.end - 1)];
          prefetch(a.indices, soon, a.width, 32);
          prefetch(a.payload.values, soon, !a.payload.numbered, 32);
          if (out.compressed)
            out.indptr[i + 1] = out.clip(starts[i + 1]);
          else
            own.shift(0, i - chosen[i]);
          copy_row<kBytes, kWidth>(own, {firsts[i], firsts[i] + starts[i + 1] - starts[i]}, out, starts[i],
                                   limit);
        }
      });
    });
  });
  out.finish(starts[out.rows]);
}
Register take_rows_kernel("take_rows", JSPARSE_TEMPLATE(take_rows), kIndices, kWords);

// For each column, the places at which it is chosen.
template <class I>
struct Places {
  std::vector<uint8_t> any;
  std::vector<I> first, next;  // Linked lists in rising order, which -1 ends.

  Places(const I* chosen, int64_t count, int64_t columns) : any(columns), first(columns, -1), next(count) {
    for (int64_t place = count; place-- > 0;)
      if (I column = chosen[place]; within(column, columns)) {
        any[column] = 1;
        next[place] = std::exchange(first[column], I(place));
      }
  }
};

template <class I, class T>
void sort_row(I* indices, T* values, int64_t size, std::vector<std::pair<I, T>>& scratch) {
  if (size <= 24) {
    for (int64_t i = 1; i < size; ++i)
      for (int64_t j = i; j > 0 && indices[j] < indices[j - 1]; --j) {
        std::swap(indices[j], indices[j - 1]);
        std::swap(values[j], values[j - 1]);
      }
    return;
  }
  scratch.resize(size);
  for (int64_t i = 0; i < size; ++i) scratch[i] = {indices[i], values[i]};
  std::ranges::sort(scratch, {}, &std::pair<I, T>::first);
  for (int64_t i = 0; i < size; ++i) std::tie(indices[i], values[i]) = scratch[i];
}

template <class I, class T>
void take_columns(const Pool& pool, Csr<I> a, Payload<T> payload, Span<const I> chosen, Shape shape,
                  int64_t columns, NewPattern<I, T> result) {
  a.columns = columns;
  Places<I> places(chosen.data, chosen.size, columns);
  bool rising = std::is_sorted(chosen.data, chosen.end());
  int64_t tasks = tasks_for(a.work(), 4 * kGrain);
  auto rows_of = [&](int64_t task) { return a.part(task, tasks); };
  auto pick = [&](Range rows, Staged<I, T>& staged, int) {
    Range e = a.entries(rows);
    Marks marks;
    int64_t made[kChunk + 1];
    int64_t n = 0, room = 0, row = rows.begin, start = e.begin;
    do {
      int64_t size = std::min(kChunk, e.end - start);
      uint8_t* __restrict flags = marks.flags;
      const uint8_t* any = places.any.data();
#pragma GCC unroll 4
      for (const I *from = a.indices + start, *end = from + size; from < end; ++from) *flags++ = any[*from];
      int64_t count = marks.list(size);
      for (int64_t j = 0; j < count; ++j) {
        prefetch(places.first.data(), a.indices[start + marks.listed[std::min(j + 16, count - 1)]], 1, 1);
        int64_t p = start + marks.listed[j];
        made[j] = n;
        for (I place = places.first[a.indices[p]]; place >= 0; place = places.next[place]) {
          if (n == room) {
            room = 2 * n + kGrain;
            staged.reserve(room);
          }
          staged.indices[n] = place;
          staged.values[n] = payload[p];
          ++n;
        }
      }
      made[count] = n;
      for (; row < rows.end && a.indptr[row + 1] <= start + size; ++row)
        staged.ends[row - rows.begin] = made[marks.before(a.indptr[row + 1] - start)];
      start += kChunk;
    } while (start < e.end);
    if (rising) return;
    std::vector<std::pair<I, T>> scratch;
    for (int64_t i = 0, p = 0; i < rows.size(); ++i) {
      sort_row(staged.indices.get() + p, staged.values.get() + p, staged.ends[i] - p, scratch);
      p = staged.ends[i];
    }
  };
  write_rows(Result<I, T>(pool, result, shape, payload.blank()), tasks, rows_of, pick);
}
Register take_columns_kernel("take_columns", JSPARSE_TEMPLATE(take_columns), kIndices, kWords);

}  // namespace
}  // namespace jsparse
