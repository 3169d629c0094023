// `room_for` in slices.py bounds the sizes of the arrays, from the constants here.
#include "prepared/slicer.h"

#include <tuple>

#include "prepared/regular.h"

namespace jsparse {
namespace {

// A window of several rows has no more entries than this, and a part has so many windows.
constexpr int64_t kWindowEntries = 1 << 14, kPartWindows = 2;
// Longer rows are cut into pieces of so many steps, unless they are regular. Short sums keep rounding low.
constexpr int64_t kLongRow = 1024, kPieceSteps = 64;
// So is a row over this length, unless the next longest fill this share of its slice.
constexpr int64_t kShortRow = 32;
constexpr double kLeastShare = 0.8;
// The most cells for each entry of a regular slice, and so few that nothing else is tried.
constexpr double kMostPadding = 1.5, kLittlePadding = 1.15;

class Slicer {
 public:
  Slicer(const Csr<int32_t>& a, Part& part) : a_(a), part_(part) {}

  void add_window(Range rows) {
    part_.windows.push_back(part_.end());
    part_.windows.back().row = rows.begin;
    first_row_ = rows.begin;
    head_.count = 0;
    gathers_.clear();
    irregular_.clear();
    for (int64_t i = rows.begin; i < rows.end; i += kHeight) {
      if (i + kHeight <= rows.end && add_if_regular(i)) continue;
      for (int64_t row = i; row < std::min(i + kHeight, rows.end); ++row) {
        if (a_.row(row).size() > kLongRow)
          add_in_pieces(row);
        else
          irregular_.push_back(row);
      }
    }
    add_by_length();
    add_offsets(part_.windows.back());
  }

 private:
  // Adds a slice to the last head if it can, and otherwise a new one.
  void add_head(uint16_t diagonals, uint16_t columns, uint16_t gathers, uint16_t row) {
    bool goes_on =
        head_.count && head_.count < std::numeric_limits<uint16_t>::max() && head_.next_row() == row &&
        std::tie(diagonals, columns, gathers) == std::tie(head_.diagonals, head_.columns, head_.gathers);
    if (!goes_on) {
      head_ = {diagonals, columns, gathers, row};
      head_at_ = part_.heads.size();
      part_.heads.resize(head_at_ + kHeadWords);
    }
    ++head_.count;
    store(&part_.heads[head_at_], head_);
  }

  // slot(step, lane) gives each cell.
  template <class F>
  void add_gathers(int64_t count, F slot) {
    size_t first = part_.cells.size();
    part_.cells.resize(first + count);
    for (int64_t step = 0; step < count; ++step) {
      gathers_.push_back(first + step);
      for (int lane = 0; lane < kHeight; ++lane) part_.cells[first + step][lane] = slot(step, lane);
    }
  }

  // The search is costly, so it is tried ever more rarely while it fails.
  bool add_if_regular(int64_t row) {
    if (skips_ > 0) {
      --skips_;
      return false;
    }
    if (!find_regular(row)) {
      skips_ = (1 << std::min(failures_, 9)) / 4;
      ++failures_;
      return false;
    }
    failures_ = 0;
    const auto& steps = best_->steps;
    add_head(steps[RegularSlice::kDiagonal].size(), steps[RegularSlice::kColumn].size(), best_->gathers(),
             row - first_row_);
    for (auto slope : {RegularSlice::kDiagonal, RegularSlice::kColumn})
      for (const RegularSlice::Step& step : steps[slope]) {
        part_.starts.push_back(step.start);
        part_.cells.push_back(step.cells);
      }
    add_gathers(best_->gathers(), [&](int64_t step, int lane) { return best_->gathered(step, lane); });
    return true;
  }

  bool find_regular(int64_t row) {
    for (int lane = 0; lane < kHeight; ++lane)
      if (a_.row(row + lane).size() > kLongRegularRow) return false;
    int64_t entries = a_.entries({row, row + kHeight}).size();
    best_->find(a_, row, RegularSlice::kDiagonal);
    if (best_->cost() > kLittlePadding * entries) {
      other_->find(a_, row, RegularSlice::kColumn);
      if (other_->cost() < best_->cost()) std::swap(best_, other_);
    }
    return best_->cells() <= kMostPadding * entries && best_->cost() <= kGatherCost * entries;
  }

  void add_in_pieces(int64_t row) {
    auto [first, end] = a_.row(row);
    for (int64_t p = first; p < end; p += kHeight * kPieceSteps) {
      int64_t steps = std::min(kPieceSteps, (end - p + kHeight - 1) / kHeight);
      add_head(0, 0, steps, Head::kPiece | (row - first_row_));
      add_gathers(steps, [&](int64_t step, int lane) {
        int64_t slot = p + step * kHeight + lane;
        return slot < end ? slot : kAbsent;
      });
    }
  }

