// Flags the k largest unsigned keys of each run, the earlier ones in a tie.
#include "runtime/binder.h"
#include "runtime/csr.h"

namespace jsparse {
namespace {

// The k-th largest of `keys`, and how many keys equal to it are among the k largest.
template <class U>
std::pair<U, int64_t> threshold(std::span<const U> keys, int64_t k, std::vector<U>& close) {
  constexpr int kBits = 12, kShift = 8 * sizeof(U) - kBits;
  close.clear();
  if (keys.size() < 4 << kBits) {
    close.assign(keys.begin(), keys.end());
  } else {
    // Counting leading bits leaves few keys to compare.
    std::vector<int64_t> counts(1 << kBits);
    for (U key : keys) ++counts[key >> kShift];
    U bucket = (1 << kBits) - 1;
    for (; counts[bucket] < k; --bucket) k -= counts[bucket];
    for (U key : keys)
      if (key >> kShift == bucket) close.push_back(key);
  }
  std::nth_element(close.begin(), close.begin() + k - 1, close.end(), std::greater());
  U least = close[k - 1];
  return {least, std::count(close.begin(), close.begin() + k, least)};
}

template <class I, class U>
void largest(const Pool& pool, Span<const I> indptr, Span<const U> all_keys, Scalar<const I> wanted,
             Span<uint8_t> flags) {
  Csr<I> runs = Csr<I>::runs(indptr, all_keys.size);
  int64_t k = *wanted, tasks = tasks_for(runs.work());
  std::fill(flags.data + runs.nnz, flags.end(), 0);
  pool.run(tasks, [&](int64_t task, int) {
    std::vector<U> close;
    Range r = runs.bounded(balanced(runs.rows, task, tasks, [&](int64_t i) { return runs.indptr[i] + i; }));
    for (int64_t i = r.begin; i < r.end; ++i) {
      std::span<const U> keys(all_keys.data + runs.indptr[i], runs.row(i).size());
      uint8_t* to = flags.data + runs.indptr[i];
      if (k <= 0 || k >= std::ssize(keys)) {
        std::fill_n(to, keys.size(), k > 0);
        continue;
      }
      auto [least, ties] = threshold(keys, k, close);
      vectorised([keys, to, least = least]<int>() {
        for (size_t p = 0; p < keys.size(); ++p) to[p] = keys[p] > least;
      });
      for (auto at = keys.begin(); ties > 0; --ties) {
        at = std::find(at, keys.end(), least);
        to[at - keys.begin()] = 1;
        ++at;
      }
    }
  });
}
Register largest_kernel("largest", JSPARSE_TEMPLATE(largest), kIndices, kWords);

}  // namespace
}  // namespace jsparse
