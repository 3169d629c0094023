#include "pivoting/inverse.h"

#include <numeric>

#include "factor/recurrence.h"
#include "pivoting/factoriser.h"

namespace jsparse {
namespace {

// Misfits of the inverse: one that other pivots would hardly better, and the most that is returned.
constexpr double kFair = 1e-11, kUsable = 1e-6;

// Erisman and Tinney's recurrence, from the roots to the leaves. In a front, triangle 0 is the inverse on
// the block's columns and rows, and for LU triangle 1 is its transpose.
template <class T>
class SelectedInverse {
 public:
  SelectedInverse(const Pool& pool, const Sparse<T>& a, const Factors<T>& factors)
      : a_(a),
        factors_(factors),
        forest_(make_forest(pool, factors)),
        places_(forest_.count),
        entry_starts_(forest_.count + 1) {
    group_entries();
    find_places();
  }

  std::vector<T> run() const {
    std::vector<T> result(a_.nnz());
    std::vector<Front<T>> fronts(forest_.count);
    std::vector<std::atomic<int32_t>> readers(forest_.count);
    for (const Block<T>& block : factors_.blocks)
      if (block.parent >= 0) ++readers[block.parent];
    forest_.downward([&](int64_t number, const Pool& pool) {
      const Block<T>& block = factors_.blocks[number];
      Front<T> front(block.height, block.height, triangles_of(block.kind));
      seed(block, front, pool);
      if (block.parent >= 0) {
        inherit(number, fronts[block.parent], front, pool);
        int32_t still_to_read = --readers[block.parent];
        if (still_to_read == 0) fronts[block.parent] = {};
      }
      std::vector<T> memory;
      Panels<const T> panels = block.as_panels(memory);
      Supernode shape{.width = block.width, .height = block.height};
      // A block whose pivots were all delayed has no panel to point into.
      if (block.width > 0) Recurrence<T>{front, panels, shape, pool}.solve({0, block.width}, block.height);
      for (const Entry& e : entries_of(number))
        result[e.slot] = front[0](e.column_place, e.row_place) * factors_.scales.rows[e.row] *
                         factors_.scales.columns[a_.indices[e.slot]];
      if (forest_.first_child[number] >= 0) fronts[number] = std::move(front);
    });
    return result;
  }

 private:
  struct Entry {
    int32_t slot, row;
    int32_t row_place, column_place;  // In the front where the first of the two is eliminated.
  };

  static Forest make_forest(const Pool& pool, const Factors<T>& factors) {
    Indices parents;
    std::vector<double> work;
    for (const Block<T>& block : factors.blocks) {
      if (block.parent < 0 && block.width < block.height) throw Damaged();
      parents.push_back(block.parent);
      work.push_back(double(block.area()) * block.height);
    }
    return {pool, parents, std::move(work)};
  }

  std::span<const Entry> entries_of(int64_t number) const {
    return {entries_.data() + entry_starts_[number], entries_.data() + entry_starts_[number + 1]};
  }

  void group_entries() {
    Indices row_blocks(a_.n), column_blocks(a_.n);
    for (int32_t number = 0; const Block<T>& block : factors_.blocks) {
      for (int64_t k = 0; k < block.width; ++k) {
        row_blocks[block.labels(0)[k]] = number;
        column_blocks[block.labels(block.upper())[k]] = number;
      }
      ++number;
    }
    if (a_.n && factors_.blocks.empty()) throw Damaged();
    auto block_of = [&](int32_t i, int32_t j) { return std::min(row_blocks[i], column_blocks[j]); };
    a_.each([&](int32_t i, int32_t j, int32_t) { ++entry_starts_[block_of(i, j)]; });
    std::partial_sum(entry_starts_.begin(), entry_starts_.end(), entry_starts_.begin());
    entries_.resize(a_.nnz());
    a_.each([&](int32_t i, int32_t j, int32_t p) { entries_[--entry_starts_[block_of(i, j)]] = {p, i}; });
  }

  // Where each front has its entries, and the later rows and columns of its children.
  void find_places() {
    Indices place_of[2] = {Indices(a_.n, -1), Indices(a_.n, -1)};
    for (int64_t number = 0; number < forest_.count; ++number) {
      const Block<T>& block = factors_.blocks[number];
      auto place = [&](int triangle, int32_t label) {
        int32_t found = place_of[triangle][label];
        if (!within(found, block.height)) throw Damaged();
        return found;
      };
      for (int triangle = 0; triangle < triangles_of(block.kind); ++triangle)
        for (int32_t i = 0; i < block.height; ++i) place_of[triangle][block.labels(triangle)[i]] = i;
      for (int32_t at = entry_starts_[number]; at < entry_starts_[number + 1]; ++at) {
        Entry& e = entries_[at];
        e.row_place = place(0, e.row);
        e.column_place = place(block.upper(), a_.indices[e.slot]);
      }
      for (int32_t child = forest_.first_child[number]; child >= 0; child = forest_.next_sibling[child]) {
        const Block<T>& below = factors_.blocks[child];
        places_[child].reserve(triangles_of(block.kind) * below.height);
        for (int triangle = 0; triangle < triangles_of(block.kind); ++triangle)
          for (int64_t i = below.width; i < below.height; ++i)
            places_[child][triangle * below.height + i] = place(triangle, below.labels(triangle)[i]);
      }
    }
  }