  // Rows of like length need little padding. The longest go first.
  void add_by_length() {
    std::array<int32_t, kLongRow + 2> next{};
    for (int32_t row : irregular_) ++next[kLongRow + 1 - a_.row(row).size()];
    std::partial_sum(next.begin(), next.end(), next.begin());
    int64_t count = irregular_.size();
    std::array<int32_t, kWindowRows> sorted;
    for (int32_t row : irregular_) sorted[next[kLongRow - a_.row(row).size()]++] = row;
    for (int64_t i = 0; i < count;) {
      int64_t steps = a_.row(sorted[i]).size(), entries = 0;
      for (int64_t at = i; at < std::min(i + kHeight, count); ++at) entries += a_.row(sorted[at]).size();
      if (steps > kShortRow && entries < kLeastShare * steps * kHeight) {
        add_in_pieces(sorted[i]);
        ++i;
        continue;
      }
      add_head(0, 0, steps, Head::kListed);
      std::array<Range, kHeight> rows{};
      for (int lane = 0; lane < kHeight; ++lane) {
        // Spare lanes come first, and repeat a row that is then written again.
        int64_t at = std::min(i, count - kHeight) + lane;
        part_.heads.push_back(sorted[std::max(at, i)] - first_row_);
        if (at >= i) rows[lane] = a_.row(sorted[at]);
      }
      add_gathers(steps, [&](int64_t step, int lane) {
        return step < rows[lane].size() ? rows[lane].begin + step : kAbsent;
      });
      i += kHeight;
    }
  }

  void add_offsets(Window& window) {
    if (gathers_.empty()) return;
    columns_.resize(gathers_.size() * kHeight);
    int32_t low = std::numeric_limits<int32_t>::max(), high = 0;
    vectorised([&]<int>() {
      int32_t* column = columns_.data();
      for (int32_t step : gathers_) {
        const Cells& cells = part_.cells[step];
        // An absent cell reads what another of its step does.
        uint32_t other = greatest_slot(cells);
        for (int32_t slot : cells) *column++ = a_.indices[std::min<uint32_t>(slot, other)];
      }
      int32_t least = low, greatest = high;
      for (int32_t j : columns_) {
        least = std::min(least, j);
        greatest = std::max(greatest, j);
      }
      low = least;
      high = greatest;
    });
    window.is_wide = high - low > std::numeric_limits<uint16_t>::max();
    window.base = window.is_wide ? 0 : low;
    part_.offsets.resize(window.offset + (columns_.size() << window.is_wide));
    uint16_t* offsets = part_.offsets.data() + window.offset;
    if (window.is_wide)
      std::memcpy(offsets, columns_.data(), columns_.size() * sizeof(int32_t));
    else
      std::ranges::transform(columns_, offsets, [low](int32_t j) { return j - low; });
  }

  const Csr<int32_t>& a_;
  Part& part_;
  int64_t first_row_ = 0;
  Head head_{};
  int64_t head_at_ = 0;
  int failures_ = 0, skips_ = 0;
  RegularSlice candidates_[2];
  RegularSlice *best_ = candidates_, *other_ = candidates_ + 1;
  // Of the window: its steps that gather, their columns, and the short rows that are in no regular slice.
  std::vector<int32_t> gathers_, columns_, irregular_;
};

std::vector<Range> cut_into_windows(const Csr<int32_t>& a) {
  std::vector<Range> windows;
  for (int64_t row = 0; row < a.rows; row = windows.back().end) {
    auto fits = [&](int64_t last) { return a.entries({row, last + 1}).size() <= kWindowEntries; };
    int64_t count = bisect({row, std::min(row + kWindowRows, a.rows)}, fits) - row;
    windows.push_back(
        {row, row + (count < kHeight ? std::max<int64_t>(count, 1) : count / kHeight * kHeight)});
  }
  return windows;
}

}  // namespace

std::vector<Part> cut_into_slices(const Pool& pool, const Csr<int32_t>& a) {
  std::vector<Range> windows = cut_into_windows(a);
  int64_t count = windows.size();
  std::vector<Part> parts((count + kPartWindows - 1) / kPartWindows);
  pool.run(parts.size(), [&](int64_t task, int) {
    Range own{task * kPartWindows, std::min((task + 1) * kPartWindows, count)};
    int64_t entries = a.entries({windows[own.begin].begin, windows[own.end - 1].end}).size();
    parts[task].cells.reserve(entries * kLittlePadding / kHeight);
    Slicer slicer(a, parts[task]);
    for (int64_t w = own.begin; w < own.end; ++w) slicer.add_window(windows[w]);
  });
  return parts;
}

}  // namespace jsparse
