// Finds the pieces of diagonals and of columns in a slice.
#pragma once

#include <numeric>

#include "prepared/slices.h"
#include "runtime/csr.h"

namespace jsparse {

// The longest row that is searched.
constexpr int64_t kLongRegularRow = 512;
// A piece of a diagonal or of a column has at least this many entries.
constexpr int kLeastFill = 3;
// A gather takes as long as this many other steps.
constexpr int64_t kGatherCost = 3;

// Neighbouring rows, as pieces of diagonals and of columns, and the entries that are in neither.
class RegularSlice {
 public:
  enum Slope { kColumn, kDiagonal };
  struct Step {
    int32_t start;
    Cells cells;
  };

  void find(const Csr<int32_t>& a, int64_t first_row, Slope first) {
    vectorised([&]<int>() {
      for (int lane = 0; lane < kHeight; ++lane) {
        Range row = a.row(first_row + lane);
        sizes_[lane] = row.size();
        std::iota(rest_[lane], rest_[lane] + row.size(), int32_t(row.begin));
      }
      take_steps(a, first);
      take_steps(a, first == kColumn ? kDiagonal : kColumn);
    });
  }

  int64_t gathers() const { return std::ranges::max(sizes_); }
  int32_t gathered(int64_t step, int lane) const { return step < sizes_[lane] ? rest_[lane][step] : kAbsent; }
  int64_t cells() const { return kHeight * (steps[kColumn].size() + steps[kDiagonal].size() + gathers()); }
  int64_t cost() const { return cells() + kHeight * (kGatherCost - 1) * gathers(); }

  std::array<std::vector<Step>, 2> steps;  // By slope.

 private:
  // Merges the lanes by the column at which a step through each entry would start.
  JSPARSE_INLINE void take_steps(const Csr<int32_t>& a, Slope slope) {
    constexpr int32_t kEnd = std::numeric_limits<int32_t>::max();
    steps[slope].clear();
    if (!gathers()) return;
    int32_t starts[kHeight][kLongRegularRow + 1];
    for (int lane = 0; lane < kHeight; ++lane) {
      for (int i = 0; i < sizes_[lane]; ++i) starts[lane][i] = a.indices[rest_[lane][i]] - slope * lane;
      starts[lane][sizes_[lane]] = kEnd;
      rest_[lane][sizes_[lane]] = kAbsent;
    }
    int next[kHeight] = {};
    sizes_ = {};
    while (true) {
      int32_t start = kEnd;
#pragma GCC unroll 8
      for (int lane = 0; lane < kHeight; ++lane) start = std::min(start, starts[lane][next[lane]]);
      if (start == kEnd) return;
      Step step{start};
      int fill = 0;
#pragma GCC unroll 8
      for (int lane = 0; lane < kHeight; ++lane) {
        int is_met = starts[lane][next[lane]] == start;
        step.cells[lane] = rest_[lane][next[lane]] | (is_met - 1);
        next[lane] += is_met;
        fill += is_met;
      }
      if (fill >= kLeastFill && start >= 0 && start + slope * (kHeight - 1) < a.columns) {
        steps[slope].push_back(step);
        continue;
      }
      for (int lane = 0; lane < kHeight; ++lane)
        if (step.cells[lane] != kAbsent) rest_[lane][sizes_[lane]++] = step.cells[lane];
    }
  }

  // The slots that are in no step yet.
  int32_t rest_[kHeight][kLongRegularRow + 1];
  std::array<int32_t, kHeight> sizes_;
};

}  // namespace jsparse
