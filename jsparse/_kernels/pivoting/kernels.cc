// The kernels of kernels.py.
#include "pivoting/factoriser.h"
#include "pivoting/inverse.h"
#include "runtime/binder.h"
#include "runtime/simd.h"

namespace jsparse {
namespace {

// The values of `Fault` in factor/diagnostics.py.
enum Fault : int32_t { kNoFault = 0, kNotFinite = 1, kNotHermitian = 3, kSingular = 5 };

// The operands and options that all three kernels begin with. An empty plan stands for none.
template <class T>
struct System {
  Plan plan;
  Widened<Wide<T>> a;
  Kind kind;
  int bits;  // That the entries were rounded to, or 0 if the matrix has been accepted already.

  static System bind(Plan plan, Span<const int32_t> indptr, Span<const int32_t> indices, Span<const T> values,
                     bool hermitian, int bits) {
    return {plan, {indptr, indices, values}, hermitian ? Kind::kHermitian : Kind::kLu, bits};
  }

  // Makes the matrix ready to be factorised.
  Fault prepare() {
    if (!a.is_canonical()) throw Damaged();
    if (!a.is_finite()) return kNotFinite;
    bool is_hermitian = kind == Kind::kLu || a.make_hermitian(bits);
    return is_hermitian || !bits ? kNoFault : kNotHermitian;
  }

  Factoriser<Wide<T>> factorise(const Pool& pool, Store& store) const {
    Factoriser<Wide<T>> factoriser(pool, kind, a.matrix, plan.column_order.size ? &plan : nullptr, store,
                                   Use::kRefined);
    factoriser.run();
    return factoriser;
  }

