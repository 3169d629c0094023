#include "pivoting/elimination.h"

#include "runtime/simd.h"

namespace jsparse {
namespace {

// Up to this many columns, or rows of a whole front, a matrix product costs more than it saves.
constexpr int64_t kNarrow = 8, kSmallFront = 40;
// Each lowering multiplies the threshold by this, down to the least.
constexpr double kLowering = 0.01, kLeastThreshold = 1e-9;
// A pivot on the diagonal that is this share of its rivals is taken with no search for a better one.
constexpr double kGoodPivot = 0.25;

// The largest magnitude, or NaN if there is one. As integers, the comparisons vectorise.
template <class T>
JSPARSE_INLINE inline double largest(const T* column, Range rows) {
  int64_t bits = 0;
  for (int64_t i = rows.begin; i < rows.end; ++i)
    bits = std::max(bits, std::bit_cast<int64_t>(magnitude(column[i])));
  return std::bit_cast<double>(bits);
}

template <class T>
JSPARSE_INLINE inline int64_t place_of_largest(const T* column, Range rows) {
  auto is_smaller = [](T a, T b) { return magnitude(a) < magnitude(b); };
  return std::max_element(column + rows.begin, column + rows.end, is_smaller) - column;
}

// Subtracts factor(j) times x from each of `columns`, on `rows` rounded outwards to whole vectors.
template <int kBytes, class T, class F>
JSPARSE_INLINE inline void subtract(ColumnMajor<T> a, Range rows, Range columns, const T* __restrict x,
                                    F factor) {
  if constexpr (kIsComplex<T>) {
    for (int64_t j = columns.begin; j < columns.end; ++j) {
      T* __restrict y = &a(0, j);
      if (T by = factor(j); by != T{})
        for (int64_t i = rows.begin; i < rows.end; ++i) y[i] -= times(x[i], by);
    }
  } else {
    constexpr int64_t kLanes = kBytes / sizeof(T);
    using V = Vector<T, kLanes>;
    // Across the columns, a vector of x at a time, which has fewer loops to mispredict.
    for (int64_t i = rows.begin & -kLanes; i < rows.end; i += kLanes) {
      V part = load<V>(x + i);
      for (int64_t j = columns.begin; j < columns.end; ++j)
        store(&a(i, j), load<V>(&a(i, j)) - part * factor(j));
    }
  }
}

// Calls f(rows, columns) for tiles that cover a block.
template <class F>
void in_tiles(const Pool& pool, Range rows, Range columns, F f) {
  int64_t down = round_up(rows.size(), kTile) / kTile, across = round_up(columns.size(), kTile) / kTile;
  if (down * across == 1) return f(rows, columns);
  auto part = [](Range whole, int64_t i) {
    return Range{whole.begin + i * kTile, std::min(whole.end, whole.begin + (i + 1) * kTile)};
  };
  auto tile = [&](int64_t number, int) { f(part(rows, number % down), part(columns, number / down)); };
  pool.run(down * across, tile, true);
}

// The steps of LU. A column may take its pivot from any summed row.
template <class T>
class Lu {
 public:
  Lu(const Pool& pool, const PivotedFront<T>& front, T* inverses, bool keeps_diagonal)
      : pool_(pool),
        front_(front),
        a_(front.values[0]),
        inverses_(inverses),
        multipliers_(a_.stride),
        good_(keeps_diagonal ? 0 : kGoodPivot) {}

  void exchange(int64_t i, int64_t j) const {
    exchange_rows(i, j);
    std::swap_ranges(&a_(0, i), &a_(front_.height, i), &a_(0, j));
    std::swap(front_.columns()[i], front_.columns()[j]);
  }

