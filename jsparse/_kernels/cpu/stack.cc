// Kernels that join compressed matrices, each given as (indptr, indices, values).
#include "copy.h"

namespace jsparse {
namespace {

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
            copy_row<kBytes>(blocks[b], call.in[3 * b + 2].as<T>(), e, I(call.options[1 + b]), out, slot,
                             limit);
            slot += e.size();
          }
        }
      });
    });
    out.finish(total);
  });
});

}  // namespace
}  // namespace jsparse
