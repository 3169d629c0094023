// The multifrontal method, which goes from the leaves of the tree to its roots. See multifrontal.py.
#include "factor/fronts.h"
#include "runtime/binder.h"
#include "runtime/simd.h"

namespace jsparse {
namespace {

// Eliminates the first columns of a front, which leaves the Schur complement in the rest.
template <class T>
class Elimination {
 public:
  Elimination(Kind kind, const Front<T>& front)
      : Elimination(kind, false, front[0], front[opposite(kind, 0)]) {}

  // The derivative of a Cholesky elimination, whose result was `factor`.
  static Elimination tangent(ColumnMajor<T> change, ColumnMajor<T> factor) {
    return {Kind::kHermitian, true, change, factor};
  }

  void run(const Pool& pool, int64_t width, int64_t height) const {
    for (int64_t first = 0; first < width; first += kBlock) {
      Range columns{first, std::min(width, first + kBlock)};
      int64_t head = std::min(own_.stride, first + kBlock);
      panel(columns, {first, head});
      in_parts(pool, {head, own_.stride}, kBlock, [&](Range rows) { panel(columns, rows); });
      for (const auto& update : updates()) update.tiled(pool, {columns.end, height}, columns);
    }
  }

 private:
  static constexpr int64_t kBlock = 192, kNarrow = 8;

  // A finished column is (column - shift * other's column) * scale.
  struct Scaling {
    T shift, scale;
  };

  Elimination(Kind kind, bool is_tangent, ColumnMajor<T> own, ColumnMajor<T> other)
      : kind_(kind), is_tangent_(is_tangent), own_(own), other_(other) {
    char op = kind == Kind::kLu || !kIsComplex<T> ? 'T' : 'C';
    updates_[0] = {own, own, other, op};
    updates_[1] = {kind == Kind::kLu ? other : own, other, own, op};
  }

  std::span<const LowerProduct<T>> updates() const {
    return {updates_, kind_ == Kind::kLu || is_tangent_ ? 2u : 1u};
  }

  void panel(Range columns, Range rows) const {
    if (columns.size() <= kNarrow) return narrow_panel(columns, rows);
    int64_t middle = columns.begin + round_up(columns.size() / 2, kNarrow);
    panel({columns.begin, middle}, rows);
    for (const auto& update : updates())
      update.block({std::max(rows.begin, middle), rows.end}, {middle, columns.end}, {columns.begin, middle});
    panel({middle, columns.end}, rows);
  }

  void finish_diagonal(int64_t j) const {
    T& diagonal = own_(j, j);
    if (is_tangent_)
      diagonal = std::real(diagonal) / (2 * std::real(other_(j, j)));
    else if (kind_ == Kind::kHermitian)
      diagonal = std::sqrt(std::real(diagonal));
    else
      diagonal = 1;
  }

  Scaling scaling(int64_t j) const {
    T scale = kind_ == Kind::kLu ? T(1) / other_(j, j) : T(1 / std::real(other_(j, j)));
    return {is_tangent_ ? own_(j, j) : T{}, scale};
  }

  // Vectors that cross the diagonal write junk above it, which nothing below depends on.
  void narrow_panel(Range columns, Range rows) const {
    vectorised([&]<int kBytes>() {
      constexpr int64_t kLanes = kIsComplex<T> ? 1 : kBytes / sizeof(T);
      using V = Vector<T, kLanes>;
      auto scaled = [](V v, T factor) {
        if constexpr (kIsComplex<T>)
          return times(v, factor);
        else
          return v * factor;
      };
      for (int64_t j = columns.begin; j < columns.end; ++j) {
        int64_t top = std::max(rows.begin, j / kLanes * kLanes), done = j - columns.begin;
        for (LowerProduct<T> update : updates()) {
          T factors[kNarrow];
          for (int64_t k = 0; k < done; ++k) {
            T factor = update.right(j, columns.begin + k);
            factors[k] = update.op == 'C' ? conjugate(factor) : factor;
          }
          for (int64_t i = top; i < rows.end; i += kLanes) {
            V sum = load<V>(&update.target(i, j));
            for (int64_t k = 0; k < done; ++k)
              sum -= scaled(load<V>(&update.left(i, columns.begin + k)), factors[k]);
            store(&update.target(i, j), sum);
          }
        }
        bool has_diagonal = rows.begin <= j;
        if (has_diagonal) finish_diagonal(j);
        auto [shift, scale] = scaling(j);
        T diagonal = own_(j, j);
        T *column = &own_(0, j), *beside = &other_(0, j);
        if (is_tangent_)
          for (int64_t i = top; i < rows.end; i += kLanes)
            store(column + i, load<V>(column + i) - scaled(load<V>(beside + i), shift));
        for (int64_t i = top; i < rows.end; i += kLanes)
          store(column + i, scaled(load<V>(column + i), scale));
        if (has_diagonal) own_(j, j) = diagonal;
      }
    });
  }

