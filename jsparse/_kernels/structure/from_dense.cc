// The non-zeros of a dense matrix, compressed.
#include <bit>

#include "runtime/binder.h"
#include "structure/writer.h"

namespace jsparse {
namespace {

template <class I, class T>
void from_dense(const Pool& pool, Matrix<const T> x, NewPattern<I, T> result) {
  int64_t m = x.rows, n = x.columns, tasks = tasks_for(m * n, 16 * kGrain);
  auto rows_of = [&](int64_t task) { return piece(m, task, tasks); };
  auto find_nonzeros = [&](Range rows, Staged<I, T>& staged, int) {
    vectorised([&]<int>() {
      int64_t count = 0, room = 0;
      for (int64_t i = rows.begin; i < rows.end; ++i) {
        const T* row = x.row(i);
        for (int64_t start = 0; start < n; start += 64) {
          if (count + 64 > room) {
            room = 2 * count + kGrain;
            staged.reserve(room);
          }
          uint8_t flags[64] = {};
          if (start + 64 <= n)
            for (int j = 0; j < 64; ++j) flags[j] = row[start + j] != T{};
          else
            for (int j = 0; j < n - start; ++j) flags[j] = row[start + j] != T{};
          uint64_t bits = 0;
          for (int j = 0; j < 64; j += 8) bits |= Marks::pack_flags(flags + j) << j;
          for (; bits; bits &= bits - 1) {
            int64_t column = start + std::countr_zero(bits);
            staged.indices[count] = I(column);
            staged.values[count] = row[column];
            ++count;
          }
        }
        staged.ends[i - rows.begin] = count;
      }
    });
  };
  const int64_t shape[] = {m, n};
  write_rows(Result<I, T>(pool, result, shape), tasks, rows_of, find_nonzeros);
}
Register from_dense_kernel("from_dense", JSPARSE_TEMPLATE(from_dense), kIndices,
                           Types<float, double, uint8_t, int32_t, int64_t>{});

}  // namespace
}  // namespace jsparse
