// Connected components and spanning forests.
#include <numeric>

#include "graph/adjacency.h"
#include "runtime/binder.h"
#include "runtime/memory.h"

namespace jsparse {
namespace {

// Union-find, in which each set's root is its smallest node.
template <class I>
struct Forest {
  I* parent;

  Forest(I* parent, int64_t n) : parent(parent) { std::iota(parent, parent + n, I(0)); }
  I root(I i) {
    while (parent[i] != i) {
      parent[i] = parent[parent[i]];
      i = parent[i];
    }
    return i;
  }
  // Of two roots, the one that stays.
  I join(I a, I b) {
    parent[std::max(a, b)] = std::min(a, b);
    return std::min(a, b);
  }
};

// From nodes that each point to an earlier one of their component, or else to themselves.
template <class I>
void number_components(I* labels, int64_t n) {
  I count = 0;
  for (int64_t i = 0; i < n; ++i) labels[i] = labels[i] == i ? count++ : labels[labels[i]];
}

template <class I>
void weak_components(Adjacency<I> a, Span<I> labels) {
  Forest<I> forest(labels.data, a.rows);
  for (int64_t i = 0; i < a.rows; ++i) {
    I root = forest.root(I(i));
    for (auto [p, end] = a.row(i); p < end; ++p)
      if (I j = forest.parent[a.target(p)]; j != root) root = forest.join(root, forest.root(j));
  }
  number_components(forest.parent, a.rows);
}
Register weak_components_kernel("weak_components", JSPARSE_TEMPLATE(weak_components), kIndices);

// Tarjan's algorithm, with its own stack.
template <class I>
void strong_components(Adjacency<I> a, Span<I> labels) {
  constexpr I kUnseen = -1, kDone = std::numeric_limits<I>::max();
  struct Visit {
    I node, slot, low;
  };
  Scratch<Visit> path(a.rows);  // The visits that wait for the present one.
  Scratch<I> open(a.rows);
  std::vector<I> place(a.rows, kUnseen);  // A node's place among the open ones.
  I waiting = 0, opened = 0;
  auto enter = [&](I i) {
    place[i] = opened;
    open[opened] = i;
    return Visit{i, a.indptr[i], opened++};
  };
  auto close = [&](I first) {
    I smallest = *std::min_element(open.get() + first, open.get() + opened);
    for (; opened > first; --opened) {
      labels[open[opened - 1]] = smallest;
      place[open[opened - 1]] = kDone;
    }
  };
  for (I start = 0; start < a.rows; ++start) {
    if (place[start] != kUnseen) continue;
    for (Visit now = enter(start);;) {
      const I end = a.indptr[now.node + 1];
      for (; now.slot < end && place[a.target(now.slot)] != kUnseen; ++now.slot)
        now.low = std::min(now.low, place[a.target(now.slot)]);
      if (now.slot < end) {
        path[waiting++] = {now.node, I(now.slot + 1), now.low};
        now = enter(a.target(now.slot));
        continue;
      }
      const I low = now.low;
      if (low == place[now.node]) close(low);
      if (!waiting) break;
      now = path[--waiting];
      now.low = std::min(now.low, low);
    }
  }
  number_components(labels.data, a.rows);
}
Register strong_components_kernel("strong_components", JSPARSE_TEMPLATE(strong_components), kIndices);

// Kruskal's algorithm. The keys are unsigned, and sort as the weights do.
template <class I, class U>
void spanning_forest(Adjacency<I> a, Span<const U> keys, Span<uint8_t> taken) {
  struct Edge {
    U key;
    I slot, from;
  };
  Scratch<Edge> first(a.nnz), second(a.nnz);
  Edge *edges = first.get(), *spare = second.get();
  U varying = 0;
  for_each_entry(a, {0, a.rows}, [&](int64_t p, I i, I) {
    edges[p] = {keys[p], I(p), i};
    varying |= keys[p] ^ keys[0];
  });
  // A stable radix sort, by the digits that differ.
  constexpr int kBits = 11, kMask = (1 << kBits) - 1;
  for (int shift = 0; shift < 8 * int(sizeof(U)); shift += kBits) {
    if (!(varying >> shift & kMask)) continue;
    std::vector<int64_t> starts(kMask + 2);
    for (int64_t p = 0; p < a.nnz; ++p) ++starts[(edges[p].key >> shift & kMask) + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (int64_t p = 0; p < a.nnz; ++p) spare[starts[edges[p].key >> shift & kMask]++] = edges[p];
    std::swap(edges, spare);
  }
  Scratch<I> parents(a.rows);
  Forest<I> forest(parents.get(), a.rows);
  std::fill_n(taken.data, taken.size, 0);
  for (int64_t p = 0; p < a.nnz; ++p) {
    I i = forest.root(edges[p].from);
    I j = forest.root(a.target(edges[p].slot));
    if (i == j) continue;
    forest.join(i, j);
    taken[edges[p].slot] = 1;
  }
}
Register spanning_forest_kernel("spanning_forest", JSPARSE_TEMPLATE(spanning_forest), kIndices, kWords);

}  // namespace
}  // namespace jsparse