  // Eliminates column k from the columns before `reach`. Returns how many pivots that took, or 0.
  template <int kBytes>
  JSPARSE_INLINE int64_t step(int64_t k, int64_t, int64_t reach, double threshold) const {
    T* column = &a_(0, k);
    Range below{k + 1, front_.height};
    double rival = largest(column, below);
    if (magnitude(column[k]) < std::max(good_, threshold) * rival) {
      int64_t best = place_of_largest(column, {k, front_.summed});
      if (magnitude(column[best]) < threshold * rival) return 0;
      exchange_rows(k, best);
    }
    T inverse = column[k] == T{} ? T{} : T(1) / column[k];
    inverses_[k] = inverse;
    // Zeros around the multipliers let whole vectors pass over finished rows.
    T* multipliers = multipliers_.get();
    std::fill_n(multipliers + a_.stride - Front<T>::kLanes, Front<T>::kLanes, T{});
    std::fill_n(multipliers + (k & -Front<T>::kLanes), Front<T>::kLanes, T{});
    for (int64_t i = below.begin; i < below.end; ++i) {
      column[i] = times(column[i], inverse);
      multipliers[i] = column[i];
    }
    subtract<kBytes>(a_, below, {k + 1, reach}, multipliers, [&](int64_t j) { return a_(k, j); });
    return 1;
  }

  void update(Range pivots, Range columns) const {
    in_parts(pool_, columns, kTile / 2, [&](Range part) { substitute(pivots, part); });
    in_tiles(pool_, {pivots.end, front_.height}, columns,
             [&](Range rows, Range part) { product(rows, part, pivots); });
  }

 private:
  void exchange_rows(int64_t i, int64_t j) const {
    if (i == j) return;
    for (int64_t k = 0; k < front_.height; ++k) std::swap(a_(i, k), a_(j, k));
    std::swap(front_.rows()[i], front_.rows()[j]);
  }

  void product(Range rows, Range columns, Range pivots) const {
    LowerProduct<T>{a_, a_, a_, 'N'}.block(rows, columns, pivots);
  }

  // Turns the pivots' rows of `columns` into rows of D U.
  void substitute(Range pivots, Range columns) const {
    if (pivots.size() > kNarrow) {
      int64_t middle = pivots.begin + round_up(pivots.size() / 2, kNarrow);
      substitute({pivots.begin, middle}, columns);
      product({middle, pivots.end}, columns, {pivots.begin, middle});
      return substitute({middle, pivots.end}, columns);
    }
    ColumnMajor<T> lower = a_.from(pivots.begin, pivots.begin);
    auto solve = [&](auto count) JSPARSE_INLINE {
      for (int64_t j = columns.begin; j < columns.end; ++j) {
        T* __restrict x = &a_(pivots.begin, j);
        for (int64_t i = 1; i < count; ++i) {
          T sum = x[i];
          for (int64_t k = 0; k < i; ++k) sum -= times(lower(i, k), x[k]);
          x[i] = sum;
        }
      }
    };
    if (pivots.size() < kNarrow) return solve(pivots.size());
    vectorised([&]<int>() { solve(std::integral_constant<int64_t, kNarrow>()); });
  }

  const Pool& pool_;
  const PivotedFront<T>& front_;
  ColumnMajor<T> a_;
  T* inverses_;
  Scratch<T> multipliers_;
  double good_;
};

// The steps of L D L^H, with Duff and Reid's test for a 2 by 2 pivot. Vectors that cross the diagonal write
// junk above it, which nothing below depends on.
template <class T>
class Ldl {
 public:
  Ldl(const Pool& pool, const PivotedFront<T>& front, T* inverses)
      : pool_(pool),
        front_(front),
        memory_(front.height, front.summed),
        a_(front.values[0]),
        w_(memory_[0]),
        inverses_(inverses) {}

  // For i <= j, of which neither is eliminated.
  JSPARSE_INLINE void exchange(int64_t i, int64_t j) const {
    if (i == j) return;
    for (int64_t k = 0; k < i; ++k) std::swap(a_(i, k), a_(j, k));
    for (int64_t k = 0; k < eliminated_; ++k) std::swap(w_(i, k), w_(j, k));
    for (int64_t k = i + 1; k < j; ++k) a_(k, i) = conjugate(std::exchange(a_(j, k), conjugate(a_(k, i))));
    a_(j, i) = conjugate(a_(j, i));
    std::swap(a_(i, i), a_(j, j));
    std::swap_ranges(&a_(j + 1, i), &a_(front_.height, i), &a_(j + 1, j));
    std::swap(front_.rows()[i], front_.rows()[j]);
  }

