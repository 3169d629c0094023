// Searches from a node: by levels, by distance, and in the order of Cuthill and McKee.
#include <bit>
#include <numeric>

#include "graph/adjacency.h"
#include "graph/negative_paths.h"
#include "runtime/binder.h"
#include "runtime/memory.h"

namespace jsparse {
namespace {

// With few edges to a node no branch could be predicted, so masks do the work.
template <class I>
void search_with_masks(const Adjacency<I>& a, I* queue, I* levels, I* predecessors) {
  using U = std::make_unsigned_t<I>;  // So that -1 is beyond every level and node.
  for (I* tail = queue + 1; queue < tail; ++queue) {
    if (tail - queue > 4) __builtin_prefetch(a.indices + a.indptr[queue[4]]);
    I i = *queue, next = levels[i] + 1;
    for (auto [p, end] = a.row(i); p < end; ++p) {
      I j = a.target(p), level = levels[j];
      *tail = j;
      tail += level < 0;
      levels[j] = I(std::min(U(level), U(next)));
      predecessors[j] = I(std::min(U(predecessors[j]), U(i | -I(U(level) < U(next)))));
    }
  }
}

// `marks` has a bit for each node, and is left as clear as it was found.
template <class I>
void sort_nodes(std::span<I> nodes, std::vector<uint64_t>& marks) {
  if (16 * nodes.size() < marks.size()) return std::sort(nodes.begin(), nodes.end());
  for (I j : nodes) marks[j / 64] |= uint64_t(1) << j % 64;
  I* to = nodes.data();
  for (size_t word = 0; word < marks.size(); ++word)
    for (uint64_t bits = std::exchange(marks[word], 0); bits; bits &= bits - 1)
      *to++ = I(64 * word + std::countr_zero(bits));
}

// With many, most lead to nodes that have been seen, so a run of them shares a branch. Each level is sorted,
// so the first to arrive is the smallest.
template <class I>
void search_in_order(const Adjacency<I> a, I* queue, I* levels, I* predecessors) {
  constexpr int kRun = 8;
  const int64_t n = a.rows;
  std::vector<uint8_t> flags(2 * n, 1);
  std::vector<uint64_t> marks(n / 64 + 1);
  uint8_t* is_new = flags.data();  // By column, so that the loop need not find the node.
  is_new[*queue] = 0;
  is_new[*queue + n] = 0;
  // A bit for each edge of a run that leads to a new node.
  auto new_among = [=](int64_t p, int64_t end) {
    unsigned bits = 0;
    if (p + kRun > a.nnz) [[unlikely]]
      return (1u << (end - p)) - 1;
#pragma GCC unroll 8
    for (int k = kRun - 1; k >= 0; --k) bits = 2 * bits + is_new[a.indices[p + k]];
    return bits & ((1u << std::min<int64_t>(end - p, kRun)) - 1);
  };
  I* tail = queue + 1;
  for (I next = 1; queue < tail; ++next) {
    for (I* last = tail; queue < last; ++queue) {
      const I i = *queue;
      for (auto [p, end] = a.row(i); p < end; p += kRun) {
        for (unsigned bits = new_among(p, end); bits; bits &= bits - 1) {
          const I j = a.target(p + std::countr_zero(bits));
          if (!is_new[j]) [[unlikely]]
            continue;
          *tail++ = j;
          is_new[j] = 0;
          is_new[j + n] = 0;
          levels[j] = next;
          predecessors[j] = i;
        }
      }
    }
    sort_nodes(std::span(queue, tail), marks);
  }
}

// A node's predecessor is its smallest neighbour in the level before.
template <class I>
void breadth_first(Adjacency<I> a, Scalar<const I> source, Span<I> levels, Span<I> predecessors) {
  if (!within(*source, a.rows)) throw Damaged();
  std::fill_n(levels.data, a.rows, I(-1));
  std::fill_n(predecessors.data, a.rows, I(-1));
  Scratch<I> queue(a.rows + 1);
  queue[0] = *source;
  levels[*source] = 0;
  if (a.nnz < 6 * a.rows)
    search_with_masks(a, queue.get(), levels.data, predecessors.data);
  else
    search_in_order(a, queue.get(), levels.data, predecessors.data);
}
Register breadth_first_kernel("breadth_first", JSPARSE_TEMPLATE(breadth_first), kIndices);

// A min-heap with four children to a parent. A node may be in it more than once.
template <class I, class T>
struct Heap {
  struct Item {
    T distance;
    I node;
  };
  Scratch<Item> items;
  int64_t size = 0;

