#include "pivoting/scaling.h"

namespace jsparse {
namespace {

constexpr double kFairPivot = 0.01;
// Scales stay within 2 to this power, either way.
constexpr int kLargestExponent = 1000;

// Sets `sums` to those of the rows, when the columns are scaled.
void add_up_rows(const Sparse<double>& sizes, const std::vector<double>& scales, std::vector<double>& sums) {
  for (int32_t i = 0; i < sizes.n; ++i) {
    double sum = 0;
    for (int32_t p = sizes.indptr[i]; p < sizes.indptr[i + 1]; ++p)
      sum += sizes.values[p] * scales[sizes.indices[p]];
    sums[i] = sum;
  }
}

// The bits of a float are its logarithm, nearly, which is all that a scale needs.
constexpr int64_t kBitsPerOctave = int64_t(1) << 52, kBitsOfOne = 1023 * kBitsPerOctave;

int64_t logarithm(double x) { return std::bit_cast<int64_t>(x) - kBitsOfOne; }

double power(int64_t logarithm) {
  constexpr int64_t kLimit = kLargestExponent * kBitsPerOctave;
  return std::bit_cast<double>(std::clamp(logarithm, -kLimit, kLimit) + kBitsOfOne);
}

void invert(std::vector<double>& sums) {
  for (double& sum : sums) sum = sum > 0 ? power(-logarithm(sum)) : 1;
}

void round_to_powers_of_2(std::vector<double>& scales) {
  for (double& scale : scales) scale = power((logarithm(scale) + kBitsPerOctave / 2) & -kBitsPerOctave);
}

void sweep(const Sparse<double>& sizes, Scales& scales) {
  add_up_rows(sizes, scales.columns, scales.rows);
  invert(scales.rows);
  std::ranges::fill(scales.columns, 0);
  sizes.each([&](int32_t i, int32_t j, int32_t p) { scales.columns[j] += scales.rows[i] * sizes.values[p]; });
  invert(scales.columns);
}

void symmetric_sweep(const Sparse<double>& sizes, Scales& scales) {
  add_up_rows(sizes, scales.columns, scales.rows);
  for (int32_t i = 0; i < sizes.n; ++i) {
    double sum = scales.rows[i];
    scales.columns[i] = sum > 0 ? power(logarithm(scales.columns[i]) / 2 - logarithm(sum) / 2) : 1;
  }
}

bool is_fair(const Sparse<double>& sizes, const Scales& scales, int32_t i) {
  double diagonal = 0, largest = 0;
  for (int32_t p = sizes.indptr[i]; p < sizes.indptr[i + 1]; ++p) {
    double size = sizes.values[p] * scales.columns[sizes.indices[p]];
    largest = std::max(largest, size);
    if (sizes.indices[p] == i) diagonal = size;
  }
  return diagonal > kFairPivot * largest;
}

// The assignment of least cost, by shortest augmenting paths, as in Duff and Koster (2001).
//
// An entry's cost is minus its logarithm. Each row and column has a price, and no cost is below the sum
// of its two. Only entries whose cost equals that sum are matched.
class Assignment {
 public:
  // Costs are integers, so that ties are exact. Coarse ones tie more often, which shortens the searches.
  static constexpr int kFractionBits = 2;
  static constexpr int64_t kOctave = 1 << kFractionBits;  // The cost of a factor of 2.

  explicit Assignment(const Sparse<double>& sizes)
      : row_of(sizes.n, kNone),
        row_prices(sizes.n, kNever),
        column_prices(sizes.n, kNever),
        a_(sizes),
        costs_(sizes.nnz()),
        column_of_(sizes.n, kNone),
        reached_from_(sizes.n),
        distances_(sizes.n, kNever) {
    a_.each([&](int32_t i, int32_t j, int32_t p) { costs_[p] = cost_of(a_.values[p], i == j); });
    a_.each([&](int32_t i, int32_t, int32_t p) { row_prices[i] = std::min(row_prices[i], costs_[p]); });
    a_.each([&](int32_t i, int32_t j, int32_t p) {
      column_prices[j] = std::min(column_prices[j], costs_[p] - row_prices[i]);
    });
  }

  // Returns whether every row has a column.
  bool solve() {
    auto is_empty = [](int64_t price) { return price > kNever / 2; };
    if (std::ranges::any_of(row_prices, is_empty) || std::ranges::any_of(column_prices, is_empty))
      return false;
    a_.each([&](int32_t i, int32_t j, int32_t p) {
      if (column_of_[i] == kNone && row_of[j] == kNone && slack(i, p) == 0) match(i, j);
    });
    for (int32_t i = 0; i < a_.n; ++i)
      if (column_of_[i] == kNone && !augment(i)) return false;
    return true;
  }

  Indices row_of;
  std::vector<int64_t> row_prices, column_prices;

 private:
  static constexpr int32_t kNone = -1;
  static constexpr int64_t kNever = int64_t(1) << 60;

  // The diagonal is favoured, since it fills in least.
  static int64_t cost_of(double size, bool on_diagonal) {
    if (size == 0) return kNever;
    return -(logarithm(size) >> (52 - kFractionBits)) - (on_diagonal ? 2 * kOctave : 0);
  }

