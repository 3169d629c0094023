// Substitution with a supernodal factor.
#include "factor/fronts.h"
#include "runtime/binder.h"
#include "runtime/simd.h"

namespace jsparse {
namespace {

// Up to this many right-hand sides, or this many rows, a matrix product costs more than it saves.
constexpr int64_t kFew = 4, kNarrow = 8;

// Where to cut a panel into a triangle and the block below it. One that is a triangle already is halved.
int64_t head_of(int64_t width, int64_t height) {
  return width < height ? width : round_up(width / 2, kNarrow);
}

// Takes kCount columns of `lower`, from column j, out of x.
template <int kCount, class T>
JSPARSE_INLINE void forward_columns(ColumnMajor<const T> lower, int64_t j, int64_t height, T* __restrict x) {
  T solved[kCount];
  for (int k = 0; k < kCount; ++k) {
    solved[k] = times(x[j + k], T(1) / lower(j + k, j + k));
    x[j + k] = solved[k];
    for (int i = k + 1; i < kCount; ++i) x[j + i] -= times(lower(j + i, j + k), solved[k]);
  }
  for (int64_t i = j + kCount; i < height; ++i) {
    T sum = x[i];
    for (int k = 0; k < kCount; ++k) sum -= times(lower(i, j + k), solved[k]);
    x[i] = sum;
  }
}

// Solves for the kCount unknowns from j on, given the later ones.
template <int kCount, int kBytes, class T>
JSPARSE_INLINE void backward_columns(ColumnMajor<const T> lower, int64_t j, int64_t height, T* x) {
  T sums[kCount] = {};
  int64_t i = j + kCount;
  if constexpr (!kIsComplex<T>) {
    constexpr int kLanes = std::max<int>(4, kBytes / sizeof(T));
    using V = Vector<T, kLanes>;
    V lanes[4] = {};
    for (; i + kLanes <= height; i += kLanes)
      for (int k = 0; k < kCount; ++k) lanes[k] += load<V>(&lower(i, j + k)) * load<V>(x + i);
    auto totals = sum_each<T, kLanes>(lanes[0], lanes[1], lanes[2], lanes[3]);
    for (int k = 0; k < kCount; ++k) sums[k] = totals[k];
  }
  for (; i < height; ++i)
    for (int k = 0; k < kCount; ++k) sums[k] += times(lower(i, j + k), x[i]);
  for (int k = kCount; k-- > 0;) {
    for (int m = k + 1; m < kCount; ++m) sums[k] += times(lower(j + m, j + k), x[j + m]);
    x[j + k] = times(x[j + k] - sums[k], T(1) / lower(j + k, j + k));
  }
}

// Solves for the first `width` of the `height` rows of x, and takes them out of the others.
template <class T>
void forward(ColumnMajor<const T> lower, int64_t width, int64_t height, ColumnMajor<T> x, int64_t columns) {
  if (columns > kFew && height > kNarrow) {
    int64_t head = head_of(width, height);
    forward(lower, head, head, x, columns);
    gemm<T>(height - head, columns, head, -1, lower.from(head, 0), 'N', x, 'N', x.from(head, 0));
    if (head < width) forward(lower.from(head, head), width - head, height - head, x.from(head, 0), columns);
    return;
  }
  vectorised([=]<int>() {
    int64_t j = 0;
    for (; j + 4 <= width; j += 4)
      for (int64_t k = 0; k < columns; ++k) forward_columns<4>(lower, j, height, &x(0, k));
    for (; j < width; ++j)
      for (int64_t k = 0; k < columns; ++k) forward_columns<1>(lower, j, height, &x(0, k));
  });
}

// Solves with the transpose for the first `width` of the `height` rows of x, given the others.
template <class T>
void backward(ColumnMajor<const T> lower, int64_t width, int64_t height, ColumnMajor<T> x, int64_t columns) {
  if (columns > kFew && height > kNarrow) {
    int64_t head = head_of(width, height);
    if (head < width) backward(lower.from(head, head), width - head, height - head, x.from(head, 0), columns);
    gemm<T>(head, columns, height - head, -1, lower.from(head, 0), 'T', x.from(head, 0), 'N', x);
    return backward(lower, head, head, x, columns);
  }
  vectorised([=]<int kBytes>() {
    int64_t j = width;
    for (; j % 4; --j)
      for (int64_t k = 0; k < columns; ++k) backward_columns<1, kBytes>(lower, j - 1, height, &x(0, k));
    for (; j > 0; j -= 4)
      for (int64_t k = 0; k < columns; ++k) backward_columns<4, kBytes>(lower, j - 4, height, &x(0, k));
  });
}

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
