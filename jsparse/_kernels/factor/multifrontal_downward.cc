// Recurrences that go from the roots of the tree to its leaves, on fronts that are filled above the diagonal
// too. See multifrontal.py.
#include <atomic>

#include "factor/recurrence.h"
#include "runtime/binder.h"

namespace jsparse {
namespace {

// Calls step(supernode, front, pool) on fronts that hold `given` in the supernode's columns, and
// their part of the parent's front in the later rows and columns.
template <class T, class F>
void gather_downward(const Tree& tree, Panels<const T> given, F step) {
  std::vector<Front<T>> fronts(tree.count);
  std::vector<std::atomic<int32_t>> readers(tree.count);
  tree.downward([&](const Supernode& s, const Pool& pool) {
    Front<T> front(s.height, s.height, given.triangles());
    if (s.parent >= 0) check_indices(s.in_parent, {s.width, s.height}, tree[s.parent].height);
    for (int triangle = 0; triangle < given.triangles(); ++triangle) {
      ColumnMajor<T> own = front[triangle], above = s.parent < 0 ? own : fronts[s.parent][triangle];
      by_columns(pool, {0, s.height}, s.height, [&](int64_t j) {
        if (j < s.width) {
          std::copy_n(&given.of(s, triangle)(0, j), s.height, &own(0, j));
          return;
        }
        T *target = &own(0, j), *source = &above(0, s.in_parent[j]);
#pragma GCC unroll 4
        for (int64_t i = s.width; i < s.height; ++i) target[i] = source[s.in_parent[i]];
      });
    }
    if (s.parent >= 0) {
      int32_t still_to_read = --readers[s.parent];
      if (still_to_read == 0) fronts[s.parent] = {};
    }
    step(s, front, pool);
    int32_t children = 0;
    for (int64_t child = tree.first_child[s.number]; child >= 0; child = tree.next_sibling[child]) ++children;
    readers[s.number] = children;
    if (children) fronts[s.number] = std::move(front);
  });
}

template <class T>
void takahashi(const Pool& threads, TreeArrays arrays, Panels<const T> given, Panels<const T> factor,
               int64_t n, Panels<T> out) {
  Tree tree(threads, arrays, n, out.size);
  gather_downward(tree, given, [&](const Supernode& s, const Front<T>& front, const Pool& pool) {
    Recurrence<T>{front, factor, s, pool}.solve({0, s.width}, s.height);
    out.store(pool, s, front);
  });
}
Register takahashi_kernel("takahashi", JSPARSE_TEMPLATE(takahashi), kInexact);

template <class T>
void hermitian_product(const Pool& threads, TreeArrays arrays, Panels<const T> y, Panels<const T> x,
                       int64_t n, Panels<T> out) {
  Tree tree(threads, arrays, n, out.size);
  gather_downward(tree, y, [&](const Supernode& s, const Front<T>& front, const Pool& pool) {
    Range rows{0, s.height}, columns{0, s.width};
    in_parts(pool, rows, kTile, [&](Range part) { mirror(front, Kind::kHermitian, part, columns); });
    for (int64_t j = 0; j < s.width; ++j) front[0](j, j) = std::real(front[0](j, j));
    Front<T> product(s.height, s.width);
    std::fill_n(product[0].data, product[0].stride * s.width, T{});
    in_parts(pool, rows, kTile, [&](Range part) {
      LowerProduct<T>{product[0], front[0], x.of(s), 'N', 1}.block(part, columns, rows);
    });
    out.store(pool, s, product);
  });
}
Register hermitian_product_kernel("hermitian_product", JSPARSE_TEMPLATE(hermitian_product), kInexact);

}  // namespace
}  // namespace jsparse