  // On and below the diagonal, the inverse times L is D's inverse.
  static void seed(const Block<T>& block, const Front<T>& front, const Pool& pool) {
    bool is_lu = block.kind == Kind::kLu;
    for (int triangle = 0; triangle < triangles_of(block.kind); ++triangle)
      by_columns(pool, {0, block.width}, block.height, [&](int64_t k) {
        T* column = &front[triangle](0, k);
        std::fill_n(column, block.height, T{});
        column[k] = block.inverses()[is_lu ? k : 2 * k];
        if (!is_lu && k + 1 < block.width) column[k + 1] = block.inverses()[2 * k + 1];
      });
  }

  void inherit(int64_t number, const Front<T>& parent, const Front<T>& front, const Pool& pool) const {
    const Block<T>& block = factors_.blocks[number];
    for (int triangle = 0; triangle < triangles_of(block.kind); ++triangle) {
      const int32_t* down = places_[number].get() + opposite(block.kind, triangle) * block.height;
      const int32_t* across = places_[number].get() + triangle * block.height;
      by_columns(pool, {block.width, block.height}, block.height, [&](int64_t j) {
        T *target = &front[triangle](0, j), *source = &parent[triangle](0, across[j]);
#pragma GCC unroll 4
        for (int64_t i = block.width; i < block.height; ++i) target[i] = source[down[i]];
      });
    }
  }

  const Sparse<T>& a_;
  const Factors<T>& factors_;
  Forest forest_;
  std::vector<Scratch<int32_t>> places_;  // In the parent, for each triangle's labels.
  Indices entry_starts_;
  std::vector<Entry> entries_;
};

// As `_cancellation` in static.py.
template <class T>
double cancellation(const Sparse<T>& a, const Factors<T>& factors, const std::vector<T>& inverse) {
  double of_pivots = 0, of_entries = 0;
  for (const Block<T>& block : factors.blocks)
    for (T x : block.inverses()) of_pivots = std::max(of_pivots, magnitude(x));
  a.each([&](int32_t i, int32_t j, int32_t p) {
    of_entries =
        std::max(of_entries, magnitude(inverse[p]) / factors.scales.rows[i] / factors.scales.columns[j]);
  });
  return of_pivots / of_entries;
}

// The larger of `_misfit` in static.py and the error from cancellation.
template <class T>
double misfit(const Sparse<T>& a, const Factors<T>& factors, const std::vector<T>& inverse) {
  std::vector<T> sums(2 * int64_t(a.n), -1);
  std::vector<double> terms(sums.size(), 1);
  a.each([&](int32_t i, int32_t j, int32_t p) {
    T term = times(a.values[p], inverse[p]);
    for (int64_t at : {int64_t(i), int64_t(a.n) + j}) {
      sums[at] += term;
      terms[at] += magnitude(term);
    }
  });
  double worst = cancellation(a, factors, inverse) * std::numeric_limits<double>::epsilon();
  for (size_t at = 0; at < sums.size(); ++at) {
    double error = magnitude(sums[at]) / terms[at];
    worst = std::isnan(error) ? INFINITY : std::max(worst, error);
  }
  return worst;
}

// `factors` may be none.
template <class T>
std::optional<std::vector<T>> checked_entries(const Pool& pool, Kind kind, const Sparse<T>& a,
                                              const Factors<T>* factors) {
  std::vector<T> first;
  double first_misfit = INFINITY;
  if (factors) {
    first = SelectedInverse<T>(pool, a, *factors).run();
    first_misfit = misfit(a, *factors, first);
    if (first_misfit <= kFair) return first;
  }
  Store store({});
  Factoriser<T> again(pool, kind, a, nullptr, store, Use::kUnrefined);
  again.run();
  if (std::isfinite(again.found.error)) {
    std::vector<T> second = SelectedInverse<T>(pool, a, *again.factors).run();
    if (misfit(a, *again.factors, second) <= std::min(first_misfit, kUsable)) return second;
  }
  return first_misfit <= kUsable ? std::optional(first) : std::nullopt;
}

// The inverse of [[A, E], [0, A]] has the derivative of A's inverse along E as its upper right block. Each
// further direction doubles the matrix in the same way. Here each entry of A becomes such a block, with its
// zeros stored, since the entries of an inverse come at the transposed places.
template <class T>
class Doubled {
 public:
  Doubled(const Sparse<T>& a, const Scales& scales, const std::vector<std::vector<T>>& directions)
      : a_(a), scales_(scales), side_(1 << directions.size()) {
    if (int64_t(a.nnz()) * side_ * side_ > std::numeric_limits<int32_t>::max() / 4) throw std::bad_alloc();
    for (int32_t i = 0; i < a.n; ++i)
      for (int32_t row = 0; row < side_; ++row) {
        for (int32_t p = a.indptr[i]; p < a.indptr[i + 1]; ++p)
          for (int32_t column = 0; column < side_; ++column)
            indices_.push_back(a.indices[p] * side_ + column);
        indptr_.push_back(indices_.size());
      }
    values_.resize(indices_.size());
    place(a.values, 1, 0);
    for (int32_t bit = 1; const std::vector<T>& direction : directions) {
      // A small direction has no say in the pivots.
      double largest = 0;
      a.each([&](int32_t i, int32_t j, int32_t p) {
        largest = std::max(largest, magnitude(scaled(direction[p], i, j)));
      });
      double unit = largest > 0 ? largest * 0x1p12 : 1;
      place(direction.data(), 1 / unit, bit);
      units_ *= unit;
      bit *= 2;
    }
  }

