// Substitution with pivoted factors.
#include <numeric>

#include "factor/substitution.h"
#include "pivoting/factors.h"

namespace jsparse {
namespace {

// Threads share out the subtrees of factors that have at least this many values, in about so many parts.
constexpr int64_t kLeastToShare = 1 << 19, kParts = 16;

// x(k) is the value for pivot k.
template <class T, class F>
JSPARSE_INLINE inline void divide_by_pivots(const Block<T>& block, F x) {
  const T* inverses = block.inverses().data();
  if (block.kind == Kind::kLu) {
    for (int64_t k = 0; k < block.width; ++k) x(k) = times(x(k), inverses[k]);
    return;
  }
  // D's inverse is tridiagonal.
  T from_above = 0;
  for (int64_t k = 0; k < block.width; ++k) {
    T below = inverses[2 * k + 1], next = k + 1 < block.width ? x(k + 1) : T{};
    T sum = from_above + times(inverses[2 * k], x(k)) + times(conjugate(below), next);
    from_above = times(below, x(k));
    x(k) = sum;
  }
}

// One thread's steps, for `count` right-hand sides. That is a constant where there is only one.
template <class T, class Count>
class Steps {
 public:
  // The upward steps use `triangle`, and the downward ones the opposite.
  Steps(Count count, int64_t tallest, int triangle)
      // One more row keeps the columns from sharing a set of the cache.
      : count_(count), memory_(tallest + 1, count), local_(memory_[0]), triangle_(triangle) {}

  // Solves with the triangle and with D, in place.
  void upward(const Block<T>& block, T* y) const {
    const int32_t* labels = block.labels(triangle_);
    if (block.is_dense()) {
      gather(y, labels, {0, block.height});
      forward<T>(block.panel(triangle_), block.width, block.height, local_, count_);
      for (int64_t k = 0; k < count_; ++k)
        divide_by_pivots(block, [&](int64_t i) -> T& { return local_(i, k); });
      return scatter(y, labels, block.height);
    }
    const T* entries = block.entries(triangle_);
    const Place* places = block.places(triangle_);
    for (int64_t e = 0, end = block.counts[triangle_]; e < end; ++e) {
      auto [row, column] = block.checked(places[e]);
      subtract(row_of(y, labels[row]), entries[e], row_of(y, labels[column]));
    }
    for (int64_t k = 0; k < count_; ++k)
      divide_by_pivots(block, [&](int64_t i) -> T& { return row_of(y, labels[i])[k]; });
  }

  // Solves with the transpose of the opposite triangle.
  void downward(const Block<T>& block, const T* y, T* x) const {
    int other = opposite(block.kind, triangle_);
    const int32_t *equations = block.labels(triangle_), *unknowns = block.labels(other);
    if (block.is_dense()) {
      gather(y, equations, {0, block.width});
      gather(x, unknowns, {block.width, block.height});
      backward<T>(block.panel(other), block.width, block.height, local_, count_);
      return scatter(x, unknowns, block.width);
    }
    for (int64_t i = 0; i < block.width; ++i)
      for (int64_t k = 0; k < count_; ++k) row_of(x, unknowns[i])[k] = row_of(y, equations[i])[k];
    const T* entries = block.entries(other);
    const Place* places = block.places(other);
    for (int64_t e = block.counts[other]; e-- > 0;) {
      auto [row, column] = block.checked(places[e]);
      subtract(row_of(x, unknowns[column]), entries[e], row_of(x, unknowns[row]));
    }
  }

  // Calls f(i) with the place in a vector of each value in these rows of the block.
  template <class F>
  void each(const Block<T>& block, Range rows, F f) const {
    const int32_t* labels = block.labels(triangle_);
    for (int64_t i = rows.begin; i < rows.end; ++i)
      for (int64_t k = 0; k < count_; ++k) f(labels[i] * int64_t(count_) + k);
  }

 private:
  auto* row_of(auto* vectors, int64_t label) const { return vectors + label * count_; }

  void gather(const T* from, const int32_t* labels, Range rows) const {
    for (int64_t i = rows.begin; i < rows.end; ++i)
      for (int64_t k = 0; k < count_; ++k) local_(i, k) = row_of(from, labels[i])[k];
  }

  void scatter(T* to, const int32_t* labels, int64_t rows) const {
    for (int64_t i = 0; i < rows; ++i)
      for (int64_t k = 0; k < count_; ++k) row_of(to, labels[i])[k] = local_(i, k);
  }

  void subtract(T* target, T factor, const T* source) const {
    for (int64_t k = 0; k < count_; ++k) target[k] -= times(factor, source[k]);
  }

  Count count_;
  Front<T> memory_;
  ColumnMajor<T> local_;
  int triangle_;
};

// Subtrees that threads can take at once, and the blocks that are in none. They do not depend on the number
// of threads, so neither does the order of any sum.
struct Shares {
  std::vector<Range> subtrees;
  std::vector<int64_t> rest;
  int64_t tallest = 0;

