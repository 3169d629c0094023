// Kernels that move the entries of compressed matrices, each given as (indptr, indices, values).
#include <bit>
#include <utility>

#include "csr.h"
#include "writer.h"

namespace jsparse {
namespace {

// A counting sort by column, at the input's capacity. Options: the column count.
Register transpose("transpose", [](Call& call) {
  with_payload(call.in[0], call.in[2], [&]<class I, class T>() {
    Csr<I> a(call.in[0], call.in[1], call.options[0]);
    const T* values = call.in[2].as<T>();
    CsrResult<I, T> out{call, a.rows};
    int64_t n = a.columns;
    // Each part counts every column, so wide matrices get few parts.
    int64_t parts = std::min({int64_t(call.pool.threads), tasks_for(a.nnz, 4 * kGrain), 1 + a.nnz / (n + 1)});
    Scratch<I> next(parts * n);
    std::vector<Range> rows(parts);
    call.pool.run(parts, [&](int64_t part, int) {
      I* counts = next.get() + part * n;
      std::fill_n(counts, n, 0);
      Range e = a.entries(rows[part] = a.part(part, parts));
      for (int64_t p = e.begin; p < e.end; ++p) ++counts[a.indices[p]];
    });
    I total = 0;
    for (int64_t j = 0; j < n; out.indptr[++j] = total)
      for (int64_t part = 0; part < parts; ++part) total += std::exchange(next[part * n + j], total);
    call.pool.run(parts, [&, a, out, values](int64_t part, int) {
      I* slots = next.get() + part * n;
      for_each_entry(a, rows[part], [&](int64_t p, I row, I column) {
        I slot = slots[column]++;
        out.indices[slot] = row;
        out.values[slot] = values[p];
      });
    });
    out.finish(a.nnz);
  });
});

// Copies the entries `e` that fit to `slot`, adding `offset` to their columns.
template <class I, class T>
void copy_entries(const I* indices, const T* values, Range e, I offset, const CsrResult<I, T>& out, int64_t slot) {
  int64_t count = std::min(e.size(), out.capacity - slot);
  for (int64_t i = 0; i < count; ++i) out.indices[slot + i] = indices[e.begin + i] + offset;
  if (count > 0) std::copy_n(values + e.begin, count, out.values + slot);
}

// As copy_entries, for one of many short rows that are written in order up to slot `limit`.
// Whole vectors overshoot the row, but spare a mispredicted branch.
template <int kBytes, class I, class T>
void copy_row(const Csr<I>& a, const T* values, Range e, I offset, const CsrResult<I, T>& out, int64_t slot, int64_t limit) {
  constexpr int kLanes = kBytes / 4;
  if (e.end + kLanes > a.nnz || slot + e.size() + kLanes > limit) return copy_entries(a.indices, values, e, offset, out, slot);
  int64_t j = 0;
  do {
    store(out.indices + slot + j, load<Vector<I, kLanes>>(a.indices + e.begin + j) + offset);
    store(out.values + slot + j, load<Vector<T, kLanes>>(values + e.begin + j));
  } while ((j += kLanes) < e.size());
}

// Copies whole rows of `a` to the result, from row `row` and slot `slot` on.
template <class I, class T>
void copy_rows(const Csr<I>& a, const T* values, Range rows, I offset, const CsrResult<I, T>& out, int64_t row, int64_t slot) {
  Range all = a.entries(rows);
  if (all.begin < 0 || all.size() < 0 || all.end > a.nnz) throw Damaged();
  int64_t tasks = tasks_for(all.size() + rows.size(), 4 * kGrain);
  out.call.pool.run(tasks, [&](int64_t task, int) {
    Range r = balanced(rows.size(), task, tasks, [&](int64_t i) { return a.indptr[rows.begin + i] + i; });
    r = a.checked({rows.begin + r.begin, rows.begin + r.end});
    if (a.indptr[r.begin] < all.begin) throw Damaged();
    vectorised([=]<int>() {
      copy_entries(a.indices, values, a.entries(r), offset, out, slot + a.indptr[r.begin] - all.begin);
      for (int64_t i = r.begin; i < r.end; ++i)
        out.indptr[row + i - rows.begin + 1] = out.clip(slot + a.indptr[i + 1] - all.begin);
    });
  });
}

// Matrices one below the other. Options: the result's column count, then each one's first column.
Register stack_rows("stack_rows", [](Call& call) {
  with_payload(call.in[0], call.in[2], [&]<class I, class T>() {
    CsrResult<I, T> out{call, call.options[0]};
    int64_t row = 0, slot = 0;
    for (size_t i = 0; i < call.in.size(); i += 3) {
      I offset = I(call.options[1 + i / 3]);
      Csr<I> a(call.in[i], call.in[i + 1], out.columns - offset);
      copy_rows(a, call.in[i + 2].as<T>(), {0, a.rows}, offset, out, row, slot);
      row += a.rows;
      slot += a.nnz;
    }
    out.finish(slot);
  });
});

// Matrices side by side. Options: as for stack_rows.
Register stack_columns("stack_columns", [](Call& call) {
  with_payload(call.in[0], call.in[2], [&]<class I, class T>() {
    CsrResult<I, T> out{call, call.options[0]};
    std::vector<Csr<I>> blocks;
    for (size_t i = 0; i < call.in.size(); i += 3)
      blocks.emplace_back(call.in[i], call.in[i + 1], out.columns - call.options[1 + i / 3]);
    auto before = [&](int64_t row) {
      int64_t entries = 0;
      for (const Csr<I>& a : blocks) entries += a.indptr[row];
      return entries;
    };
    int64_t total = before(out.rows), tasks = tasks_for(total + out.rows, 4 * kGrain);
    call.pool.run(tasks, [&](int64_t task, int) {
      Range rows = balanced(out.rows, task, tasks, [&](int64_t i) { return before(i) + i; });
      for (const Csr<I>& a : blocks) a.checked(rows);
      vectorised([&, out]<int kBytes>() {
        int64_t slot = before(rows.begin), limit = out.clip(before(rows.end));
        for (int64_t i = rows.begin; i < rows.end; out.indptr[++i] = out.clip(slot)) {
          for (size_t b = 0; b < blocks.size(); ++b) {
            Range e = blocks[b].row(i);
            copy_row<kBytes>(blocks[b], call.in[3 * b + 2].as<T>(), e, I(call.options[1 + b]), out, slot, limit);
            slot += e.size();
          }
        }
      });
    });
    out.finish(total);
  });
});

// A block of a matrix. Options: the column count, the first row, the first column, the block's width.
Register window("window", [](Call& call) {
  with_payload(call.in[0], call.in[2], [&]<class I, class T>() {
    Csr<I> a(call.in[0], call.in[1], call.options[0]);
    const T* values = call.in[2].as<T>();
    int64_t top = call.options[1], left = call.options[2], width = call.options[3];
    CsrResult<I, T> out{call, width};
    int64_t entries = a.entries({top, top + out.rows}).size();
    if (width == a.columns) {
      copy_rows(a, values, {top, top + out.rows}, I(0), out, 0, 0);
      return out.finish(entries);
    }
    if (!within(entries, a.nnz + 1)) throw Damaged();
    int64_t tasks = tasks_for(entries + out.rows, 2 * kGrain);
    auto rows_of = [&](int64_t task) {
      return balanced(out.rows, task, tasks, [&](int64_t i) { return a.indptr[top + i] + i; });
    };
    std::vector<Scratch<I>> kept(call.pool.threads);
    write_rows(out, tasks, rows_of, [&, a, values, left, width](Range rows, Staged<I, T>& staged, int worker) {
      Range e = a.entries(a.checked({top + rows.begin, top + rows.end}));
      staged.reserve(e.size());
      I *indices = staged.indices.get(), *before = kept[worker].reserve(e.size() + 1), n = 0;
      T* moved = staged.values.get();
      // One loop over all the rows, so that no branch depends on their lengths.
      for (int64_t p = e.begin; p < e.end; ++p) {
        I column = a.indices[p] - I(left);
        before[p - e.begin] = n;
        indices[n] = column;
        moved[n] = values[p];
        n += within(column, width);
      }
      before[e.size()] = n;
      for (int64_t i = 0; i < rows.size(); ++i) staged.ends[i] = before[a.indptr[top + rows.begin + i + 1] - e.begin];
    });
  });
});

// Chosen rows of a matrix; one out of range is empty. Arguments: the rows, then the matrix.
// Options: the column count.
Register take_rows("take_rows", [](Call& call) {
  with_payload(call.in[0], call.in[3], [&]<class I, class T>() {
    Csr<I> a(call.in[1], call.in[2], call.options[0]);
    const I* chosen = call.in[0].as<I>();
    CsrResult<I, T> out{call, a.columns};
    auto entries = [&](int64_t i) { return within(chosen[i], a.rows) ? a.row(chosen[i]) : Range{}; };
    Scratch<int64_t> starts(out.rows + 1);
    starts[0] = 0;
    for (int64_t i = 0; i < out.rows; ++i) {
      Range e = entries(i);
      if (e.begin < 0 || e.end < e.begin || e.end > a.nnz) throw Damaged();
      out.indptr[i + 1] = out.clip(starts[i + 1] = starts[i] + e.size());
    }
    int64_t tasks = tasks_for(out.clip(starts[out.rows]) + out.rows, 2 * kGrain);
    call.pool.run(tasks, [&](int64_t task, int) {
      Range r = balanced(out.rows, task, tasks, [&](int64_t i) { return starts[i] + i; });
      vectorised([&, a, out]<int kBytes>() {
        for (int64_t i = r.begin, limit = out.clip(starts[r.end]); i < r.end; ++i)
          copy_row<kBytes>(a, call.in[3].as<T>(), entries(i), I(0), out, starts[i], limit);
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
            if (start + 64 <= n) for (int j = 0; j < 64; ++j) flags[j] = row[start + j] != T{};
            else for (int j = 0; j < n - start; ++j) flags[j] = row[start + j] != T{};
            uint64_t bits = 0;
            // The product gathers the low bits of eight bytes into its top byte.
            for (int j = 0; j < 64; j += 8) bits |= (load<uint64_t>(flags + j) * 0x0102040810204080 >> 56) << j;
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