  Sparse<T> matrix() const { return {a_.n * side_, indptr_.data(), indices_.data(), values_.data()}; }

  // The pivots of A's factors, each once for every copy.
  FreshPlan plan(const Factors<T>& factors) const {
    Indices rows(a_.n * side_, -1), order;
    std::vector<bool> is_taken(a_.n);
    for (const Block<T>& block : factors.blocks)
      for (int64_t k = 0; k < block.width; ++k) {
        int32_t row = block.labels(0)[k], column = block.labels(block.upper())[k];
        if (is_taken[row] || rows[column * side_] >= 0) throw Damaged();
        is_taken[row] = true;
        for (int32_t copy = 0; copy < side_; ++copy) {
          order.push_back(column * side_ + copy);
          rows[order.back()] = row * side_ + copy;
        }
      }
    if (order.size() != rows.size()) throw Damaged();
    return FreshPlan({a_.n * side_, indptr_.data(), indices_.data()}, rows, order);
  }

  std::vector<T> derivative(const std::vector<T>& inverse) const {
    std::vector<T> result(a_.nnz());
    a_.each([&](int32_t i, int32_t j, int32_t p) {
      result[p] = scaled(inverse[slot(i, p, side_ - 1, 0)], i, j) * units_;
    });
    return result;
  }

 private:
  T scaled(T x, int32_t i, int32_t j) const { return x * scales_.rows[i] * scales_.columns[j]; }

  int64_t slot(int32_t i, int32_t p, int32_t row, int32_t column) const {
    return indptr_[i * side_ + row] + (p - a_.indptr[i]) * side_ + column;
  }

  // Puts `values` in each block, wherever the column is the row with `bit` added.
  void place(const T* values, double factor, int32_t bit) {
    a_.each([&](int32_t i, int32_t j, int32_t p) {
      for (int32_t row = 0; row < side_; ++row)
        if (!(row & bit)) values_[slot(i, p, row, row | bit)] = scaled(values[p], i, j) * factor;
    });
  }

  const Sparse<T>& a_;
  const Scales& scales_;
  int32_t side_;
  Indices indptr_{0}, indices_;
  std::vector<T> values_;
  double units_ = 1;
};

}  // namespace

template <class T>
std::optional<std::vector<T>> inverse_entries(const Pool& pool, const Sparse<T>& a, const Factors<T>& factors,
                                              const std::vector<std::vector<T>>& directions) {
  if (directions.empty()) return checked_entries(pool, factors.kind, a, &factors);
  Doubled<T> doubled(a, factors.scales, directions);
  Sparse<T> matrix = doubled.matrix();
  std::vector<double> ones(matrix.n, 1);
  Store store({});
  Policy policy{.threshold = 0.1, .lenient = false, .growth = 20};
  auto larger =
      multifrontal(pool, Kind::kLu, doubled.plan(factors).view(), matrix, {ones, ones}, policy, store);
  auto inverse = checked_entries(pool, Kind::kLu, matrix, larger ? &*larger : nullptr);
  return inverse ? std::optional(doubled.derivative(*inverse)) : std::nullopt;
}

template <class T>
using InverseEntries = std::optional<std::vector<T>>(const Pool&, const Sparse<T>&, const Factors<T>&,
                                                     const std::vector<std::vector<T>>&);
template InverseEntries<double> inverse_entries;
template InverseEntries<c128> inverse_entries;

}  // namespace jsparse