  template <class T>
  explicit Shares(const std::vector<Block<T>>& blocks) {
    int64_t count = blocks.size(), total = 0;
    for (const Block<T>& block : blocks) {
      tallest = std::max<int64_t>(tallest, block.height);
      total += block.values();
    }
    if (total < kLeastToShare) {
      rest.resize(count);
      std::iota(rest.begin(), rest.end(), 0);
      return;
    }
    std::vector<int64_t> work(count), members(count, 1);
    for (int64_t s = 0; s < count; ++s) {
      work[s] += blocks[s].values();
      if (blocks[s].parent <= s || blocks[s].parent >= count) continue;
      work[blocks[s].parent] += work[s];
      members[blocks[s].parent] += members[s];
    }
    // The blocks are in postorder, so a subtree is a run of them.
    for (int64_t s = count; s-- > 0;) {
      if (work[s] <= total / kParts && work[s] >= total / (kParts * 64)) {
        subtrees.push_back({s + 1 - members[s], s + 1});
        s = subtrees.back().begin;
      } else {
        rest.push_back(s);
      }
    }
    std::ranges::reverse(rest);
  }
};

template <class T, class Count>
class Substitution {
 public:
  Substitution(const Pool& pool, const std::vector<Block<T>>& blocks, int64_t n, Count count, int triangle)
      : pool_(pool), blocks_(blocks), shares_(blocks), size_(n * count) {
    for (int worker = 0; worker < (shares_.subtrees.empty() ? 1 : pool.threads); ++worker)
      steps_.emplace_back(count, shares_.tallest, triangle);
  }

  void upward(T* y) const {
    if (!shares_.subtrees.empty()) upward_in_subtrees(y);
    for (int64_t s : shares_.rest) steps_[0].upward(blocks_[s], y);
  }

  void downward(const T* y, T* x) const {
    for (auto s = shares_.rest.rbegin(); s != shares_.rest.rend(); ++s) steps_[0].downward(blocks_[*s], y, x);
    pool_.run(shares_.subtrees.size(), [&](int64_t task, int worker) {
      Range subtree = shares_.subtrees[task];
      for (int64_t s = subtree.end; s-- > subtree.begin;) steps_[worker].downward(blocks_[s], y, x);
    });
  }

 private:
  // Subtrees share their later rows, so each works on a copy, and what it takes from those is added
  // afterwards.
  void upward_in_subtrees(T* y) const {
    std::vector<Scratch<T>> copies(pool_.threads);
    std::vector<std::vector<std::pair<int64_t, T>>> changes(shares_.subtrees.size());
    pool_.run(shares_.subtrees.size(), [&](int64_t task, int worker) {
      Range subtree = shares_.subtrees[task];
      std::span<const Block<T>> own(&blocks_[subtree.begin], subtree.size());
      const Steps<T, Count>& steps = steps_[worker];
      T* copy = copies[worker].reserve(size_);
      Range later{own.back().width, own.back().height};
      steps.each(own.back(), later, [&](int64_t i) { copy[i] = 0; });
      for (const Block<T>& block : own)
        steps.each(block, {0, block.width}, [&](int64_t i) { copy[i] = y[i]; });
      for (const Block<T>& block : own) {
        steps.upward(block, copy);
        steps.each(block, {0, block.width}, [&](int64_t i) { y[i] = copy[i]; });
      }
      steps.each(own.back(), later, [&](int64_t i) { changes[task].emplace_back(i, copy[i]); });
    });
    for (const auto& of_subtree : changes)
      for (auto [i, change] : of_subtree) y[i] += change;
  }

  const Pool& pool_;
  const std::vector<Block<T>>& blocks_;
  Shares shares_;
  int64_t size_;
  std::vector<Steps<T, Count>> steps_;
};

}  // namespace

template <class T>
void Factors<T>::solve(Matrix<T> b, bool transposed) const {
  Scratch<T> y(b.size());
  int first = kind == Kind::kLu && transposed;
  // The transpose of a Hermitian matrix is its conjugate, and that of its U is L's.
  auto conjugate_if = [&](bool needed, T* x) {
    if (kIsComplex<T> && kind == Kind::kHermitian && needed) std::transform(x, x + b.size(), x, conjugate<T>);
  };
  auto run = [&](auto count) {
    auto scale = [&](const T* from, const std::vector<double>& by, T* to) {
      for (int64_t i = 0; i < b.rows; ++i)
        for (int64_t k = 0; k < count; ++k) to[i * count + k] = from[i * count + k] * by[i];
    };
    Substitution<T, decltype(count)> substitution(*pool, blocks, b.rows, count, first);
    scale(b.data, first ? scales.columns : scales.rows, y.get());
    conjugate_if(transposed, y.get());
    substitution.upward(y.get());
    conjugate_if(true, y.get());
    substitution.downward(y.get(), b.data);
    conjugate_if(!transposed, b.data);
    scale(b.data, first ? scales.rows : scales.columns, b.data);
  };
  if (b.columns == 1)
    run(std::integral_constant<int64_t, 1>());
  else
    run(b.columns);
}

template void Factors<double>::solve(Matrix<double>, bool) const;
template void Factors<c128>::solve(Matrix<c128>, bool) const;

}  // namespace jsparse