  Kind kind_;
  bool is_tangent_;
  ColumnMajor<T> own_;
  ColumnMajor<T> other_;  // U.T for LU, and otherwise the factor.
  LowerProduct<T> updates_[2];
};

// Calls step(supernode, front, pool) on fronts that hold the sum of what their children left.
template <class T, class F>
void assemble_upward(const Tree& tree, Panels<T> out, F step) {
  std::vector<Front<T>> fronts(tree.count);
  auto open = [&](const Supernode& s, const Pool& pool) {
    if (fronts[s.number]) return;
    fronts[s.number] = Front<T>(s.height, s.height, out.triangles());
    for (int triangle = 0; triangle < out.triangles(); ++triangle) {
      ColumnMajor<T> front = fronts[s.number][triangle];
      if (s.height <= 64)
        std::fill_n(front.data, front.stride * s.height, T{});
      else
        by_columns(pool, {0, s.height}, s.height,
                   [&](int64_t j) { std::fill_n(&front(j, j), front.stride - j, T{}); });
    }
  };
  auto add_to_parent = [&](const Supernode& child, const Pool& pool) {
    Supernode parent = tree[child.parent];
    check_indices(child.in_parent, {child.width, child.height}, parent.height);
    open(parent, pool);
    for (int triangle = 0; triangle < out.triangles(); ++triangle) {
      ColumnMajor<T> from = fronts[child.number][triangle], to = fronts[parent.number][triangle];
      by_columns(pool, {child.width, child.height}, child.height, [&](int64_t j) {
        T *target = &to(0, child.in_parent[j]), *source = &from(0, j);
#pragma GCC unroll 4
        for (int64_t i = j; i < child.height; ++i) target[child.in_parent[i]] += source[i];
      });
    }
    fronts[child.number] = {};
  };
  tree.upward([&](const Supernode& s, const Pool& pool) {
    open(s, pool);
    for (int64_t child = tree.first_child[s.number]; child >= 0; child = tree.next_sibling[child])
      if (fronts[child]) add_to_parent(tree[child], pool);
    step(s, fronts[s.number], pool);
    out.store(pool, s, fronts[s.number]);
    // At once where that is safe, or a parent of many children would keep all their fronts.
    if (tree.stays_on_thread(s)) add_to_parent(s, pool);
    if (s.parent < 0) fronts[s.number] = {};
  });
}

template <class T>
void factor(const Pool& threads, TreeArrays arrays, Panels<const T> entries, int64_t n, Panels<T> out) {
  Tree tree(threads, arrays, n, out.size);
  assemble_upward(tree, out, [&](const Supernode& s, const Front<T>& front, const Pool& pool) {
    for (int triangle = 0; triangle < out.triangles(); ++triangle) {
      ColumnMajor<T> own = front[triangle];
      for (int64_t e = s.entries.begin; e < s.entries.end; ++e) {
        uint32_t place = tree.places[e] - s.panel, height = s.height;
        if (place >= s.height * s.width) throw Damaged();
        own(place % height, place / height) += entries.data[triangle * entries.size + e];
      }
    }
    Elimination<T>(out.kind, front).run(pool, s.width, s.height);
  });
}
Register factor_kernel("factor", JSPARSE_TEMPLATE(factor), kInexact);

template <class T>
void factor_tangent(const Pool& threads, TreeArrays arrays, Panels<const T> change, Panels<const T> factor,
                    int64_t n, Panels<T> out) {
  Tree tree(threads, arrays, n, out.size);
  assemble_upward(tree, out, [&](const Supernode& s, const Front<T>& front, const Pool& pool) {
    Front<T> padded(s.height, s.width);
    ColumnMajor<T> own = front[0], lower = padded[0];
    ColumnMajor<const T> given = change.of(s);
    by_columns(pool, {0, s.width}, s.height, [&](int64_t j) {
      std::copy_n(&factor.of(s)(0, j), s.height, &lower(0, j));
      std::fill(&lower(s.height, j), &lower(0, j + 1), T{});
      for (int64_t i = j; i < s.height; ++i) own(i, j) += given(i, j);
      own(j, j) += given(j, j);
    });
    Elimination<T>::tangent(own, lower).run(pool, s.width, s.height);
  });
}
Register factor_tangent_kernel("factor_tangent", JSPARSE_TEMPLATE(factor_tangent), kInexact);

template <class T>
void symmetric_product(const Pool& threads, TreeArrays arrays, Panels<const T> x, Panels<const T> y,
                       int64_t n, Panels<T> out) {
  Tree tree(threads, arrays, n, out.size);
  assemble_upward(tree, out, [&](const Supernode& s, const Front<T>& front, const Pool& pool) {
    LowerProduct<T>{front[0], x.of(s), y.of(s), 'C', 1}.tiled(pool, {0, s.height}, {0, s.width});
    LowerProduct<T>{front[0], y.of(s), x.of(s), 'C', 1}.tiled(pool, {0, s.height}, {0, s.width});
    for (int64_t j = 0; j < s.width; ++j) front[0](j, j) /= 2;
  });
}
Register symmetric_product_kernel("symmetric_product", JSPARSE_TEMPLATE(symmetric_product), kInexact);

}  // namespace
}  // namespace jsparse
