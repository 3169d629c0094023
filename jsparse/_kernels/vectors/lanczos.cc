// All that Lanczos does between two products, for an identity mass. restarts.py and lanczos.py define it.
#include <numeric>

#include "runtime/binder.h"
#include "vectors/basis.h"
#include "vectors/small_eigen.h"

namespace jsparse {
namespace {

enum Which : int64_t { kLargestMagnitude, kSmallestMagnitude, kLargest, kSmallest, kBothEnds };
enum Counter { kSize, kDraws, kStepsSinceTest, kCycles, kNeedsVector, kCounters };

constexpr double kUnlikely = 1e4;
constexpr int kStepsPerTest = 4;
constexpr int kPasses = 4;

// What one call leaves for the next. With `const`, it is the operands that these results replace.
template <class T, class R, class Flag, class Count>
struct State {
  Matrix<T> basis;
  Matrix<R> projection, copies;
  Span<R> kept, values;
  Scalar<R> coupling;
  Span<Flag> ruled_out;
  Span<Count> counters;

  static State bind(Matrix<T> basis, Matrix<R> projection, Matrix<R> copies, Span<R> kept, Span<R> values,
                    Scalar<R> coupling, Span<Flag> ruled_out, Span<Count> counters) {
    return {basis, projection, copies, kept, values, coupling, ruled_out, counters};
  }
};
template <class T>
using OldState = State<const T, const RealOf<T>, const bool, const int32_t>;
template <class T>
using NewState = State<T, RealOf<T>, bool, int32_t>;

template <class T, class R = RealOf<T>>
struct Problem {
  Span<const T> start;
  double tol, blur;
  int32_t restarts;
  Which which;

  static Problem bind(Span<const T> start, Scalar<const R> tol, Scalar<const R> blur,
                      Scalar<const int32_t> restarts, Which which) {
    return {start, *tol, *blur, *restarts, which};
  }
};

// What the loop around the calls reads.
template <class T>
struct Request {
  Span<T> vector;  // To multiply next.
  Scalar<bool> goes_on, found;

  static Request bind(Span<T> vector, Scalar<bool> goes_on, Scalar<bool> found) {
    return {vector, goes_on, found};
  }
};

// As `scrambled` in Python.
double scrambled(uint32_t key, uint32_t seed) {
  for (int round = 0; round < 3; ++round) key = (key ^ key >> 15) * 0x9E3779B1u + seed;
  return (key >> 8) / 0x1p23 - 1;
}

template <class T, class R = RealOf<T>>
class Lanczos : NewState<T> {
 public:
  Lanczos(const Pool& pool, NewState<T> state, Problem<T> problem, Request<T> request)
      : NewState<T>(state), pool_(pool), problem_(problem), request_(request) {
    if (!within(size(), full_)) throw Damaged();
    *request.goes_on = counters[kCycles] < problem.restarts;
    *request.found = false;
  }

  // `product` is that of the vector that was asked for, over `gain`.
  void advance(const T* product, R gain) {
    if (*request_.goes_on && !counters[kNeedsVector]) {
      std::transform(product, product + n_, basis.row(size() + 1), [=](T x) { return x / gain; });
      add_product();
      test_if_due();
    }
    if (*request_.goes_on && counters[kNeedsVector]) {
      add_random_row();
      test_if_due();
    }
    std::copy_n(basis.row(size()), n_, request_.vector.data);
  }

 private:
  using NewState<T>::basis, NewState<T>::projection, NewState<T>::copies, NewState<T>::kept;
  using NewState<T>::values, NewState<T>::coupling, NewState<T>::ruled_out, NewState<T>::counters;
  static constexpr double kEpsilon = std::numeric_limits<R>::epsilon();

  struct Ritz {
    std::vector<R> vectors;  // By rows, as wide as the basis is high.
    bool converged, changed;
    std::vector<bool> harmless;
  };

  int64_t size() const { return counters[kSize]; }
  bool all_ruled_out() const { return std::all_of(ruled_out.data, ruled_out.end(), std::identity{}); }

