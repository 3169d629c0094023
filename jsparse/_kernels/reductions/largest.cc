// Flags the k largest unsigned keys of each run, the earlier ones in a tie. Arguments: (indptr, keys, k).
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

Register largest("largest", [](Call& call) {
  with_payload(call.in[0], call.in[1], [&]<class I, class Bits>() {
    using U = std::make_unsigned_t<Bits>;
    Csr<I> runs(call.in[0], call.in[1], 0);
    int64_t k = *call.in[2].as<I>(), tasks = tasks_for(runs.work());
    uint8_t* flags = call.out[0].as<uint8_t>();
    std::fill(flags + runs.nnz, flags + call.out[0].size, 0);
    call.pool.run(tasks, [&](int64_t task, int) {
      std::vector<U> close;
      Range r = runs.bounded(balanced(runs.rows, task, tasks, [&](int64_t i) { return runs.indptr[i] + i; }));
      for (int64_t i = r.begin; i < r.end; ++i) {
        std::span<const U> keys(call.in[1].as<U>() + runs.indptr[i], runs.row(i).size());
        uint8_t* to = flags + runs.indptr[i];
        if (k <= 0 || k >= std::ssize(keys)) {
          std::fill_n(to, keys.size(), k > 0);
          continue;
        }
        auto [least, ties] = threshold(keys, k, close);
        vectorised([keys, to, least = least]<int>() {
          for (size_t p = 0; p < keys.size(); ++p) to[p] = keys[p] > least;
        });
        for (auto at = keys.begin(); ties--; ++at)
          to[(at = std::find(at, keys.end(), least)) - keys.begin()] = 1;
      }
    });
  });
});

}  // namespace
}  // namespace jsparse
