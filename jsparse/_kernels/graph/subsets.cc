// A random subset of each range: uniform, by Floyd's algorithm, or weighted.
#include <atomic>
#include <cmath>

#include "reductions/largest.h"
#include "runtime/binder.h"
#include "runtime/csr.h"

namespace jsparse {
namespace {

template <class I>
void subsets(const Pool& pool, Span<const I> sizes, Matrix<const uint32_t> random_bits, Matrix<I> out) {
  int64_t count = out.columns;
  auto draw = [=](Range r) {
    for (int64_t i = r.begin; i < r.end; ++i) {
      I size = sizes[i];
      I* chosen = out.row(i);
      const uint32_t* bits = random_bits.row(i);
      if (size <= count) {
        for (I k = 0; k < count; ++k) chosen[k] = k < size ? k : -1;
        continue;
      }
      I last = size - I(count);
      for (I k = 0; k < count; ++k) {
        I pick = I(bits[k] % std::max(uint32_t(last + 1), 1u));
        I* at = std::lower_bound(chosen, chosen + k, pick);
        if (at < chosen + k && *at == pick) {
          pick = last;
          at = chosen + k;
        }
        std::copy_backward(at, chosen + k, chosen + k + 1);
        *at = pick;
        ++last;
      }
    }
  };
  pool.ranges(sizes.size, draw, 1 + kGrain / (count + 1));
}
Register subsets_kernel("subsets", JSPARSE_TEMPLATE(subsets), kIndices);

// As `hashed` in floats.py.
uint32_t hashed(uint32_t key, uint32_t seed) {
  for (int round = 0; round < 3; ++round) key = (key ^ key >> 15) * 0x9E3779B1 + seed;
  return key;
}

double exponential_variate(int64_t slot, const uint32_t* seeds) {
  uint32_t bits = hashed(hashed(uint32_t(slot), seeds[0]), seeds[1]);
  return -std::log(1 - (bits + 0.5) * 0x1p-32);
}

template <class I, class T>
void weighted_subsets(const Pool& pool, Span<const I> indptr, Span<const T> weights, Span<const I> rows,
                      Matrix<const uint32_t> seeds, Matrix<I> out, Scalar<bool> ok) {
  Csr<I> runs = Csr<I>::runs(indptr, weights.size);
  std::atomic<bool> has_bad_weight = false;
  auto draw = [&](Range r) {
    Selection<uint64_t> selection;
    std::vector<uint64_t> keys;
    std::vector<I> slots;
    for (int64_t i = r.begin; i < r.end; ++i) {
      std::fill_n(out.row(i), out.columns, -1);
      if (!within(rows[i], runs.rows)) continue;
      slots.clear();
      double largest = 0;
      for (auto [p, end] = runs.entries(runs.bounded({rows[i], rows[i] + 1})); p < end; ++p) {
        if (!(weights[p] >= 0 && weights[p] < INFINITY)) has_bad_weight = true;
        if (weights[p] > 0) slots.push_back(I(p));
        largest = std::max<double>(largest, weights[p]);
      }
      keys.resize(slots.size());
      // In this unit no quotient overflows, and those of the smallest weights do not underflow.
      double scale = 1 / std::sqrt(largest);
      if (std::ssize(slots) > out.columns)
        for (size_t j = 0; j < slots.size(); ++j)
          keys[j] = value_key(weights[slots[j]] * scale / exponential_variate(slots[j], seeds.row(i)));
      std::span<const int64_t> chosen = selection.largest(keys, out.columns);
      std::transform(chosen.begin(), chosen.end(), out.row(i), [&](int64_t j) { return slots[j]; });
    }
  };
  pool.ranges(rows.size, draw, 64);
  *ok = !has_bad_weight;
}
Register weighted_kernel("weighted_subsets", JSPARSE_TEMPLATE(weighted_subsets), kIndices, kReals);

}  // namespace
}  // namespace jsparse