  // Makes row `size()` a unit vector beside those before it. Returns what length was left, or 0 for noise.
  R orthonormalise(std::vector<R>& real_shares) {
    T* w = basis.row(size());
    std::vector<T> shares(basis.rows), more(basis.rows);
    auto length_of = [](const std::vector<T>& x) {
      return std::sqrt(
          std::transform_reduce(x.begin(), x.end(), 0.0, std::plus{}, [](T y) { return std::norm(y); }));
    };
    R left = 0;
    bool cancels = true;
    // The last two rows take nearly all, after which one pass over the rest is mostly enough.
    for (int pass = 0; pass < 2 || (cancels && pass < kPasses); ++pass) {
      Range rows{pass == 0 ? std::max<int64_t>(size() - 2, 0) : 0, size()};
      left = std::sqrt(take_out_rows<T>(pool_, {basis.data, basis.rows, n_}, rows, w, w, more.data()));
      cancels = length_of(more) > left;
      std::ranges::transform(shares, more, shares.begin(), std::plus{});
    }
    if (cancels || left <= kEpsilon * length_of(shares)) left = 0;
    R scale = left == 0 ? 0 : 1 / left;
    std::transform(w, w + n_, w, [=](T x) { return x * scale; });
    std::ranges::transform(shares, real_shares.begin(), [](T x) { return std::real(x); });
    counters[kNeedsVector] = left == 0;
    return left;
  }

  void add_product() {
    int64_t last = counters[kSize]++;
    std::vector<R> shares(basis.rows);
    *coupling = orthonormalise(shares);
    std::copy_n(shares.data(), full_, projection.row(last));
    for (int64_t j = 0; j < k_; ++j) {
      R part = kept[j] * copies.row(last)[j];
      for (int64_t i = 0; i <= last; ++i) part -= shares[i] * copies.row(i)[j];
      part /= *coupling;
      copies.row(size())[j] = part;
      ruled_out[j] |= !(std::abs(part) < kUnlikely * std::sqrt(double(n_)));
    }
  }

  void add_random_row() {
    int32_t draw = counters[kDraws]++;
    T* row = basis.row(size());
    double scale = 1 / std::sqrt(double(n_));
    for (int64_t i = 0; i < n_; ++i) {
      row[i] = R(scale * scrambled(uint32_t(i + 1), draw + 2));
      if (draw == 0) row[i] += R(4) * problem_.start[i];
    }
    std::vector<R> shares(basis.rows);
    orthonormalise(shares);
    *coupling = 0;
    std::fill_n(copies.row(size()), k_, R(1));
  }

  double merit(double value) const {
    if (problem_.which == kLargestMagnitude) return std::abs(value);
    if (problem_.which == kSmallestMagnitude) return -std::abs(value);
    return problem_.which == kSmallest ? -value : value;
  }

  std::vector<int64_t> by_merit(const SmallEigenproblem& pairs) const {
    std::vector<int64_t> order(size());
    std::iota(order.begin(), order.end(), 0);
    // A sort needs an order that NaN would not have.
    auto value = [&](int64_t i) { return std::isnan(pairs.value(i)) ? 0 : pairs.value(i); };
    std::ranges::stable_sort(order, {}, value);
    if (problem_.which != kBothEnds) {
      std::ranges::stable_sort(order, std::greater{}, [&](int64_t i) { return merit(value(i)); });
      return order;
    }
    std::vector<int64_t> in_turns(size());
    for (int64_t i = 0; i < size(); ++i) in_turns[i] = order[i % 2 ? i / 2 : size() - 1 - i / 2];
    return in_turns;
  }

