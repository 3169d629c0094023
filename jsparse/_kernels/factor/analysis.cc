// The symbolic analysis of a factorisation. Its results have sizes that no program could know, so
// Python calls it directly. See analysis.py.
#include "factor/analysis.h"

#include <algorithm>
#include <new>
#include <numeric>
#include <utility>

#include "runtime/direct.h"

namespace jsparse {
namespace {

Graph symmetrised(int32_t n, const int32_t* indptr, const int32_t* indices) {
  int32_t nnz = indptr[n];
  Indices starts(n + 1), rows(nnz), slots(nnz);
  for (int32_t p = 0; p < nnz; ++p) ++starts[indices[p]];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (int32_t i = n; i-- > 0;)
    for (int32_t p = indptr[i]; p < indptr[i + 1]; ++p) {
      int32_t q = --starts[indices[p]];
      rows[q] = i;
      slots[q] = p;
    }
  Graph graph{{0}};
  for (Indices* array : {&graph.neighbours, &graph.slots, &graph.mirrors}) array->reserve(int64_t(nnz) + n);
  for (int32_t i = 0; i < n; ++i) {
    for (int32_t p = indptr[i], q = starts[i], diagonal = i;;) {
      int32_t across = p < indptr[i + 1] ? indices[p] : n, down = q < starts[i + 1] ? rows[q] : n;
      int32_t j = std::min({across, down, diagonal});
      if (j == n) break;
      graph.neighbours.push_back(j);
      graph.slots.push_back(across == j ? p++ : -1);
      graph.mirrors.push_back(down == j ? slots[q++] : -1);
      if (diagonal == j) diagonal = n;
    }
    graph.starts.push_back(graph.neighbours.size());
  }
  return graph;
}

Indices inverse(const Indices& order) {
  Indices position(order.size());
  for (size_t i = 0; i < order.size(); ++i) position[order[i]] = i;
  return position;
}

// Column j is the unknown order[j]. A root's parent is n.
struct EliminationTree {
  Indices order, parents, sizes;
};

// Liu's algorithm.
Indices find_parents(const Graph& graph, const Indices& order) {
  int32_t n = graph.size();
  Indices position = inverse(order), parents(n, n), ancestors(n, n);
  for (int32_t j = 0; j < n; ++j)
    for (int32_t neighbour : graph.of(order[j]))
      for (int32_t i = position[neighbour]; i < j; i = std::exchange(ancestors[i], j))
        if (ancestors[i] == n) parents[i] = j;
  return parents;
}

// Each subtree becomes a run of columns. The largest child goes first, which keeps few fronts open.
EliminationTree postordered(const Indices& order, const Indices& parents) {
  int32_t n = order.size();
  Indices sizes(n + 1, 1), largest(n + 1, -1), position(n + 1, n), free_end(n + 1, n);
  for (int32_t j = 0; j < n; ++j) {
    sizes[parents[j]] += sizes[j];
    int32_t& best = largest[parents[j]];
    if (best < 0 || sizes[j] > sizes[best]) best = j;
  }
  EliminationTree tree{Indices(n), Indices(n), Indices(n)};
  for (int32_t j = n; j-- > 0;) {
    int32_t parent = parents[j];
    if (largest[parent] == j) {
      position[j] = position[parent] - sizes[parent] + sizes[j];
    } else {
      position[j] = free_end[parent] - 1;
      free_end[parent] -= sizes[j];
    }
    int32_t at = position[j];
    free_end[j] = at;
    tree.order[at] = order[j];
    tree.parents[at] = position[parent];
    tree.sizes[at] = sizes[j];
  }
  return tree;
}

// The entries in each column of the factor, in time linear in the graph, by Gilbert, Ng and Peyton.
// A row of the factor is a subtree. It adds 1 at each of its leaves, and takes 1 away where two meet
// and above its root, so that a sum over a column's descendants counts the rows that reach it.
Indices count_columns(const Graph& graph, const EliminationTree& tree) {
  int32_t n = graph.size();
  Indices position = inverse(tree.order), counts(n + 1), last_seen(n, -1), last_leaf(n, -1), sets(n + 1);
  std::iota(sets.begin(), sets.end(), 0);
  auto common_ancestor = [&](int32_t j) {
    while (sets[j] != j) {
      sets[j] = sets[sets[j]];
      j = sets[j];
    }
    return j;
  };
  for (int32_t j = 0; j < n; ++j) {
    for (int32_t neighbour : graph.of(tree.order[j])) {
      int32_t row = position[neighbour];
      if (row < j) continue;
      int32_t seen = std::exchange(last_seen[row], j);
      if (seen > j - tree.sizes[j]) continue;
      ++counts[j];
      int32_t before = std::exchange(last_leaf[row], j);
      if (before >= 0) --counts[common_ancestor(before)];
    }
    sets[j] = tree.parents[j];
    --counts[tree.parents[j]];
  }
  for (int32_t j = 0; j < n; ++j) counts[tree.parents[j]] += counts[j];
  counts.pop_back();
  return counts;
}

// For each column, the last column of its supernode. A child joins its parent if the zeros that
// they then store cost less than a front of its own.
Indices amalgamate(const EliminationTree& tree, const Indices& counts) {
  int32_t n = counts.size();
  Indices last(n), widths(n, 1), children;
  std::vector<double> zeros(n);
  for (int32_t j = 0; j < n; ++j) {
    last[j] = j;
    children.clear();
    for (int32_t child = j - 1; child > j - tree.sizes[j]; child -= tree.sizes[child])
      children.push_back(child);
    std::sort(children.begin(), children.end(),
              [&](int32_t a, int32_t b) { return std::pair(counts[a], a) > std::pair(counts[b], b); });
    for (int32_t child : children) {
      double below = counts[child] - 1, height = widths[j] + counts[j] - 1;
      double added = widths[child] * (height - below), all = zeros[j] + zeros[child] + added;
      // Both in nanoseconds, roughly.
      double cost = all * (3 + 0.03 * (height + widths[child])), saving = 300 + 0.5 * below * below;
      if (added == 0 || cost <= saving) {
        last[child] = j;
        widths[j] += widths[child];
        zeros[j] = all;
      }
    }
  }
  for (int32_t j = n; j-- > 0;) last[j] = last[last[j]];
  return last;
}

Supernodes number_supernodes(const EliminationTree& tree, const Indices& last) {
  int32_t n = last.size();
  Supernodes result;
  Indices number(n), widths(n);
  for (int32_t j = 0; j < n; ++j) {
    ++widths[last[j]];
    if (last[j] != j) continue;
    number[j] = result.columns.size() - 1;
    result.columns.push_back(result.columns.back() + widths[j]);
  }
  Indices next = result.columns;
  result.order.resize(n);
  for (int32_t j = 0; j < n; ++j) {
    result.order[next[number[last[j]]]++] = tree.order[j];
    if (last[j] == j) result.parents.push_back(tree.parents[j] == n ? -1 : number[last[tree.parents[j]]]);
  }
  return result;
}

// A supernode's rows are those of its entries and of its children.
void find_rows(const Graph& graph, Supernodes& s) {
  int32_t n = graph.size(), count = s.parents.size();
  Indices position = inverse(s.order), seen_by(n, -1), local(n), waiting;
  for (Indices* array : {&s.entry_rows, &s.entry_columns, &s.in_panel, &s.slots, &s.mirrors})
    array->reserve((graph.neighbours.size() + n) / 2);
  for (int32_t node = 0; node < count; ++node) {
    int32_t first = s.columns[node], end = s.columns[node + 1], start = s.rows.size();
    auto add_row = [&](int32_t row) {
      if (seen_by[row] == node) return;
      seen_by[row] = node;
      s.rows.push_back(row);
    };
    for (int32_t j = first; j < end; ++j) add_row(j);
    for (int32_t j = first; j < end; ++j)
      for (int32_t p = graph.starts[s.order[j]]; p < graph.starts[s.order[j] + 1]; ++p) {
        int32_t row = position[graph.neighbours[p]];
        if (row < j) continue;
        add_row(row);
        s.entry_rows.push_back(row);
        s.entry_columns.push_back(j);
        s.slots.push_back(graph.mirrors[p]);
        s.mirrors.push_back(graph.slots[p]);
      }
    // In a postorder, the children are the latest supernodes that still wait for a parent.
    size_t others = waiting.size();
    while (others && s.parents[waiting[others - 1]] == node) --others;
    auto for_rows_of_children = [&](auto f) {
      for (int32_t child : std::span(waiting).subspan(others))
        for (int32_t p = s.row_starts[child] + s.columns[child + 1] - s.columns[child];
             p < s.row_starts[child + 1]; ++p)
          f(p);
    };
    for_rows_of_children([&](int32_t p) { add_row(s.rows[p]); });
    std::sort(s.rows.begin() + start + (end - first), s.rows.end());
    for (size_t p = start; p < s.rows.size(); ++p) local[s.rows[p]] = p - start;
    s.in_parent.resize(s.rows.size());
    for_rows_of_children([&](int32_t p) { s.in_parent[p] = local[s.rows[p]]; });
    int64_t height = s.rows.size() - start;
    for (size_t e = s.entry_starts.back(); e < s.slots.size(); ++e)
      s.in_panel.push_back((s.entry_columns[e] - first) * height + local[s.entry_rows[e]]);
    s.row_starts.push_back(s.rows.size());
    s.entry_starts.push_back(s.slots.size());
    waiting.resize(others);
    waiting.push_back(node);
  }
}

}  // namespace

Analysis analyze(int32_t n, const int32_t* indptr, const int32_t* indices, const int32_t* permutation,
                 int64_t max_entries) {
  Graph graph = symmetrised(n, indptr, indices);
  Analysis found{permutation ? Indices(permutation, permutation + n) : minimum_degree(graph)};
  EliminationTree tree = postordered(found.permutation, find_parents(graph, found.permutation));
  found.counts = count_columns(graph, tree);
  if (std::accumulate(found.counts.begin(), found.counts.end(), int64_t(0)) > max_entries) return found;
  found.supernodes = number_supernodes(tree, amalgamate(tree, found.counts));
  find_rows(graph, *found.supernodes);
  return found;
}

}  // namespace jsparse

// Hands each result of `analyze` to Python. Returns false if memory ran out.
extern "C" [[gnu::visibility("default")]] bool jsparse_analyze(int32_t n, const int32_t* indptr,
                                                               const int32_t* indices,
                                                               const int32_t* permutation,
                                                               int64_t max_entries,
                                                               jsparse::Allocate allocate) try {
  using namespace jsparse;
  auto give = [&](const char* name, const Indices& array) { hand_over(allocate, name, array); };
  Analysis found = analyze(n, indptr, indices, permutation, max_entries);
  give("permutation", found.permutation);
  give("counts", found.counts);
  if (!found.supernodes) return true;
  const Supernodes& s = *found.supernodes;
  give("order", s.order);
  give("columns", s.columns);
  give("parents", s.parents);
  give("row_starts", s.row_starts);
  give("rows", s.rows);
  give("in_parent", s.in_parent);
  give("entry_starts", s.entry_starts);
  give("entry_rows", s.entry_rows);
  give("entry_columns", s.entry_columns);
  give("in_panel", s.in_panel);
  give("slots", s.slots);
  give("mirrors", s.mirrors);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}
