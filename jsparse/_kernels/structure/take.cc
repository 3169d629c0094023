// Chosen rows or columns, in the order given. One out of range is empty.
//
// Arguments: (indptr, indices, payload), then the chosen. Options: the number of axes, the result's
// shape, and the size of the axis that they are chosen from.
#include <numeric>

#include "structure/copy.h"

namespace jsparse {
namespace {

Register take_rows("take_rows", [](Call& call) {
  with_payload(call.in[1], call.in[2], [&]<class I, class T>() {
    Options options{call.options};
    auto shape = options.next(options.next());
    Block<I, T> a(call.in.data(), options.next());
    Result<I, T> out{call, shape, a.payload.blank()};
    const I *chosen = call.in[3].as<I>(), *indptr = a.indptr;
    // For many rows of a COO, one pass over it costs less than a search for each.
    Scratch<I> ends;
    if (!indptr && a.nnz + a.rows < 256 * out.rows) {
      ends.reserve(a.rows + 1)[0] = 0;
      a.row_ends({0, a.rows}, {0, a.nnz}, 0, ends.get() + 1);
      indptr = ends.get();
    }
    Scratch<int64_t> firsts(out.rows), starts(out.rows + 1);
    call.pool.ranges(
        out.rows,
        [&](Range r) {
          for (int64_t i = r.begin; i < r.end; ++i) {
            prefetch(indptr, chosen[std::min(i + 32, r.end - 1)], 1, 1);
            int64_t row = chosen[i];
            Range e = !within(row, a.rows) ? Range{}
                      : indptr             ? Range{indptr[row], indptr[row + 1]}
                                           : a.entries({row, row + 1});
            if (e.begin < 0 || e.end < e.begin || e.end > a.nnz) throw Damaged();
            firsts[i] = e.begin, starts[i + 1] = e.size();
          }
        },
        2 * kGrain);
    starts[0] = 0;
    std::partial_sum(starts.get(), starts.get() + out.rows + 1, starts.get());

    int64_t tasks = tasks_for(out.clip(starts[out.rows]) + out.rows, 2 * kGrain);
    call.pool.run(tasks, [&](int64_t task, int) {
      Range r = balanced(out.rows, task, tasks, [&](int64_t i) { return starts[i] + i; });
      Block<I, T> own = a;
      vectorised([&, out]<int kBytes>() {
        with_width(a.width, [&]<int kWidth>() {
          for (int64_t i = r.begin, limit = out.clip(starts[r.end]); i < r.end; ++i) {
            int64_t soon = firsts[std::min(i + 12, r.end - 1)];
            prefetch(a.indices, soon, a.width, 32), prefetch(a.payload.values, soon, !a.payload.numbered, 32);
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
  });
});

// For each column, the places at which it is chosen.
template <class I>
struct Places {
  std::vector<uint8_t> any;
  std::vector<I> first, next;  // Linked lists in rising order, which -1 ends.

  Places(const I* chosen, int64_t count, int64_t columns) : any(columns), first(columns, -1), next(count) {
    for (int64_t place = count; place-- > 0;)
      if (I column = chosen[place]; within(column, columns))
        any[column] = 1, next[place] = std::exchange(first[column], I(place));
  }
};

template <class I, class T>
void sort_row(I* indices, T* values, int64_t size, std::vector<std::pair<I, T>>& scratch) {
  if (size <= 24) {
    for (int64_t i = 1; i < size; ++i)
      for (int64_t j = i; j > 0 && indices[j] < indices[j - 1]; --j)
        std::swap(indices[j], indices[j - 1]), std::swap(values[j], values[j - 1]);
    return;
  }
  scratch.resize(size);
  for (int64_t i = 0; i < size; ++i) scratch[i] = {indices[i], values[i]};
  std::ranges::sort(scratch, {}, &std::pair<I, T>::first);
  for (int64_t i = 0; i < size; ++i) std::tie(indices[i], values[i]) = scratch[i];
}

// For a compressed matrix.
Register take_columns("take_columns", [](Call& call) {
  with_payload(call.in[1], call.in[2], [&]<class I, class T>() {
    Options options{call.options};
    auto shape = options.next(options.next());
    Csr<I> a(call.in[0], call.in[1], options.next());
    Payload<T> payload(call.in[2]);
    const I* chosen = call.in[3].as<I>();
    Places<I> places(chosen, shape[1], a.columns);
    bool rising = std::is_sorted(chosen, chosen + shape[1]);
    int64_t tasks = tasks_for(a.work(), 4 * kGrain);
    auto rows_of = [&](int64_t task) { return a.part(task, tasks); };
    write_rows(Result<I, T>{call, shape, payload.blank()}, tasks, rows_of,
               [&](Range rows, Staged<I, T>& staged, int) {
                 Range e = a.entries(rows);
                 Marks marks;
                 int64_t made[kChunk + 1], n = 0, room = 0, row = rows.begin, start = e.begin;
                 do {
                   int64_t size = std::min(kChunk, e.end - start);
                   uint8_t* __restrict flags = marks.flags;
                   const uint8_t* any = places.any.data();
#pragma GCC unroll 4
                   for (const I *from = a.indices + start, *end = from + size; from < end; ++from)
                     *flags++ = any[*from];
                   int64_t count = marks.list(size);
                   for (int64_t j = 0; j < count; ++j) {
                     prefetch(places.first.data(),
                              a.indices[start + marks.listed[std::min(j + 16, count - 1)]], 1, 1);
                     int64_t p = start + marks.listed[j];
                     made[j] = n;
                     for (I place = places.first[a.indices[p]]; place >= 0; place = places.next[place], ++n) {
                       if (n == room) staged.reserve(room = 2 * n + kGrain);
                       staged.indices[n] = place, staged.values[n] = payload[p];
                     }
                   }
                   made[count] = n;
                   for (; row < rows.end && a.indptr[row + 1] <= start + size; ++row)
                     staged.ends[row - rows.begin] = made[marks.before(a.indptr[row + 1] - start)];
                 } while ((start += kChunk) < e.end);
                 std::vector<std::pair<I, T>> scratch;
                 for (int64_t i = 0, p = 0; !rising && i < rows.size(); p = staged.ends[i++])
                   sort_row(staged.indices.get() + p, staged.values.get() + p, staged.ends[i] - p, scratch);
               });
  });
});

}  // namespace
}  // namespace jsparse