  // The factors in `words`, or else new ones in `store`. There are none if the matrix is refused.
  std::optional<Factors<Wide<T>>> factors(const Pool& pool, Span<const uint32_t> words, Store& store) {
    if (auto kept = Factors<Wide<T>>::unpack(pool, words, kind, a.matrix.n)) return kept;
    if (prepare() != kNoFault) return std::nullopt;
    Factoriser<Wide<T>> factoriser = factorise(pool, store);
    return factoriser.is_regular(bits ? bits : std::numeric_limits<double>::digits)
               ? std::move(factoriser.factors)
               : std::nullopt;
  }
};

template <class T, class Real = RealOf<T>>
void decompose(const Pool& pool, bool& is_unwanted, System<T> system, Span<uint32_t> words,
               Scalar<int32_t> fault, Scalar<Real> error, Scalar<T> sign, Scalar<Real> logabsdet) {
  Store store(words);
  Header header{.positive = -1, .negative = -1};
  Determinant<Wide<T>> determinant{NAN, NAN};
  *error = INFINITY;
  *fault = is_unwanted ? kNotFinite : system.prepare();
  if (*fault == kNoFault) {
    Factoriser<Wide<T>> factoriser = system.factorise(pool, store);
    *error = factoriser.found.error;
    header.replanned = factoriser.replanned;
    if (factoriser.is_exactly_singular)
      determinant = {0, -INFINITY};
    else if (factoriser.factors)
      determinant = factoriser.factors->determinant();
    std::optional<Inertia> inertia;
    bool is_hermitian = system.kind == Kind::kHermitian;
    if (factoriser.is_regular(system.bits)) {
      factoriser.factors->pack(store, header);
      if (is_hermitian) inertia = factoriser.factors->inertia();
    } else {
      *fault = kSingular;
      if (is_hermitian) inertia = factoriser.certain_inertia(system.bits);
      store.reset();
    }
    if (inertia) {
      header.positive = inertia->positive;
      header.negative = inertia->negative;
    }
  }
  store.clear_spare();
  std::memcpy(words.data, &header, sizeof header);
  *sign = T(determinant.sign);
  *logabsdet = determinant.logarithm;
}
Register decompose_kernel("decompose", JSPARSE_TEMPLATE(decompose), kInexact);

template <class T, class Real>
struct Solution {
  Matrix<T> x, residual;
  Matrix<Real> error;
};

template <class T, class Real>
void solve_columns(const Sparse<Wide<T>>& a, const Factors<Wide<T>>& factors, bool transposed,
                   Matrix<const T> b, Range columns, Solution<T, Real> result) {
  int64_t count = columns.size(), size = b.rows * count;
  Scratch<Wide<T>> memory(3 * size);
  Wide<T>* wide_b = memory.get();
  Wide<T>* x = wide_b + size;
  Wide<T>* residual = x + size;
  auto for_cells = [&](auto f) {
    if (count == b.columns) {
      for (int64_t at = 0; at < size; ++at) f(at, at);
      return;
    }
    for (int64_t i = 0; i < b.rows; ++i)
      for (int64_t k = 0; k < count; ++k) f(i * count + k, i * b.columns + columns.begin + k);
  };
  for_cells([&](int64_t here, int64_t there) { wide_b[here] = b.data[there]; });
  Matrix<const Wide<T>> right{wide_b, b.rows, count};
  std::vector<double> errors = solve_and_refine(a, factors, transposed, right, x, residual);
  for_cells([&](int64_t here, int64_t there) { result.x.data[there] = T(x[here]); });
  if constexpr (!std::is_same_v<T, Wide<T>>) {
    for_cells([&](int64_t here, int64_t there) { x[here] = result.x.data[there]; });
    errors = find_residual(a, transposed, right, x, residual);
  }
  for_cells([&](int64_t here, int64_t there) { result.residual.data[there] = T(residual[here]); });
  using Limits = std::numeric_limits<Real>;
  // Those errors bound the ones that are asked for, which take another pass over the matrix.
  if (std::ranges::max(errors) > std::max<double>(kRefined, Limits::epsilon())) {
    Underflow underflow{Limits::min() / Limits::epsilon(), Limits::min()};
    errors = solution_errors(a, transposed, right, x, residual, underflow);
  }
  std::ranges::copy(errors, result.error.data + columns.begin);
}

template <class T, class Real = RealOf<T>>
void backsolve(const Pool& pool, bool& failed, System<T> system, Span<const uint32_t> words,
               Matrix<const T> b, bool transposed, Matrix<T> x, Matrix<T> residual, Matrix<Real> error) {
  if (failed || !b.size()) return;
  Store store({});
  auto factors = system.factors(pool, words, store);
  failed = !factors;
  if (failed) return;
  // The parts do not depend on the number of threads, so neither does the rounding.
  in_parts(pool, {0, b.columns}, b.columns < 32 ? 8 : 16, [&](Range columns) {
    solve_columns(system.a.matrix, *factors, transposed, b, columns, Solution<T, Real>{x, residual, error});
  });
}
Register backsolve_kernel("backsolve", JSPARSE_TEMPLATE(backsolve), kInexact);

template <class T>
void select_inverse(const Pool& pool, bool& failed, System<T> system, Span<const uint32_t> words,
                    Matrix<const T> directions, Span<T> result) {
  if (failed) return;
  Store store({});
  auto factors = system.prepare() == kNoFault ? system.factors(pool, words, store) : std::nullopt;
  failed = !factors;
  if (failed) return;
  const Sparse<Wide<T>>& a = system.a.matrix;
  std::vector<std::vector<Wide<T>>> wide_directions;
  for (int64_t k = 0; k < directions.rows; ++k)
    wide_directions.emplace_back(directions.row(k), directions.row(k) + a.nnz());
  auto entries = inverse_entries(pool, a, *factors, wide_directions);
  failed = !entries;
  if (failed) return;
  std::ranges::transform(*entries, result.data, [](Wide<T> z) { return T(z); });
  std::fill(result.data + a.nnz(), result.end(), T{});
}
Register select_inverse_kernel("select_inverse", JSPARSE_TEMPLATE(select_inverse), kInexact);

}  // namespace
}  // namespace jsparse
