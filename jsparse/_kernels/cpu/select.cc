// Kernels that pick entries out of a matrix, given as (indptr, indices, values) if it is compressed.
#include <bit>

#include "copy.h"

namespace jsparse {
namespace {

// Takes every `step`-th row from `top`. place(slot, column) gives an entry's new column, and one
// out of range drops it.
template <class I, class T, class Place>
void filter(const Csr<I>& a, const T* values, int64_t top, int64_t step, const CsrResult<I, T>& out,
            Place place) {
  auto source = [=](int64_t i) { return std::min(top + i * step, a.rows); };
  int64_t entries = a.entries({top, source(out.rows)}).size();
  if (!within(entries, a.nnz + 1)) throw Damaged();
  int64_t tasks = tasks_for(entries / step + out.rows, 2 * kGrain);
  auto rows_of = [&](int64_t task) {
    return balanced(out.rows, task, tasks, [&](int64_t i) { return a.indptr[source(i)] + i; });
  };
  std::vector<Scratch<I>> kept(out.call.pool.threads);
  write_rows(out, tasks, rows_of, [&](Range rows, Staged<I, T>& staged, int worker) {
    Range e = a.entries(a.checked({source(rows.begin), source(rows.end)}));
    staged.reserve(e.size());
    int64_t n = 0;
    auto offer = [&n, place, values, from = a.indices, width = out.columns, indices = staged.indices.get(),
                  moved = staged.values.get()](int64_t p) {
      I column = place(p, from[p]);
      indices[n] = column;
      moved[n] = values[p];
      n += within(column, width);
    };
    if (step > 1) {
      for (int64_t i = rows.begin; i < rows.end; staged.ends[i++ - rows.begin] = n)
        for (auto [p, end] = a.row(source(i)); p < end; ++p) offer(p);
      return;
    }
    // One loop over all the rows, so that no branch depends on their lengths.
    I* before = kept[worker].reserve(e.size() + 1);
#pragma GCC unroll 4
    for (int64_t p = e.begin; p < e.end; ++p) before[p - e.begin] = I(n), offer(p);
    before[e.size()] = I(n);
    for (int64_t i = 0; i < rows.size(); ++i)
      staged.ends[i] = before[a.indptr[top + rows.begin + i + 1] - e.begin];
  });
}

// Slices with positive steps. Options: the column count, which is below 2^31 if columns have a
// step; the first row and the step; the first column and the step; the result's column count.
Register window("window", [](Call& call) {
  with_payload(call.in[0], call.in[2], [&]<class I, class T>() {
    Csr<I> a(call.in[0], call.in[1], call.options[0]);
    const T* values = call.in[2].as<T>();
    int64_t top = call.options[1], row_step = call.options[2], left = call.options[3], step = call.options[4];
    CsrResult<I, T> out{call, call.options[5]};
    if (out.columns == a.columns && row_step == 1) {
      copy_rows(a, values, {top, top + out.rows}, I(0), out, 0, 0);
      return out.finish(a.entries({top, top + out.rows}).size());
    }
    if (step == 1)
      return filter(a, values, top, row_step, out, [=](int64_t, I column) { return I(column - left); });
    // This reciprocal divides the multiples of `step` exactly, and they are all that matter.
    filter(a, values, top, row_step, out, [=, reciprocal = UINT32_MAX / step + 1](int64_t, I column) {
      int64_t place = (column - left) * reciprocal >> 32;
      return I(place) | -I(place * step != column - left);
    });
  });
});

// The slots for which keep(slot) holds, which may be known to be `all`.
template <class I, class T, class Keep>
void keep_where(const Csr<I>& a, const T* values, const CsrResult<I, T>& out, bool all, Keep keep) {
  if (!all) return filter(a, values, 0, 1, out, [=](int64_t p, I column) { return column | -I(!keep(p)); });
  copy_rows(a, values, {0, a.rows}, I(0), out, 0, 0);
  out.finish(a.nnz);
}

// The slots that a mask keeps. Arguments: the mask, then the matrix. Options: the column count.
Register retain("retain", [](Call& call) {
  with_payload(call.in[1], call.in[3], [&]<class I, class T>() {
    Csr<I> a(call.in[1], call.in[2], call.options[0]);
    const uint8_t* keep = call.in[0].as<uint8_t>();
    CsrResult<I, T> out{call, a.columns};
    bool all = !a.nnz || !std::memchr(keep, 0, a.nnz);
    keep_where(a, call.in[3].as<T>(), out, all, [=](int64_t p) { return keep[p]; });
  });
});

// The entries that are not zero. Options: the column count.
Register nonzero("nonzero", [](Call& call) {
  with_types<float, double>(call.in[0], call.in[2], [&]<class I, class T>() {
    Csr<I> a(call.in[0], call.in[1], call.options[0]);
    const T* values = call.in[2].as<T>();
    CsrResult<I, T> out{call, a.columns};
    std::atomic<bool> any_zero{false};
    call.pool.ranges(a.nnz, [&](Range r) {
      vectorised([&]<int>() {
        int zeros = 0;
        for (int64_t p = r.begin; p < r.end; ++p) zeros += values[p] == 0;
        if (zeros) any_zero = true;
      });
    });
    keep_where(a, values, out, !any_zero, [=](int64_t p) { return values[p] != 0; });
  });
});

// A diagonal, dense. Options: the column count, and the row and column where it starts.
Register diagonal("diagonal", [](Call& call) {
  with_payload(call.in[0], call.in[2], [&]<class I, class T>() {
    Csr<I> a(call.in[0], call.in[1], call.options[0]);
    const T* values = call.in[2].as<T>();
    call.pool.ranges(
        call.out[0].size,
        [=, out = call.out[0].as<T>(), top = call.options[1], left = call.options[2]](Range r) {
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

// Chosen rows of a matrix; one out of range is empty. Arguments: the rows, then the matrix.
// Options: the column count.
Register take_rows("take_rows", [](Call& call) {
  with_payload(call.in[0], call.in[3], [&]<class I, class T>() {
    Csr<I> a(call.in[1], call.in[2], call.options[0]);
    const I* chosen = call.in[0].as<I>();
    const T* values = call.in[3].as<T>();
    CsrResult<I, T> out{call, a.columns};
    auto entries = [&](int64_t i) { return within(chosen[i], a.rows) ? a.row(chosen[i]) : Range{}; };
    Scratch<int64_t> starts(out.rows + 1);
    starts[0] = 0;
    for (int64_t i = 0; i < out.rows; ++i) {
      prefetch(a.indptr, chosen[std::min(i + 32, out.rows - 1)], 1, 1);
      Range e = entries(i);
      if (e.begin < 0 || e.end < e.begin || e.end > a.nnz) throw Damaged();
      out.indptr[i + 1] = out.clip(starts[i + 1] = starts[i] + e.size());
    }
    int64_t tasks = tasks_for(out.clip(starts[out.rows]) + out.rows, 2 * kGrain);
    call.pool.run(tasks, [&](int64_t task, int) {
      Range r = balanced(out.rows, task, tasks, [&](int64_t i) { return starts[i] + i; });
      vectorised([&, a, out]<int kBytes>() {
        for (int64_t i = r.begin, limit = out.clip(starts[r.end]); i < r.end; ++i) {
          prefetch(a.indptr, chosen[std::min(i + 24, r.end - 1)], 1, 1);
          Range soon = entries(std::min(i + 12, r.end - 1));
          prefetch(a.indices, soon.begin, 1, 32), prefetch(values, soon.begin, 1, 32);
          copy_row<kBytes>(a, values, entries(i), I(0), out, starts[i], limit);
        }
      });
    });
    out.finish(starts[out.rows]);
  });
});

// The non-zeros of a dense matrix.
Register from_dense("from_dense", [](Call& call) {
  with_types<uint8_t, int32_t, int64_t, float, double>(call.out[0], call.in[0], [&]<class I, class T>() {
    int64_t m = call.in[0].dims[0], n = call.in[0].dims[1], tasks = tasks_for(m * n, 16 * kGrain);
    auto rows_of = [&](int64_t task) { return piece(m, task, tasks); };
    write_rows(CsrResult<I, T>{call, n}, tasks, rows_of, [&](Range rows, Staged<I, T>& staged, int) {
      vectorised([&]<int>() {
        int64_t count = 0, room = 0;
        for (int64_t i = rows.begin; i < rows.end; staged.ends[i++ - rows.begin] = count) {
          const T* row = call.in[0].as<T>() + i * n;
          for (int64_t start = 0; start < n; start += 64) {
            if (count + 64 > room) staged.reserve(room = 2 * count + kGrain);
            uint8_t flags[64] = {};
            if (start + 64 <= n)
              for (int j = 0; j < 64; ++j) flags[j] = row[start + j] != T{};
            else
              for (int j = 0; j < n - start; ++j) flags[j] = row[start + j] != T{};
            uint64_t bits = 0;
            // The product gathers the low bits of eight bytes into its top byte.
            for (int j = 0; j < 64; j += 8)
              bits |= (load<uint64_t>(flags + j) * 0x0102040810204080 >> 56) << j;
            for (; bits; bits &= bits - 1, ++count) {
              int64_t column = start + std::countr_zero(bits);
              staged.indices[count] = I(column);
              staged.values[count] = row[column];
            }
          }
        }
      });
    });
  });
});

}  // namespace
}  // namespace jsparse
