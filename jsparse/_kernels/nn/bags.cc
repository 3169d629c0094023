// Sums of table rows in bags. An id out of range makes its own bag NaN.
//
// Arguments: (indptr, ids, weights, table), where `weights` is empty for ones. Options: the id to
// leave out, which may be one past the table's last row, and whether to average.
#include "runtime/csr.h"
#include "structure/writer.h"

namespace jsparse {
namespace {

Register bags("bags", [](Call& call) {
  const Array &table = call.in[3], &out = call.out[0];
  with_types<float, double>(call.in[0], table, [&]<class I, class T>() {
    Csr<I> all(call.in[0], call.in[1], table.dims[0]);
    const T* weights = call.in[2].size ? call.in[2].as<T>() : nullptr;
    int64_t k = table.dims[1], padding = call.options[0];
    int64_t tasks = tasks_for(all.work() * (1 + k / 16), 2 * kGrain);
    Kernel multiply = find_kernel("product");
    std::vector<Staged<I, T>> stages(call.pool.threads);
    call.pool.run(tasks, [&](int64_t task, int worker) {
      Range r = all.bounded(balanced(all.rows, task, tasks, [&](int64_t i) { return all.indptr[i] + i; }));
      // These bags as a matrix for the product kernel.
      stages[worker].reserve(all.entries(r).size());
      I *ids = stages[worker].indices.get(), n = 0;
      T* scales = stages[worker].values.get();
      std::vector<I> ends(r.size() + 1);
      std::vector<uint8_t> spoilt(r.size());
      vectorised([&, all, weights, padding]<int>() {
        for (int64_t i = 0; i < r.size(); ends[++i] = n) {
          auto [start, end] = all.row(r.begin + i);
          I bad = 0, padded = 0, last = I(std::max(all.columns - 1, padding));
          for (int64_t p = start, at = n - start; p < end; ++p) {
            I id = ids[at + p] = all.indices[p];
            scales[at + p] = weights ? weights[p] : T(1);
            bad |= id | (last - id), padded |= id == I(padding);
          }
          if ((spoilt[i] = bad < 0)) continue;
          if (!padded)
            n += I(end - start);
          else
            for (int64_t p = n, stop = n + end - start; p < stop; ++p)
              ids[n] = ids[p], scales[n] = scales[p], n += ids[p] != padding;
        }
      });
      T* sums = out.as<T>() + r.begin * k;
      int64_t dims[] = {r.size(), k}, slots[] = {n};
      Call product{{view(ends.data(), r.size() + 1), view(ids, n, slots), view(scales, n), table},
                   {view(sums, r.size() * k, dims)},
                   {},
                   {},
                   false};
      multiply(product);
      for (int64_t i = 0; i < r.size(); ++i, sums += k) {
        if (spoilt[i]) std::fill_n(sums, k, std::numeric_limits<T>::quiet_NaN());
        if (T count = T(ends[i + 1] - ends[i]); call.options[1] && count > 1)
          for (int64_t j = 0; j < k; ++j) sums[j] /= count;
      }
    });
  });
});

}  // namespace
}  // namespace jsparse
