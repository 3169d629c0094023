// Shortest paths where weights may be negative, by the algorithm of Goldberg and Radzik.
#pragma once

#include <cmath>

#include "graph/adjacency.h"

namespace jsparse {

// A path's length in two words. Sums round up, so only a cycle that is truly negative can shorten a path.
struct Length {
  double high, low;

  // Knuth's two-sum.
  static Length exact_sum(double a, double b) {
    double sum = a + b;
    double taken = sum - a;
    return {sum, (a - (sum - taken)) + (b - taken)};
  }

  Length operator+(double weight) const {
    Length leading = exact_sum(high, weight);
    if (!std::isfinite(leading.high)) return {leading.high, 0};
    Length trailing = exact_sum(leading.low, low);
    if (trailing.low > 0) trailing.high = std::nextafter(trailing.high, HUGE_VAL);
    return exact_sum(leading.high, trailing.high);
  }

  // A cheap test that rules out most edges. Its margin is well above what the low words can hold.
  bool plus_is_far_above(double weight, Length other) const {
    return high + weight - other.high > 0x1p-50 * (std::abs(high) + std::abs(weight));
  }

  bool operator<(Length other) const { return high < other.high || (high == other.high && low < other.low); }
};

// Bellman and Ford's passes. A queue settles most graphs in a few, at the least cost. After those, each pass
// takes an order that carries an improvement down a whole chain, and one is enough for an acyclic graph.
template <class I, class T>
class NegativePaths {
 public:
  NegativePaths(const Adjacency<I>& a, const T* weights, I* edges)
      : a(a),
        weights(weights),
        edges(edges),
        lengths(a.rows, {INFINITY, 0}),
        parents(a.rows, -1),
        pending(a.rows),
        listed(a.rows) {}

  // Throws at a negative cycle. One soon shows among the parents, long before the passes run out.
  void search(I source, T* distances) {
    lengths[source] = {0, 0};
    pending[source] = true;
    improved = {source};
    for (int64_t pass = 0, work = 0; !improved.empty(); ++pass) {
      if (pass > a.rows) throw Damaged();
      if (relaxed < kCheapPasses * a.work())
        list_improved();
      else
        list_affected();
      work += std::ssize(postorder);
      relax_listed();
      if (work < a.rows) continue;
      if (parents_have_cycle()) throw Damaged();
      work = 0;
    }
    for (int64_t i = 0; i < a.rows; ++i) distances[i] = T(lengths[i].high);
  }

 private:
  static constexpr int64_t kCheapPasses = 6;

  struct Visit {
    I node, slot;
  };

  const Adjacency<I>& a;
  const T* weights;
  I* edges;  // The slot by which each node is reached.
  std::vector<Length> lengths;
  std::vector<I> parents, improved;
  std::vector<I> postorder;      // The nodes of this pass, the first of them last.
  std::vector<uint8_t> pending;  // Whether a node has improved since its edges were last relaxed.
  std::vector<uint8_t> listed;
  std::vector<Visit> path;
  int64_t relaxed = 0;  // Edges, counting repeats.

  bool improves_a_neighbor(I i) const {
    for (auto [p, end] = a.row(i); p < end; ++p)
      if (lengths[i] + weights[p] < lengths[a.target(p)]) return true;
    return false;
  }

  void list_improved() {
    postorder.assign(improved.rbegin(), improved.rend());
    improved.clear();
  }

  void list_affected() {
    for (I i : improved) {
      if (!pending[i] || listed[i]) continue;
      if (improves_a_neighbor(i))
        list_from(i);
      else
        pending[i] = false;
    }
    improved.clear();
  }

  // A depth-first search along the edges whose ends would improve if their starts did.
  void list_from(I root) {
    auto enter = [&](I i) {
      listed[i] = true;
      path.push_back({i, a.indptr[i]});
    };
    enter(root);
    while (!path.empty()) {
      auto [i, p] = path.back();
      I end = a.indptr[i + 1];
      while (p < end && (listed[a.target(p)] || lengths[a.target(p)] < lengths[i] + weights[p])) ++p;
      if (p < end) {
        path.back().slot = p + 1;
        enter(a.target(p));
      } else {
        postorder.push_back(i);
        path.pop_back();
      }
    }
  }

  void relax_listed() {
    for (; !postorder.empty(); postorder.pop_back()) {
      I i = postorder.back();
      listed[i] = false;
      if (!pending[i]) continue;
      pending[i] = false;
      relax(i);
    }
  }

  void relax(I i) {
    Length here = lengths[i];
    relaxed += a.row(i).size();
    for (auto [p, end] = a.row(i); p < end; ++p) {
      I j = a.target(p);
      if (here.plus_is_far_above(weights[p], lengths[j])) continue;
      Length offer = here + weights[p];
      if (!(offer < lengths[j])) continue;
      lengths[j] = offer;
      parents[j] = i;
      edges[j] = I(p);
      if (!pending[j]) improved.push_back(j);
      pending[j] = true;
    }
  }

  bool parents_have_cycle() const {
    std::vector<I> walk(a.rows, -1);
    for (I start = 0; start < a.rows; ++start) {
      I i = start;
      for (; i >= 0 && walk[i] < 0; i = parents[i]) walk[i] = start;
      if (i >= 0 && walk[i] == start) return true;
    }
    return false;
  }
};

}  // namespace jsparse