  explicit Heap(int64_t capacity) : items(capacity + 4) {}
  void sift_up(int64_t at, Item item) {
    for (; at > 0 && item.distance < items[(at - 1) / 4].distance; at = (at - 1) / 4)
      items[at] = items[(at - 1) / 4];
    items[at] = item;
  }
  void push(Item item) { sift_up(size++, item); }
  Item pop() {
    --size;
    Item top = items[0], last = items[size];
    for (int k = 0; k < 4; ++k) items[size + k].distance = std::numeric_limits<T>::infinity();
    int64_t at = 0;
    for (int64_t child = 1; child < size; child = 4 * at + 1) {
      int64_t left = child + (items[child + 1].distance < items[child].distance);
      int64_t right = child + 2 + (items[child + 3].distance < items[child + 2].distance);
      int64_t least = left + (right - left) * (items[right].distance < items[left].distance);
      if (!(items[least].distance < last.distance)) break;
      items[at] = items[least];
      at = least;
    }
    items[at] = last;
    return top;
  }
};

template <class I, class T>
struct Paths {
  Adjacency<I> a;
  const T* weights;
  T* distances;
  I* edges;  // The slot by which each node is reached.

  // Calls reached(j) for each node that is nearer by way of i.
  template <class F>
  void relax(I i, F reached) {
    T here = distances[i];
    for (auto [p, end] = a.row(i); p < end; ++p)
      if (I j = a.target(p); here + weights[p] < distances[j]) {
        distances[j] = here + weights[p];
        edges[j] = I(p);
        reached(j);
      }
  }

  void dijkstra(I source) {
    Heap<I, T> heap(a.nnz + 1);
    heap.push({0, source});
    while (heap.size) {
      auto [distance, i] = heap.pop();
      if (distance != distances[i]) continue;
      relax(i, [&](I j) {
        heap.push({distances[j], j});
        __builtin_prefetch(a.indices + a.indptr[j]);
      });
    }
  }

  // If all edges are equally long, nodes are found in the order of their distances.
  void by_levels(I source) {
    std::vector<I> queue{source};
    for (size_t at = 0; at < queue.size(); ++at) relax(queue[at], [&](I j) { queue.push_back(j); });
  }
};

// `edges` gets the slot by which each node is reached.
template <class I, class T>
void shortest_paths(Adjacency<I> a, Span<const T> weights, Scalar<const I> start, Span<T> distances,
                    Span<I> edges) {
  Paths<I, T> paths{a, weights.data, distances.data, edges.data};
  I source = *start;
  int negative = 0, unequal = 0, undefined = 0;
  vectorised([&, w = paths.weights, size = paths.a.nnz]<int>() {
    int below = 0, other = 0, nan = 0;
    for (int64_t p = 0; p < size; ++p) {
      below |= w[p] < 0;
      other |= w[p] != w[0];
      nan |= w[p] != w[p];
    }
    negative = below;
    unequal = other;
    undefined = nan;
  });
  if (undefined || !within(source, paths.a.rows)) throw Damaged();
  std::fill_n(paths.distances, paths.a.rows, std::numeric_limits<T>::infinity());
  std::fill_n(paths.edges, paths.a.rows, I(-1));
  paths.distances[source] = 0;
  if (negative)
    NegativePaths<I, T>(paths.a, paths.weights, paths.edges).search(source, paths.distances);
  else if (unequal)
    paths.dijkstra(source);
  else
    paths.by_levels(source);
}
Register shortest_paths_kernel("shortest_paths", JSPARSE_TEMPLATE(shortest_paths), kIndices, kReals);

// Of a symmetric pattern. Starts and each node's new neighbours go by degree, then by number.
template <class I>
void cuthill_mckee(Adjacency<I> a, Span<I> order) {
  auto precedes = [&](I i, I j) { return std::pair(a.row(i).size(), i) < std::pair(a.row(j).size(), j); };
  std::vector<I> starts(a.rows);
  std::iota(starts.begin(), starts.end(), I(0));
  std::stable_sort(starts.begin(), starts.end(), precedes);
  std::vector<uint8_t> seen(a.rows);
  I *queue = order.data, *tail = order.data;
  auto enqueue = [&](I i) {
    if (seen[i]) return;
    seen[i] = 1;
    *tail++ = i;
  };
  for (I start : starts) {
    enqueue(start);
    for (; queue < tail; ++queue) {
      I* children = tail;
      for (auto [p, end] = a.row(*queue); p < end; ++p) enqueue(a.target(p));
      std::sort(children, tail, precedes);
    }
  }
}
Register cuthill_mckee_kernel("cuthill_mckee", JSPARSE_TEMPLATE(cuthill_mckee), kIndices);

}  // namespace
}  // namespace jsparse