  // Eliminates column k, perhaps with a partner before `end`, from the columns before `reach`. Returns
  // how many pivots that took, or 0.
  template <int kBytes>
  JSPARSE_INLINE int64_t step(int64_t k, int64_t end, int64_t reach, double threshold) {
    double pivot = std::abs(std::real(a_(k, k)));
    double rival = largest(&a_(0, k), {k + 1, front_.height});
    int64_t size = pivot < threshold * rival ? 0 : 1;
    if (pivot < std::max(kGoodPivot, threshold) * rival && k + 1 < end) {
      int64_t partner = place_of_largest(&a_(0, k), {k + 1, end});
      double multiplier = largest_multiplier(k, partner);
      if (multiplier * threshold <= 1 && multiplier * pivot < rival) {
        exchange(k + 1, partner);
        size = 2;
      }
    }
    if (size == 0) return 0;
    if (size == 1)
      divide_by_single(k);
    else
      divide_by_pair(k);
    eliminated_ = k + size;
    for (int64_t p = k; p < eliminated_; ++p)
      subtract<kBytes>(a_, {eliminated_, front_.height}, {eliminated_, reach}, &a_(0, p),
                       [&](int64_t j) { return conjugate(w_(j, p)); });
    return size;
  }

  void update(Range pivots, Range columns) const {
    LowerProduct<T> product{a_, a_, w_, kIsComplex<T> ? 'C' : 'T'};
    product.tiled(pool_, columns, pivots);
    in_tiles(pool_, {columns.end, front_.height}, columns,
             [&](Range rows, Range part) { product.block(rows, part, pivots); });
  }

 private:
  // The inverse of the block on k and p, which is found with no square that could underflow.
  struct Inverse {
    double first, second;
    T below;
    bool cancels;
  };
  Inverse inverse_of_pair(int64_t k, int64_t p) const {
    double coupling = std::abs(a_(p, k));
    double first = std::real(a_(k, k)) / coupling, second = std::real(a_(p, p)) / coupling;
    double determinant = first * second - 1;
    double scale = 1 / (determinant * coupling);
    return {second * scale, first * scale, a_(p, k) / coupling * -scale, !(std::abs(determinant) > 0.5)};
  }

  // A bound on the entries of L, if k and p were a pivot.
  JSPARSE_INLINE double largest_multiplier(int64_t k, int64_t p) const {
    if (a_(p, k) == T{}) return INFINITY;
    Inverse inverse = inverse_of_pair(k, p);
    if (inverse.cancels) return INFINITY;
    Range later{p + 1, front_.height};
    double of_k = std::max(largest(&a_(0, k), {k + 1, p}), largest(&a_(0, k), later));
    double of_p = largest(&a_(0, p), later);
    for (int64_t j = k + 1; j < p; ++j) of_p = std::max(of_p, magnitude(a_(p, j)));
    double mixed = magnitude(inverse.below);
    return std::max(std::abs(inverse.first) * of_k + mixed * of_p,
                    mixed * of_k + std::abs(inverse.second) * of_p);
  }

  JSPARSE_INLINE void divide_by_single(int64_t k) const {
    double pivot = std::real(a_(k, k)), inverse = pivot == 0 ? 0 : 1 / pivot;
    inverses_[2 * k] = inverse;
    inverses_[2 * k + 1] = 0;
    T* __restrict column = &a_(0, k), * __restrict kept = &w_(0, k);
    // From the start of a vector to the end of one, so that the loop has no remainder.
    for (int64_t i = k & -Front<T>::kLanes; i < (a_.stride & -Front<T>::kLanes); ++i) {
      kept[i] = column[i];
      column[i] *= inverse;
    }
  }

