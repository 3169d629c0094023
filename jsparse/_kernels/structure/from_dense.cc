// The non-zeros of a dense matrix, compressed.
#include <bit>

#include "structure/writer.h"

namespace jsparse {
namespace {

Register from_dense("from_dense", [](Call& call) {
  with_types<uint8_t, int32_t, int64_t, float, double>(call.out[0], call.in[0], [&]<class I, class T>() {
    int64_t m = call.in[0].dims[0], n = call.in[0].dims[1], tasks = tasks_for(m * n, 16 * kGrain);
    auto rows_of = [&](int64_t task) { return piece(m, task, tasks); };
    write_rows(Result<I, T>{call, call.in[0].dims}, tasks, rows_of,
               [&](Range rows, Staged<I, T>& staged, int) {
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
                       for (int j = 0; j < 64; j += 8) bits |= Marks::pack_flags(flags + j) << j;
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
