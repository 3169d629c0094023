// Sums of table rows in bags. An id out of range makes its own bag NaN.
#include "products/dense_product.h"
#include "runtime/binder.h"
#include "runtime/csr.h"
#include "structure/writer.h"

namespace jsparse {
namespace {

// Empty `id_weights` stand for ones. The id `padding` is left out, and may be one past the table's last row.
template <class I, class T>
void bags(const Pool& pool, Csr<I> all, Span<const T> id_weights, Matrix<const T> table, int64_t padding,
          bool average, Matrix<T> out) {
  all.columns = table.rows;
  const T* weights = id_weights.size ? id_weights.data : nullptr;
  int64_t k = table.columns;
  int64_t tasks = tasks_for(all.work() * (1 + k / 16), 2 * kGrain);
  std::vector<Staged<I, T>> stages(pool.threads);
  pool.run(tasks, [&](int64_t task, int worker) {
    Range r = all.bounded(balanced(all.rows, task, tasks, [&](int64_t i) { return all.indptr[i] + i; }));
    // These bags as a matrix for the product kernel.
    stages[worker].reserve(all.entries(r).size());
    I* ids = stages[worker].indices.get();
    I n = 0;
    T* scales = stages[worker].values.get();
    std::vector<I> ends(r.size() + 1);
    std::vector<uint8_t> spoilt(r.size());
    vectorised([&, all, weights, padding]<int>() {
      for (int64_t i = 0; i < r.size(); ++i) {
        auto [start, end] = all.row(r.begin + i);
        I bad = 0, padded = 0, last = I(std::max(all.columns - 1, padding));
        for (int64_t p = start, at = n - start; p < end; ++p) {
          I id = all.indices[p];
          ids[at + p] = id;
          scales[at + p] = weights ? weights[p] : T(1);
          bad |= id | (last - id);
          padded |= id == I(padding);
        }
        spoilt[i] = bad < 0;
        int64_t length = bad < 0 ? 0 : end - start;
        if (!padded) {
          n += I(length);
        } else {
          for (int64_t p = n, stop = n + length; p < stop; ++p) {
            ids[n] = ids[p];
            scales[n] = scales[p];
            n += ids[p] != padding;
          }
        }
        ends[i + 1] = n;
      }
    });
    Leaves<I> kept{.indptr = {ends.data(), r.size() + 1}, .indices = {ids, n, 1}, .compressed = true};
    product<I, T>(Pool{}, kept, {scales, n}, table, {}, {out.row(r.begin), r.size(), k});
    for (int64_t i = 0; i < r.size(); ++i) {
      T* sums = out.row(r.begin + i);
      if (spoilt[i]) std::fill_n(sums, k, std::numeric_limits<T>::quiet_NaN());
      if (T count = T(ends[i + 1] - ends[i]); average && count > 1)
        for (int64_t j = 0; j < k; ++j) sums[j] /= count;
    }
  });
}
Register bags_kernel("bags", JSPARSE_TEMPLATE(bags), kIndices, kReals);

}  // namespace
}  // namespace jsparse