  JSPARSE_INLINE void divide_by_pair(int64_t k) const {
    Inverse inverse = inverse_of_pair(k, k + 1);
    std::ranges::copy(std::array<T, 4>{inverse.first, inverse.below, inverse.second, 0}, inverses_ + 2 * k);
    a_(k + 1, k) = 0;
    T* __restrict first = &a_(0, k), * __restrict second = &a_(0, k + 1);
    T* __restrict kept_first = &w_(0, k), * __restrict kept_second = &w_(0, k + 1);
    for (int64_t i = k + 2; i < front_.height; ++i) {
      kept_first[i] = first[i];
      kept_second[i] = second[i];
      first[i] = kept_first[i] * inverse.first + times(kept_second[i], inverse.below);
      second[i] = times(kept_first[i], conjugate(inverse.below)) + kept_second[i] * inverse.second;
    }
  }

  const Pool& pool_;
  const PivotedFront<T>& front_;
  Front<T> memory_;
  ColumnMajor<T> a_, w_;  // w_ is L D.
  T* inverses_;
  int64_t eliminated_ = 0;
};

// Each of these two takes columns that are up to date, and eliminates what it can. It moves the others to
// the end, up to date again, and returns where those begin.

template <class Steps>
int64_t one_by_one(Steps& steps, Range columns, int64_t reach, double threshold) {
  int64_t k = columns.begin;
  vectorised([&]<int kBytes>() {
    for (int64_t untried = columns.end; k < untried;) {
      int64_t count = steps.template step<kBytes>(k, columns.end, reach, threshold);
      if (!count) {
        --untried;
        steps.exchange(k, untried);
      }
      k += count;
    }
  });
  return k;
}

template <class Steps>
int64_t by_halves(Steps& steps, Range columns, double threshold) {
  if (columns.size() <= kNarrow) return one_by_one(steps, columns, columns.end, threshold);
  int64_t middle = columns.begin + round_up(columns.size() / 2, kNarrow);
  int64_t halfway = by_halves(steps, {columns.begin, middle}, threshold);
  if (halfway > columns.begin) steps.update({columns.begin, halfway}, {middle, columns.end});
  int64_t failed = middle - halfway;
  for (int64_t i = 0; i < std::min(failed, columns.end - middle); ++i)
    steps.exchange(halfway + i, columns.end - 1 - i);
  int64_t untried = columns.end - failed;
  int64_t done = by_halves(steps, {halfway, untried}, threshold);
  if (failed && done > halfway) steps.update({halfway, done}, {untried, columns.end});
  return done;
}

template <class Steps>
int64_t eliminate(Steps steps, int64_t summed, int64_t height, Pivoting pivoting) {
  bool is_small = height <= kSmallFront;
  int64_t reach = is_small ? height : summed, done = 0;
  // A column that fails may pass once others are eliminated, or with a partner from further away.
  for (double threshold = pivoting.threshold; done < summed;) {
    int64_t before = done;
    if (!is_small) done = by_halves(steps, {done, summed}, threshold);
    if (done == before) done = one_by_one(steps, {done, summed}, reach, threshold);
    if (done > before) continue;
    threshold *= kLowering;
    if (summed - done <= pivoting.most_delays || threshold < kLeastThreshold) break;
  }
  if (done > 0 && reach < height) steps.update({0, done}, {reach, height});
  return done;
}

}  // namespace

template <class T>
void eliminate_lu(const Pool& pool, PivotedFront<T>& front, Pivoting pivoting, T* inverses) {
  front.eliminated =
      eliminate(Lu<T>(pool, front, inverses, pivoting.keeps_diagonal), front.summed, front.height, pivoting);
}

template <class T>
void eliminate_ldl(const Pool& pool, PivotedFront<T>& front, Pivoting pivoting, T* inverses) {
  front.eliminated = eliminate(Ldl<T>(pool, front, inverses), front.summed, front.height, pivoting);
  std::copy_n(front.rows(), front.summed, front.columns());
}

template void eliminate_lu(const Pool&, PivotedFront<double>&, Pivoting, double*);
template void eliminate_lu(const Pool&, PivotedFront<c128>&, Pivoting, c128*);
template void eliminate_ldl(const Pool&, PivotedFront<double>&, Pivoting, double*);
template void eliminate_ldl(const Pool&, PivotedFront<c128>&, Pivoting, c128*);

}  // namespace jsparse