  int64_t slack(int32_t i, int32_t p) const {
    return costs_[p] - row_prices[i] - column_prices[a_.indices[p]];
  }

  void match(int32_t i, int32_t j) {
    row_of[j] = i;
    column_of_[i] = j;
  }

  // Dijkstra's search from an unmatched row. Returns the nearest unmatched column, if it reaches any.
  int32_t search(int32_t start) {
    int32_t nearest = kNone;
    int64_t shortest = kNever / 2;
    auto leave = [&](int32_t i, int64_t distance) {
      for (int32_t p = a_.indptr[i]; p < a_.indptr[i + 1]; ++p) {
        int32_t j = a_.indices[p];
        int64_t further = distance + slack(i, p);
        if (further >= std::min(shortest, distances_[j])) continue;
        if (distances_[j] == kNever) reached_.push_back(j);
        distances_[j] = further;
        reached_from_[j] = i;
        if (row_of[j] == kNone) {
          nearest = j;
          shortest = further;
        } else if (further == distance) {
          ties_.push_back(j);
        } else {
          heap_.emplace_back(further, j);
          std::ranges::push_heap(heap_, std::greater());
        }
      }
    };
    // Columns at the present distance go first and skip the heap, since many entries are alike.
    int64_t present = 0;
    leave(start, present);
    for (size_t next_tie = 0; present < shortest;) {
      if (next_tie < ties_.size()) {
        leave(row_of[ties_[next_tie++]], present);
        continue;
      }
      if (heap_.empty()) break;
      std::ranges::pop_heap(heap_, std::greater());
      auto [distance, j] = heap_.back();
      heap_.pop_back();
      present = distance;
      if (distance == distances_[j]) ties_.push_back(j);
    }
    ties_.clear();
    heap_.clear();
    return nearest;
  }

  bool augment(int32_t start) {
    int32_t end = search(start);
    if (end == kNone) return false;
    int64_t length = distances_[end];
    row_prices[start] += length;
    for (int32_t j : reached_) {
      int64_t change = length - std::exchange(distances_[j], kNever);
      if (change <= 0) continue;
      column_prices[j] -= change;
      row_prices[row_of[j]] += change;
    }
    reached_.clear();
    for (int32_t j = end; j != kNone;) {
      int32_t i = reached_from_[j];
      int32_t released = column_of_[i];
      match(i, j);
      j = released;
    }
    return true;
  }

  Sparse<double> a_;
  std::vector<int64_t> costs_;
  Indices column_of_, reached_from_, reached_, ties_;
  std::vector<int64_t> distances_;
  std::vector<std::pair<int64_t, int32_t>> heap_;
};

// Along a chain the prices can grow without bound. No scaling is then better than an overflow.
Scales scales_from_prices(const Assignment& found, bool symmetric) {
  size_t n = found.row_of.size();
  Scales ones{std::vector<double>(n, 1), std::vector<double>(n, 1)};
  Scales scales = ones;
  for (size_t i = 0; i < n; ++i) {
    int64_t of_row = found.row_prices[i] / Assignment::kOctave;
    int64_t of_column = found.column_prices[i] / Assignment::kOctave;
    if (std::max(std::abs(of_row), std::abs(of_column)) > kLargestExponent) return ones;
    int mean = (of_row + of_column) / 2;
    scales.rows[i] = std::ldexp(1.0, symmetric ? mean : of_row);
    scales.columns[i] = std::ldexp(1.0, symmetric ? mean : of_column);
  }
  return scales;
}

}  // namespace

Scales balanced(const Sparse<double>& sizes, Scales scales, bool symmetric, int sweeps) {
  // A symmetric sweep goes half as far, and takes half the time.
  for (int count = 0; count < (symmetric ? 2 * sweeps : sweeps); ++count) {
    if (symmetric)
      symmetric_sweep(sizes, scales);
    else
      sweep(sizes, scales);
  }
  if (symmetric) scales.rows = scales.columns;
  round_to_powers_of_2(scales.rows);
  round_to_powers_of_2(scales.columns);
  return scales;
}

bool has_fair_diagonal(const Sparse<double>& sizes, const Scales& scales) {
  for (int32_t i = 0; i < sizes.n; ++i)
    if (!is_fair(sizes, scales, i)) return false;
  return true;
}

Scales favouring_pairs(const Sparse<double>& sizes, Scales scales) {
  constexpr int64_t kShift = 17 * kBitsPerOctave;
  for (int32_t i = 0; i < sizes.n; ++i)
    scales.rows[i] = power(logarithm(scales.rows[i]) + (is_fair(sizes, scales, i) ? -kShift : kShift));
  scales.columns = scales.rows;
  return scales;
}

std::optional<Matching> heaviest_matching(const Sparse<double>& sizes, bool symmetric) {
  Assignment assignment(sizes);
  if (!assignment.solve()) return std::nullopt;
  return Matching{assignment.row_of, scales_from_prices(assignment, symmetric)};
}

}  // namespace jsparse
