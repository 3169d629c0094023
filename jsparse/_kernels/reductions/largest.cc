// The k largest unsigned keys of each run or row.
#include "reductions/largest.h"

#include <numeric>

#include "runtime/binder.h"
#include "runtime/csr.h"

namespace jsparse {

template <class U>
U Selection<U>::ranked(int64_t k) {
  std::nth_element(close_.begin(), close_.begin() + k - 1, close_.end(), std::greater());
  return close_[k - 1];
}

template <class U>
U Selection<U>::lower_bound(std::span<const U> keys, int64_t k) {
  int64_t size = keys.size(), groups = (2 * k + 15) / 16 * 16;
  if (size >= 2 * groups && groups <= kGrain) {
    // The k largest of the groups' maxima are k keys. A group is a stride, so sorted keys do no harm.
    close_.assign(keys.begin(), keys.begin() + groups);
    vectorised([keys, size, groups, maxima = close_.data()]<int>() {
      for (int64_t first = groups; first < size; first += groups)
        for (int64_t i = 0, end = std::min(groups, size - first); i < end; ++i)
          maxima[i] = std::max(maxima[i], keys[first + i]);
    });
    return ranked(k);
  }
  constexpr int kBits = 12, kShift = 8 * sizeof(U) - kBits;
  if (size < 4 << kBits) {
    close_.assign(keys.begin(), keys.end());
    return ranked(k);
  }
  // Counting leading bits leaves few keys to compare.
  std::vector<int64_t> counts(1 << kBits);
  for (U key : keys) ++counts[key >> kShift];
  U bucket = (1 << kBits) - 1;
  for (; counts[bucket] < k; --bucket) k -= counts[bucket];
  close_.clear();
  for (U key : keys)
    if (key >> kShift == bucket) close_.push_back(key);
  return ranked(k);
}

template <class U>
std::span<const int64_t> Selection<U>::largest(std::span<const U> keys, int64_t k) {
  int64_t size = keys.size();
  if (k <= 0 || k >= size) {
    places_.resize(std::clamp<int64_t>(k, 0, size));
    std::iota(places_.begin(), places_.end(), 0);
    return places_;
  }
  // The candidates are the keys above the bound, and the first k that equal it.
  U bound = lower_bound(keys, k);
  places_.clear();
  vectorised([&, keys]<int>() {
    U least = bound;
    int64_t ties = 0;
    auto passes = [&](int64_t p) { return keys[p] >= least; };
    for_each_passing(size, passes, [&](int64_t p) JSPARSE_INLINE {
      ties += keys[p] == bound;
      if (keys[p] > bound || ties <= k) places_.push_back(p);
      if (ties == k && bound != ~U(0)) least = bound + 1;
    });
  });
  if (std::ssize(places_) == k) return places_;
  close_.clear();
  for (int64_t p : places_) close_.push_back(keys[p]);
  U least = ranked(k);
  int64_t ties = std::count(close_.begin(), close_.begin() + k, least), kept = 0;
  for (int64_t p : places_) {
    bool is_tie = keys[p] == least;
    places_[kept] = p;
    kept += (keys[p] > least) | (is_tie & (ties > 0));
    ties -= is_tie;
  }
  return {places_.data(), size_t(k)};
}

template class Selection<uint32_t>;
template class Selection<uint64_t>;

namespace {

template <class I, class U>
void largest(const Pool& pool, Span<const I> indptr, Span<const U> keys, Scalar<const I> k,
             Span<uint8_t> flags) {
  Csr<I> runs = Csr<I>::runs(indptr, keys.size);
  int64_t tasks = tasks_for(runs.work());
  std::fill(flags.data, flags.end(), 0);
  std::vector<Selection<U>> selections(pool.threads);
  pool.run(tasks, [&](int64_t task, int worker) {
    Range r = runs.bounded(balanced(runs.rows, task, tasks, [&](int64_t i) { return runs.indptr[i] + i; }));
    for (int64_t i = r.begin; i < r.end; ++i) {
      auto [begin, end] = runs.row(i);
      for (int64_t p : selections[worker].largest({keys.data + begin, keys.data + end}, *k))
        flags[begin + p] = 1;
    }
  });
}
Register largest_kernel("largest", JSPARSE_TEMPLATE(largest), kIndices, kWords);

template <class I, class U>
void largest_in_rows(const Pool& pool, Matrix<const U> keys, Matrix<I> places) {
  auto choose = [&](Range r) {
    Selection<U> selection;
    for (int64_t i = r.begin; i < r.end; ++i) {
      auto chosen = selection.largest({keys.row(i), keys.row(i + 1)}, places.columns);
      std::copy(chosen.begin(), chosen.end(), places.row(i));
    }
  };
  pool.ranges(keys.rows, choose, 1 + 4 * kGrain / (keys.columns + 1));
}
Register rows_kernel("largest_in_rows", JSPARSE_TEMPLATE(largest_in_rows), kIndices, kWords);

}  // namespace
}  // namespace jsparse
