// Substitution with a supernodal factor.
#include "factor/fronts.h"
#include "factor/substitution.h"
#include "runtime/binder.h"

namespace jsparse {
namespace {

template <class T>
struct Sweep {
  static constexpr int64_t kColumnsInTask = 64;
  const Tree& tree;
  Panels<const T> factor;
  int triangle;
  const T* b;
  T* x;
  int64_t n, count;  // The rows and columns of b and x.

  void store(const Supernode& s, ColumnMajor<T> block) const {
    for (int64_t k = 0; k < count; ++k)
      for (int64_t i = 0; i < s.width; ++i) x[(s.first + i) * count + k] = block(i, k);
  }

  // Each supernode hands its parent what it takes from the later rows, so no two threads share one.
  void upward() const {
    std::vector<Front<T>> blocks(tree.count);
    auto open = [&](const Supernode& s) {
      if (blocks[s.number]) return blocks[s.number][0];
      blocks[s.number] = Front<T>(s.height, count);
      ColumnMajor<T> block = blocks[s.number][0];
      std::fill_n(block.data, block.stride * count, T{});
      for (int64_t k = 0; k < count; ++k)
        for (int64_t i = 0; i < s.width; ++i) block(i, k) = b[(s.first + i) * count + k];
      return block;
    };
    auto add_to_parent = [&](const Supernode& child) {
      check_indices(child.in_parent, {child.width, child.height}, tree[child.parent].height);
      ColumnMajor<T> from = blocks[child.number][0], to = open(tree[child.parent]);
      for (int64_t k = 0; k < count; ++k)
        for (int64_t i = child.width; i < child.height; ++i) to(child.in_parent[i], k) += from(i, k);
      blocks[child.number] = {};
    };
    tree.upward([&](const Supernode& s, const Pool& pool) {
      ColumnMajor<T> block = open(s);
      for (int64_t child = tree.first_child[s.number]; child >= 0; child = tree.next_sibling[child])
        if (blocks[child]) add_to_parent(tree[child]);
      in_parts(pool, {0, count}, kColumnsInTask, [&](Range part) {
        forward(factor.of(s, triangle), s.width, s.height, block.from(0, part.begin), part.size());
      });
      store(s, block);
      if (tree.stays_on_thread(s)) add_to_parent(s);
      if (s.parent < 0) blocks[s.number] = {};
    });
  }

  void downward() const {
    tree.downward([&](const Supernode& s, const Pool& pool) {
      check_indices(s.rows, {s.width, s.height}, n);
      Front<T> memory(s.height, count);
      ColumnMajor<T> block = memory[0];
      for (int64_t k = 0; k < count; ++k) {
        for (int64_t i = 0; i < s.width; ++i) block(i, k) = b[(s.first + i) * count + k];
        for (int64_t i = s.width; i < s.height; ++i) block(i, k) = x[s.rows[i] * count + k];
      }
      in_parts(pool, {0, count}, kColumnsInTask, [&](Range part) {
        backward(factor.of(s, triangle), s.width, s.height, block.from(0, part.begin), part.size());
      });
      store(s, block);
    });
  }
};

// Solves with one triangle of the factor, or with its transpose.
template <class T>
void sweep(const Pool& pool, TreeArrays arrays, Panels<const T> factor, Matrix<const T> b, int triangle,
           bool transposed, Matrix<T> x) {
  if (!b.size()) return;
  Tree tree(pool, arrays, b.rows, factor.size, b.columns);
  Sweep<T> substitution{tree, factor, triangle, b.data, x.data, b.rows, b.columns};
  if (transposed)
    substitution.downward();
  else
    substitution.upward();
}
Register sweep_kernel("sweep", JSPARSE_TEMPLATE(sweep), kInexact);

}  // namespace
}  // namespace jsparse
