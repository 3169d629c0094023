// Kernels that keep some entries of a pattern, in their order.
#include <bit>

#include "runtime/binder.h"
#include "structure/copy.h"

namespace jsparse {
namespace {

// Sets a flag for each of a chunk of entries.
using Mark = std::function<void(Range, uint8_t*)>;

// The indices start, start + step, and so on.
template <class I>
struct Slice {
  using U = std::make_unsigned_t<I>;
  int64_t start, step, length;
  int twos = std::countr_zero(U(step));
  U inverse = [odd = U(step >> twos)] {
    U guess = odd;
    for (int i = 0; i < 5; ++i) guess *= 2 - odd * guess;
    return guess;
  }();

  // An index's place in the slice, or `length` or more. Multiplying by the step's modular inverse
  // divides its multiples exactly, and takes all other numbers beyond them.
  U place(I index) const {
    U product = U(index - I(start)) * inverse;
    return product >> twos | product << 1 << (8 * sizeof(U) - 1 - twos);
  }
};

// Copies the listed entries of a chunk, as far as they fit, to `slot`.
template <int kWidth, class I, class T>
void copy_listed(const Block<I, T>& a, int64_t first, const uint16_t* listed, int64_t count,
                 const Result<I, T>& out, int64_t slot) {
  constexpr int64_t kRun = 64;
  int64_t width = kWidth ? kWidth : a.width;
  auto offsets = per_axis<I, kWidth>(a.offsets);
  Payload<T> payload = a.payload;
  const I* from = a.indices;
  I* __restrict to = out.indices;
  T* __restrict values = out.values;
  for (int64_t start = 0; start < count; start += kRun) {
    int64_t end = std::min(start + kRun, count);
    if (listed[end - 1] - listed[start] == end - 1 - start) {
      copy_entries<kWidth>(a, {first + listed[start], first + listed[end - 1] + 1}, out, slot + start);
      continue;
    }
#pragma GCC unroll 4
    for (int64_t j = start; j < end; ++j) {
      int64_t p = first + listed[j];
      for (int64_t axis = 0; axis < width; ++axis)
        to[(slot + j) * width + axis] = from[p * width + axis] + offsets[axis];
      values[slot + j] = payload[p];
    }
  }
}

// Keeps the entries that `mark` flags, which must be in `rows`. Returns their number.
template <class I, class T>
int64_t select(const Block<I, T>& a, Slice<I> rows, const Result<I, T>& out, const Mark& mark) {
  Range all = a.entries({rows.start, rows.start + (rows.length ? (rows.length - 1) * rows.step + 1 : 0)});
  int64_t tasks = std::max<int64_t>(1, (all.size() + kChunk - 1) / kChunk);
  Turns turns;
  return turns.run(tasks < 8 ? Pool{} : out.pool, tasks, [&](int64_t task, int) {
    Range e = piece(all.size(), task, tasks);
    e = {all.begin + e.begin, all.begin + e.end};
    Marks marks;
    mark(e, marks.flags);
    int64_t count = marks.list(e.size());
    int64_t slot = turns.claim(task, count);
    with_width(a.width, [&]<int kWidth>() {
      copy_listed<kWidth>(a, e.begin, marks.listed, std::min(count, out.capacity - slot), out, slot);
    });
    if (!a.indptr) return;
    // A task writes the end of each row that ends in its chunk.
    auto end_of = [from = a.indptr + rows.start + 1, step = rows.step](int64_t i) { return from[i * step]; };
    auto ended = [&](int64_t p) {
      return bisect({0, rows.length}, [&](int64_t i) { return end_of(i) <= p; });
    };
    Range own{task ? ended(e.begin) : 0, task + 1 < tasks ? ended(e.end) : rows.length};
    I* ends = out.indptr + 1;
    for (int64_t i = own.begin, capacity = out.capacity; i < own.end; ++i) {
      int64_t place = end_of(i) - e.begin;
      if (!within(place, e.size() + 1)) [[unlikely]]
        throw Damaged();
      ends[i] = I(std::min(slot + marks.before(place), capacity));
    }
  });
}

template <class I, class T>
void keep_marked(const Block<I, T>& a, const Result<I, T>& out, bool all, const Mark& mark) {
  out.finish(all ? copy_rows(a, {0, a.rows}, out, 0, 0) : select(a, {0, 1, a.rows}, out, mark));
}

template <class I>
Mark inside(const Pattern<I>& a, std::vector<std::pair<int64_t, Slice<I>>> slices) {
  return [=](Range e, uint8_t* flags) {
    I buffer[kChunk + 16];
    std::fill_n(flags, e.size(), 1);
    for (auto [axis, slice] : slices)
      vectorised([=, slice = slice, from = a.coordinates(axis, e, buffer)]<int>() {
        using U = std::make_unsigned_t<I>;
        uint8_t* __restrict to = flags;
        if (slice.step == 1)
          for (int64_t p = 0; p < e.size(); ++p) to[p] &= U(from[p] - I(slice.start)) < U(slice.length);
        else
          for (int64_t p = 0; p < e.size(); ++p) to[p] &= slice.place(from[p]) < U(slice.length);
      });
  };
}

// The entries of a row that lie in `columns`. The tests at the ends spare most searches in a banded matrix.
template <class I>
Range run_in(const I* indices, Range row, Range columns) {
  if (!row.size() || indices[row.begin] >= columns.end || indices[row.end - 1] < columns.begin)
    return {row.begin, row.begin};
  if (indices[row.begin] < columns.begin)
    row.begin = bisect(row, [=](int64_t p) { return indices[p] < columns.begin; });
  if (row.size() && indices[row.end - 1] >= columns.end)
    row.end = bisect(row, [=](int64_t p) { return indices[p] < columns.end; });
  return row;
}

// Whether finding a run in each row beats testing each entry: if rows are long, or few of them are cut.
template <class I>
bool has_long_runs(const Csr<I>& a, Range rows, Range columns) {
  constexpr int64_t kSamples = 32, kLongRow = 24, kShortRow = 4;
  int64_t entries = a.entries(rows).size(), cut = 0;
  if (rows.size() < kSamples || entries < kShortRow * rows.size()) return false;
  for (int64_t sample = 0; sample < kSamples; ++sample) {
    int64_t i = rows.begin + piece(rows.size(), sample, kSamples).begin;
    Range row = a.entries(a.bounded({i, i + 1}));
    int64_t kept = run_in(a.indices, row, columns).size();
    cut += 0 < kept && kept < row.size();
  }
  return entries >= kLongRow * rows.size() || cut <= kSamples / 16;
}

// Keeps a run of `columns` in `rows` of a compressed matrix. Returns the number of entries.
template <class I, class T>
int64_t select_runs(const Block<I, T>& block, const Csr<I>& a, Range rows, Range columns,
                    const Result<I, T>& out) {
  int64_t tasks = tasks_for(a.entries(rows).size() + rows.size(), 4 * kGrain);
  std::vector<Scratch<Range>> scratch(out.pool.threads);
  Turns turns;
  return turns.run(out.pool, tasks, [&](int64_t task, int worker) {
    const I* indptr = a.indptr + rows.begin;
    Range own = balanced(rows.size(), task, tasks, [=](int64_t i) { return indptr[i] + i; });
    a.bounded({rows.begin + own.begin, rows.begin + own.end});
    I* ends = out.indptr + 1;
    Range* runs = scratch[worker].reserve(own.size() + 1);
    Range* last = runs;
    *last = {0, 0};
    int64_t count = 0;
    for (int64_t i = own.begin; i < own.end; ++i) {
      Range run = run_in(a.indices, {indptr[i], indptr[i + 1]}, columns);
      count += run.size();
      ends[i] = I(count);
      if (run.begin == last->end)
        last->end = run.end;
      else if (run.size())
        *++last = run;
    }
    const int64_t first = turns.claim(task, count);
    vectorised([=, &block, &out]<int kBytes>() {
      for (int64_t i = own.begin, capacity = out.capacity; i < own.end; ++i)
        ends[i] = I(std::min(first + ends[i], capacity));
      for (int64_t slot = first; Range run : std::span(runs, last + 1)) {
        copy_row<kBytes, 1>(block, run, out, slot, out.clip(first + count));
        slot += run.size();
      }
    });
  });
}

// A slice along each axis, whose step is positive.
template <class I, class T>
void window(const Pool& pool, Entries<I, T> entries, Shape shape, OptionList size_start_step,
            NewPattern<I, T> result) {
  Matrix<const int64_t> axes = size_start_step.as_matrix(shape.size(), 3);
  enum { kSize, kStart, kStep };
  Block<I, T> a(entries, axes.row(0)[kSize]);
  Result<I, T> out(pool, result, shape, a.payload.blank());
  std::vector<Slice<I>> slices;
  std::vector<std::pair<int64_t, Slice<I>>> tested;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    int64_t size = axes.row(axis)[kSize];
    Slice<I> slice{axes.row(axis)[kStart], axes.row(axis)[kStep], shape[axis]};
    slices.push_back(slice);
    if (slice.step == 1) a.shift(axis, -slice.start);
    if (axis ? slice.length < size : slice.step > 1) tested.emplace_back(axis, slice);
  }
  Slice<I> rows = slices[0];
  if (out.compressed && !tested.empty() && rows.step == 1 && slices[1].step == 1) {
    Csr<I> matrix = entries.leaves.as_csr(0);
    Range own{rows.start, rows.start + rows.length},
        columns{slices[1].start, slices[1].start + slices[1].length};
    if (has_long_runs(matrix, own, columns)) {
      out.finish(select_runs(a, matrix, own, columns, out));
      return;
    }
  }
  int64_t stored = out.finish(tested.empty() ? copy_rows(a, {rows.start, rows.start + rows.length}, out, 0, 0)
                                             : select(a, rows, out, inside(a, tested)));
  for (size_t axis = out.compressed; axis < slices.size(); ++axis)
    if (slices[axis].step > 1)
      pool.ranges(stored, [&, slice = slices[axis], width = out.width](Range r) {
        I* index = out.indices + axis - out.compressed;
        for (int64_t p = r.begin; p < r.end; ++p) index[p * width] = I(slice.place(index[p * width]));
      });
}
Register window_kernel("window", JSPARSE_TEMPLATE(window), kIndices, kWords);

// The diagonals from `low` to `high` of the last two axes.
template <class I, class T>
void band(const Pool& pool, Shape shape, Block<I, T> a, I low, I high, NewPattern<I, T> result) {
  Result<I, T> out(pool, result, shape, a.payload.blank());
  keep_marked(a, out, false, [&](Range e, uint8_t* flags) {
    I buffers[2][kChunk + 16];
    const I* rows = a.coordinates(out.shape.size() - 2, e, buffers[0]);
    const I* columns = a.coordinates(out.shape.size() - 1, e, buffers[1]);
    vectorised([=]<int>() {
      uint8_t* __restrict to = flags;
      for (int64_t p = 0; p < e.size(); ++p)
        to[p] = (columns[p] - rows[p] >= low) & (columns[p] - rows[p] <= high);
    });
  });
}
Register band_kernel("band", JSPARSE_TEMPLATE(band), kIndices, kWords);

template <class K>
void mark_nonzero(const K* tests, Range e, uint8_t* flags) {
  vectorised([=]<int>() {
    uint8_t* __restrict to = flags;
    for (int64_t p = 0; p < e.size(); ++p) to[p] = tests[e.begin + p] != 0;
  });
}

template <class K>
bool none_is_zero(const Pool& pool, const K* tests, int64_t size) {
  std::atomic<bool> found{false};
  pool.ranges(size, [&](Range r) {
    if (found) return;
    vectorised([&, r]<int>() {
      int zeros = 0;
      for (int64_t p = r.begin; p < r.end; ++p) zeros += tests[p] == 0;
      if (zeros) found = true;
    });
  });
  return !found;
}

// A slot stays unless its test is zero.
template <class I, class T, class K>
void retain(const Pool& pool, Shape shape, Block<I, T> a, Span<const K> tests, NewPattern<I, T> result) {
  Result<I, T> out(pool, result, shape, a.payload.blank());
  keep_marked(a, out, none_is_zero(pool, tests.data, a.nnz),
              [from = tests.data](Range e, uint8_t* flags) { mark_nonzero(from, e, flags); });
}
Register retain_kernel("retain", JSPARSE_TEMPLATE(retain), kIndices, kWords, Types<uint8_t, float, double>{});

}  // namespace
}  // namespace jsparse