  // Sets `values`. The rows that are not in use get eigenvalues above all others.
  Ritz ritz() {
    SmallEigenproblem pairs(size(), [&](int64_t i, int64_t j) { return projection.row(i)[j]; });
    std::vector<int64_t> order = by_merit(pairs);
    Ritz found{std::vector<R>(basis.rows * basis.rows), size() >= k_, false, std::vector<bool>(k_)};
    double largest = 0;
    for (int64_t i = 0; i < size(); ++i) {
      values[i] = R(pairs.value(order[i]));
      largest = std::max<double>(largest, std::abs(values[i]));
      std::copy_n(pairs.vector(order[i]), size(), &found.vectors[i * basis.rows]);
    }
    std::fill(values.data + size(), values.end(), R(2 * largest + 1));
    double rounding = 4 * kEpsilon * largest;
    for (int64_t j = 0; j < std::min(k_, size()); ++j) {
      double wanted = values[j];
      double residual = std::abs(*coupling * found.vectors[j * basis.rows + size() - 1]);
      double tolerance = std::max(problem_.tol * std::abs(wanted), rounding);
      double tie = 2 * tolerance + 32 * rounding + problem_.blur * wanted * wanted;
      int64_t least_wanted = k_ - 1 - (problem_.which == kBothEnds ? (k_ - 1 - j) % 2 : 0);
      found.converged &= residual <= tolerance;
      found.changed |= !(std::abs(merit(wanted) - merit(kept[j])) <= tie);
      found.harmless[j] = std::abs(merit(wanted) - merit(values[least_wanted])) <= tie;
    }
    return found;
  }

  void restart(Ritz& best) {
    bool new_round = best.converged && best.changed;
    int64_t thick = k_ + (full_ - k_) / 3;
    // The row that is to be multiplied next comes after the Ritz vectors.
    R* next = &best.vectors[thick * basis.rows];
    std::fill_n(next, basis.rows, R(0));
    next[size()] = 1;
    Matrix<const R> mixing{best.vectors.data(), thick + 1, basis.rows};
    mix(pool_, mixing, as_reals(basis));
    mix(pool_, mixing, copies);
    std::fill_n(projection.data, projection.size(), R(0));
    for (int64_t i = 0; i < full_; ++i) projection.row(i)[i] = values[i];
    counters[kSize] = int32_t(new_round ? k_ : thick);
    if (!new_round) return;
    counters[kNeedsVector] = true;
    std::copy_n(values.data, k_, kept.data);
    std::fill_n(copies.data, copies.size(), R(0));
    std::ranges::copy(best.harmless, ruled_out.data);
  }

  void test_if_due() {
    bool is_sound = size() < full_ && !std::isnan(*coupling);
    ++counters[kStepsSinceTest];
    if (is_sound && counters[kStepsSinceTest] < kStepsPerTest) return;
    counters[kStepsSinceTest] = 0;
    Ritz best = ritz();
    bool is_round_over = best.converged && (best.changed || all_ruled_out());
    if (is_sound && !is_round_over) return;
    restart(best);
    ++counters[kCycles];
    *request_.found = best.converged && all_ruled_out();
    *request_.goes_on = counters[kCycles] < problem_.restarts && !*request_.found && !std::isnan(*coupling);
  }

  const Pool& pool_;
  Problem<T> problem_;
  Request<T> request_;
  int64_t n_ = basis.columns;
  int64_t full_ = projection.rows;
  int64_t k_ = kept.size;
};

template <class T, class R = RealOf<T>>
void start(const Pool& pool, Problem<T> problem, NewState<T> state, Request<T> request) {
  std::fill_n(state.basis.data, state.basis.size(), T{});
  std::fill_n(state.projection.data, state.projection.size(), R(0));
  std::fill_n(state.copies.data, state.copies.size(), R(0));
  std::fill(state.kept.data, state.kept.end(), R(NAN));
  std::fill(state.values.data, state.values.end(), R(0));
  std::fill(state.ruled_out.data, state.ruled_out.end(), false);
  std::fill_n(state.counters.data, kCounters, 0);
  state.counters[kNeedsVector] = true;
  *state.coupling = 0;
  Lanczos<T>(pool, state, problem, request).advance(nullptr, 1);
}

template <class T>
void step(const Pool& pool, OldState<T>, Span<const T> product, Scalar<const RealOf<T>> gain,
          Problem<T> problem, NewState<T> state, Request<T> request) {
  Lanczos<T>(pool, state, problem, request).advance(product.data, *gain);
}

Register start_kernel("lanczos", JSPARSE_TEMPLATE(start), kInexact);
Register step_kernel("lanczos", JSPARSE_TEMPLATE(step), kInexact);

}  // namespace
}  // namespace jsparse
