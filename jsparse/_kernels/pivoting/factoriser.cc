#include "pivoting/factoriser.h"

#include "pivoting/scaling.h"
#include "runtime/csr.h"

namespace jsparse {
namespace {

constexpr Policy kStrict{.threshold = 0.3, .lenient = false, .growth = 20};
constexpr Policy kAsMatched{.threshold = 1e-8, .lenient = false, .growth = 20, .keeps_diagonal = true};
// Factors with this backward error give a determinant as they are, and a solution after one refinement.
constexpr double kStable = 1e-9;
// With no refinement, this bounds the residual beside the norms of the matrix and the solution.
constexpr double kStableInNorm = 1e-14;
// Each step of refinement multiplies a solution's error by about the first one's.
constexpr double kQuickToRefine = 0.01;
// Refinement can mend factors with up to this backward error.
constexpr double kUsable = 1e-4;
// Refinement makes up for rough scales. Without it they must be all but independent of the matrix's units.
constexpr int kFewSweeps = 2, kManySweeps = 32;

// Going down the rows meets the mirror images in each row from left to right.
template <class T>
bool is_exactly_hermitian(const Sparse<T>& a) {
  Indices next(a.indptr, a.indptr + a.n);
  int32_t last = a.nnz() - 1, differences = 0;
  a.each([&](int32_t i, int32_t j, int32_t p) {
    int32_t mirror = std::min(next[j]++, last);
    differences += (a.indices[mirror] != i) | (a.values[mirror] != conjugate(a.values[p]));
  });
  return !differences && std::ranges::equal(next, std::span(a.indptr + 1, a.n));
}

}  // namespace

template <class T>
template <class Given>
Widened<T>::Widened(Span<const int32_t> indptr, Span<const int32_t> indices, Span<const Given> values) {
  Csr<int32_t> a = Csr<int32_t>::bind(indptr, indices);
  a.columns = a.rows;
  a.checked({0, a.rows});
  matrix = {int32_t(a.rows), a.indptr, a.indices};
  if constexpr (std::is_same_v<T, Given>) {
    matrix.values = values.data;
  } else {
    copy_.assign(values.data, values.data + a.nnz);
    matrix.values = copy_.data();
  }
}

template <class T>
bool Widened<T>::is_canonical() const {
  // An index may fall only at the start of a row. Counting both takes no loop over each row.
  const int32_t *indptr = matrix.indptr, *indices = matrix.indices;
  int32_t nnz = matrix.nnz(), falls = 0;
  for (int32_t p = 1; p < nnz; ++p) falls += indices[p - 1] >= indices[p];
  for (int32_t i = 1; i < matrix.n; ++i)
    if (int32_t p = indptr[i]; p > indptr[i - 1] && p < nnz) falls -= indices[p - 1] >= indices[p];
  return falls == 0;
}

template <class T>
bool Widened<T>::is_finite() const {
  bool holds = true;
  for (T x : std::span(matrix.values, matrix.nnz()))
    holds &= std::isfinite(std::real(x)) && std::isfinite(std::imag(x));
  return holds;
}

template <class T>
bool Widened<T>::make_hermitian(int bits) {
  const Sparse<T>& a = matrix;
  if (is_exactly_hermitian(a)) return true;
  std::vector<T> mean(a.nnz());
  std::vector<double> roots(a.n);
  a.each([&](int32_t i, int32_t j, int32_t p) {
    if (i == j) roots[i] = std::sqrt(std::abs(a.values[p]));
    int64_t mirror = find(a.indices, a.nnz(), {a.indptr[j], a.indptr[j + 1]}, i);
    // An entry with no mirror image must be as good as zero.
    if (mirror >= 0) mean[p] = a.values[p] * 0.5 + conjugate(a.values[mirror]) * 0.5;
  });
  double rounding = std::exp2(0.75 * (1 - bits));
  bool holds = true;
  a.each([&](int32_t i, int32_t j, int32_t p) {
    holds &= 2 * std::abs(a.values[p] - mean[p]) <=
             rounding * std::max(roots[i] * roots[j], std::abs(a.values[p]));
  });
  copy_ = std::move(mean);
  matrix.values = copy_.data();
  return holds;
}

template <class T>
Factoriser<T>::Factoriser(const Pool& pool, Kind kind, const Sparse<T>& a, const Plan* plan, Store& store,
                          Use use)
    : pool_(pool), kind_(kind), a_(a), plan_(plan), store_(store), use_(use), magnitudes_(a.nnz()) {
  std::transform(a.values, a.values + a.nnz(), magnitudes_.begin(), [](T x) { return magnitude(x); });
  sizes_ = {a.n, a.indptr, a.indices, magnitudes_.data()};
  balanced_ = balance(scales(Scaling::kNone));
}

template <class T>
Scales Factoriser<T>::balance(Scales start) const {
  return balanced(sizes_, std::move(start), kind_ == Kind::kHermitian,
                  use_ == Use::kRefined ? kFewSweeps : kManySweeps);
}

template <class T>
Scales Factoriser<T>::scales(Scaling scaling) const {
  switch (scaling) {
    case Scaling::kBalanced: return balanced_;
    case Scaling::kMatched: return matched_;
    case Scaling::kFavouringPairs: return favouring_pairs(sizes_, balanced_);
    default: return {std::vector<double>(a_.n, 1), std::vector<double>(a_.n, 1)};
  }
}

template <class T>
auto Factoriser<T>::ways() const -> std::vector<Way> {
  double threshold = use_ == Use::kRefined ? 0.01 : 0.1;
  std::vector<Way> all;
  if (plan_ || kind_ == Kind::kHermitian || has_fair_diagonal(sizes_, balanced_))
    all.push_back({false, Scaling::kBalanced, {.threshold = threshold, .lenient = true, .growth = 3}});
  all.push_back(
      {true, Scaling::kMatched, {.threshold = threshold, .lenient = true, .growth = kStrict.growth}});
  all.push_back({true, Scaling::kMatched, kStrict});
  // A matching's scales can be extreme, and then favour pivots that are small in the matrix's own units.
  all.push_back({true, Scaling::kBalanced, kStrict});
  // Scales can drift along a chain and mislead every choice, but the matching does not depend on units.
  if (kind_ == Kind::kLu) all.push_back({true, Scaling::kMatched, kAsMatched});
  if (kind_ == Kind::kHermitian) all.push_back({true, Scaling::kFavouringPairs, kStrict});
  if (use_ == Use::kUnrefined) all.push_back({true, Scaling::kNone, kStrict});
  return all;
}

// How many times larger the factors' backward error is than it should be.
template <class T>
double Factoriser<T>::shortfall() const {
  if (!(found.error < kUsable)) return INFINITY;
  // Factors that have lost every digit could make a singular matrix look regular, or the reverse.
  double allowed = std::clamp(0.1 / found.condition, 4 * kRoundingAlone, kStable);
  double missed_by = found.error / allowed;
  if (use_ == Use::kUnrefined) return std::max(missed_by, normwise_error(a_, *factors) / kStableInNorm);
  if (missed_by <= 1) return missed_by;
  // Factors are as good as stable ones if their solutions are, for a matrix of this condition.
  double inevitable = std::clamp(4 * kRoundingAlone * found.condition, kStable, kQuickToRefine);
  return std::min(missed_by, forward_error(a_, *factors, found) / inevitable);
}

template <class T>
void Factoriser<T>::run() {
  std::vector<Way> all = ways();
  const Way* best = nullptr;
  double least = INFINITY;
  bool met_zero_pivot = false;
  for (const Way& way : all) {
    replanned = &way != &all.front();
    if (way.is_matched && !find_matching()) {
      is_exactly_singular = true;
      return;
    }
    attempt(way);
    double missed_by = shortfall();
    if (missed_by <= 1) return;
    met_zero_pivot |= is_exactly_singular;
    if (missed_by < least) best = &way;
    least = std::min(least, missed_by);
  }
  if (!best) is_exactly_singular = met_zero_pivot;
  if (best && best != &all.back()) attempt(*best);
}

template <class T>
void Factoriser<T>::attempt(Way way) {
  factors.reset();
  factors = multifrontal(pool_, kind_, plan_for(way.is_matched), a_, scales(way.scaling), way.policy, store_);
  is_exactly_singular = factors && factors->has_zero_pivot();
  found = factors && !is_exactly_singular ? probe(a_, *factors) : Probe<T>{};
}

template <class T>
bool Factoriser<T>::find_matching() {
  if (!matched_rows_.empty()) return true;
  std::optional<Matching> matching = heaviest_matching(sizes_, kind_ == Kind::kHermitian);
  if (!matching) return false;
  matched_rows_ = std::move(matching->rows);
  // Balancing by sums shrinks a dense row, whose entries would otherwise outgrow every pivot.
  matched_ = balance(std::move(matching->scales));
  return true;
}

template <class T>
Plan Factoriser<T>::plan_for(bool is_matched) {
  auto has_these_pivots = [&](const Plan& plan) {
    return std::equal(
        plan.row_order.data, plan.row_order.end(), plan.column_order.data,
        [&](int32_t row, int32_t column) { return within(column, a_.n) && matched_rows_[column] == row; });
  };
  bool any_will_do = !is_matched || kind_ == Kind::kHermitian;
  if (plan_ && (any_will_do || has_these_pivots(*plan_))) return *plan_;
  std::optional<FreshPlan>& fresh = any_will_do ? diagonal_plan_ : matched_plan_;
  if (!fresh) fresh.emplace(sizes_, any_will_do ? Indices() : matched_rows_, Indices());
  return fresh->view();
}

template <class T>
bool Factoriser<T>::is_regular(int bits) const {
  return !is_exactly_singular && found.error < kUsable && !is_singular(a_, *factors, found, bits);
}

// A change in the entries moves no eigenvalue by more than its norm, so shifts either way leave out those
// that are in doubt.
template <class T>
std::optional<Inertia> Factoriser<T>::certain_inertia(int bits) {
  const Scales& scales = matched_rows_.empty() ? balanced_ : matched_;
  std::vector<double> sums(a_.n);
  sizes_.each([&](int32_t i, int32_t j, int32_t p) {
    sums[i] += magnitudes_[p] * scales.rows[i] * scales.columns[j];
  });
  double norm = std::max(1.0, std::ranges::max(sums));
  double shift = norm * std::max(std::ldexp(4, -bits), 4 * kRoundingAlone);
  factors.reset();
  auto counts = [&](double shift) {
    auto shifted = multifrontal(pool_, kind_, plan_for(false), a_, scales, kStrict, store_, shift);
    return shifted ? std::optional(shifted->inertia()) : std::nullopt;
  };
  std::optional<Inertia> lowered = counts(-shift), raised = counts(shift);
  if (!lowered || !raised) return std::nullopt;
  return Inertia{lowered->positive, raised->negative};
}

using Ints = Span<const int32_t>;
template Widened<double>::Widened(Ints, Ints, Span<const float>);
template Widened<double>::Widened(Ints, Ints, Span<const double>);
template Widened<c128>::Widened(Ints, Ints, Span<const c64>);
template Widened<c128>::Widened(Ints, Ints, Span<const c128>);
template class Widened<double>;
template class Widened<c128>;
template class Factoriser<double>;
template class Factoriser<c128>;

}  // namespace jsparse
