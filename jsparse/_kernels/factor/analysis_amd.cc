// The approximate minimum degree ordering, after Amestoy, Davis and Duff (1996).
//
// Eliminating a variable joins its neighbours in a clique. The quotient graph keeps that clique as a list
// of members, an element, and so never outgrows the matrix. The assembly tree is not postordered here,
// since the analysis does that for every ordering.
#include <bit>
#include <cmath>
#include <numeric>

#include "factor/analysis.h"
#include "runtime/arrays.h"
#include "runtime/memory.h"

namespace jsparse {
namespace {

constexpr int32_t kNone = -1;

// The variables of each degree. Ties go to the latest, which keeps the elimination in one place.
class DegreeQueue {
 public:
  explicit DegreeQueue(int32_t n) : heads_(n, kNone), links_(n) {}

  void insert(int32_t i, int32_t degree) {
    int32_t next = std::exchange(heads_[degree], i);
    links_[i] = {kNone, next};
    if (next != kNone) links_[next].previous = i;
    least_ = std::min(least_, degree);
  }

  void remove(int32_t i, int32_t degree) {
    auto [previous, next] = links_[i];
    if (previous == kNone)
      heads_[degree] = next;
    else
      links_[previous].next = next;
    if (next != kNone) links_[next].previous = previous;
  }

  int32_t pop() {
    while (heads_[least_] == kNone) ++least_;
    int32_t i = heads_[least_];
    remove(i, least_);
    return i;
  }

 private:
  struct Link {
    int32_t previous, next;
  };
  Indices heads_;
  std::vector<Link> links_;
  int32_t least_ = 0;
};

class QuotientGraph {
 public:
  explicit QuotientGraph(const Graph& graph)
      : n_(graph.size()),
        capacity_(int64_t(graph.neighbours.size()) + n_),
        variables_(n_),
        elements_(n_),
        adjacent_(graph.neighbours.size()),
        members_(capacity_),
        queue_(n_),
        rings_(n_),
        is_neighbour_(n_),
        is_element_(n_) {
    std::iota(rings_.begin(), rings_.end(), 0);
    order_.reserve(n_);
    set_dense_aside(graph);
    copy_edges(graph);
  }

  Indices order() && {
    for (; remaining_; ++newest_) {
      form_element(queue_.pop());
      weigh_overlaps();
      update_members();
      merge_indistinguishable();
      requeue_members();
    }
    order_.insert(order_.end(), dense_.begin(), dense_.end());
    return std::move(order_);
  }

 private:
  static constexpr int32_t kGone = std::numeric_limits<int32_t>::max();

  // A supervariable: `weight` unknowns with the same adjacency, which are eliminated together.
  struct Variable {
    int32_t start, neighbours, elements;  // Its part of `adjacent_` lists the neighbours first.
    int32_t weight, degree;               // The degree bounds the weight of all others that it is joined to.
    int32_t latest;  // The latest element that it joined, or kGone once eliminated, merged or set aside.
  };

  // Elements are numbered as they form.
  struct Element {
    int64_t start;
    int32_t size, weight;     // Its part of `members_` may still list variables that are gone.
    int32_t outside, met_by;  // The weight that it does not share with element `met_by`. 0 once absorbed.
  };

  struct Candidate {
    int32_t variable;
    uint32_t hash;
    int32_t next;  // In its bucket.
  };

  std::span<int32_t> neighbours_of(const Variable& v) const {
    return {adjacent_.get() + v.start, size_t(v.neighbours)};
  }
  std::span<int32_t> elements_of(const Variable& v) const {
    return {adjacent_.get() + v.start + v.neighbours, size_t(v.elements)};
  }
  std::span<int32_t> members_of(const Element& e) const { return {members_.get() + e.start, size_t(e.size)}; }

  // A dense row would be scanned at almost every step, only to be eliminated last anyway.
  void set_dense_aside(const Graph& graph) {
    if (graph.starts[0] < 0 || !std::ranges::is_sorted(graph.starts) ||
        size_t(graph.starts[n_]) > graph.neighbours.size())
      throw Damaged{};
    int32_t max_neighbours = 10 * std::sqrt(double(n_));
    for (int32_t i = 0; i < n_; ++i) {
      bool is_dense = graph.starts[i + 1] - graph.starts[i] > max_neighbours;
      variables_[i] = {graph.starts[i], 0, 0, 1, 0, is_dense ? kGone : kNone};
      if (is_dense) dense_.push_back(i);
    }
    remaining_ = n_ - dense_.size();
  }

  void copy_edges(const Graph& graph) {
    for (int32_t i = 0; i < n_; ++i) {
      Variable& v = variables_[i];
      if (v.latest == kGone) continue;
      for (int32_t p = graph.starts[i]; p < graph.starts[i + 1]; ++p) {
        int32_t j = graph.neighbours[p];
        if (!within(j, n_)) throw Damaged{};
        if (j != i && variables_[j].latest != kGone) adjacent_[v.start + v.neighbours++] = j;
      }
      v.degree = std::min(v.neighbours, remaining_ - 1);
      queue_.insert(i, v.degree);
    }
  }

  void eliminate(int32_t i) {
    variables_[i].latest = kGone;
    remaining_ -= variables_[i].weight;
    int32_t j = i;
    do {
      order_.push_back(j);
      j = rings_[j];
    } while (j != i);
  }

  // Each member that is kept stands for a different edge of the matrix, so this leaves room for n more.
  void compact_members() {
    used_ = 0;
    for (Element& e : std::span(elements_.get(), newest_)) {
      if (!e.outside) continue;
      std::memmove(members_.get() + used_, members_.get() + e.start, e.size * sizeof(int32_t));
      e.start = used_;
      used_ += e.size;
    }
  }

  // The newest element is all that the pivot is joined to. It absorbs the pivot's own elements.
  void form_element(int32_t pivot) {
    if (used_ + remaining_ > capacity_) compact_members();
    eliminate(pivot);
    int32_t size = 0;
    auto join = [&](int32_t i) {
      Variable& v = variables_[i];
      if (v.latest >= newest_) return;
      v.latest = newest_;
      members_[used_ + size++] = i;
      queue_.remove(i, v.degree);
    };
    // This order breaks later ties. The oldest first would fill a 9-point grid a fifth more.
    std::span<int32_t> absorbed = elements_of(variables_[pivot]);
    for (auto e = absorbed.rbegin(); e != absorbed.rend(); ++e) {
      if (!elements_[*e].outside) continue;
      elements_[*e].outside = 0;
      for (int32_t i : members_of(elements_[*e])) join(i);
    }
    for (int32_t i : neighbours_of(variables_[pivot])) join(i);
    elements_[newest_] = {used_, size, 0, 0, kNone};
  }

  // Finds `outside` for each element that shares a member with the newest. One that has nothing outside
  // is thereby absorbed too, which is aggressive absorption.
  void weigh_overlaps() {
    int32_t newest = newest_;
    for (int32_t i : members_of(elements_[newest])) {
      int32_t weight = variables_[i].weight;
      for (int32_t e : elements_of(variables_[i])) {
        Element& other = elements_[e];
        if (!other.outside) continue;
        other.outside = (other.met_by == newest ? other.outside : other.weight) - weight;
        other.met_by = newest;
      }
    }
  }

  // Drops from each member's lists what the newest element covers, and bounds its degree outside that.
  void update_members() {
    int32_t newest = newest_;
    candidates_.clear();
    for (int32_t i : members_of(elements_[newest])) {
      Variable& v = variables_[i];
      int32_t* list = adjacent_.get() + v.start;
      int32_t kept = 0;
      int64_t outside = 0;
      uint32_t hash = 0;
      for (int32_t j : neighbours_of(v))
        if (variables_[j].latest < newest) {
          outside += variables_[j].weight;
          hash += j;
          list[kept++] = j;
        }
      int32_t neighbours = kept;
      for (int32_t e : elements_of(v))
        if (elements_[e].outside) {
          outside += elements_[e].outside;
          hash += e;
          list[kept++] = e;
        }
      // In a symmetric graph it has lost the pivot or one of its elements, which leaves room for the newest.
      if (kept == v.neighbours + v.elements) throw Damaged{};
      if (!kept) {  // Mass elimination: it would add no fill.
        eliminate(i);
        continue;
      }
      list[kept++] = newest;
      v.neighbours = neighbours;
      v.elements = kept - neighbours;
      v.degree = std::min<int64_t>(v.degree, outside);
      candidates_.push_back({i, hash, kNone});
    }
  }

  void flag_adjacent(const Variable& v, bool flag) {
    for (int32_t j : neighbours_of(v)) is_neighbour_[j] = flag;
    for (int32_t e : elements_of(v)) is_element_[e] = flag;
  }

  bool have_same_adjacency(const Variable& a, const Variable& b) {
    if (a.neighbours != b.neighbours || a.elements != b.elements) return false;
    flag_adjacent(a, true);
    bool same = std::ranges::all_of(neighbours_of(b), [&](int32_t j) { return is_neighbour_[j]; }) &&
                std::ranges::all_of(elements_of(b), [&](int32_t e) { return is_element_[e]; });
    flag_adjacent(a, false);
    return same;
  }

  // Only members of the newest element can have become alike, so a table of their size will do.
  void merge_indistinguishable() {
    if (candidates_.size() < 2) return;
    int bits = std::bit_width(candidates_.size()) + 1;
    buckets_.assign(size_t(1) << bits, kNone);
    for (size_t c = 0; c < candidates_.size(); ++c) {
      auto& [i, hash, next] = candidates_[c];
      int32_t& head = buckets_[hash * 0x9E3779B9u >> (32 - bits)];
      int32_t twin = head;
      while (twin != kNone && !(candidates_[twin].hash == hash &&
                                have_same_adjacency(variables_[candidates_[twin].variable], variables_[i])))
        twin = candidates_[twin].next;
      if (twin == kNone)
        next = std::exchange(head, c);
      else
        merge(candidates_[twin].variable, i);
    }
  }

  void merge(int32_t into, int32_t i) {
    variables_[into].weight += variables_[i].weight;
    variables_[i].latest = kGone;
    std::swap(rings_[into], rings_[i]);
  }

  // Only now is the newest element's weight known, which completes its members' degrees.
  void requeue_members() {
    Element& e = elements_[newest_];
    int32_t size = 0, weight = 0;
    for (int32_t i : members_of(e))
      if (variables_[i].latest != kGone) {
        members_[e.start + size++] = i;
        weight += variables_[i].weight;
      }
    e.size = size;
    e.weight = weight;
    e.outside = weight;
    used_ += size;
    for (int32_t i : members_of(e)) {
      Variable& v = variables_[i];
      v.degree = std::min(v.degree, remaining_ - weight) + weight - v.weight;
      queue_.insert(i, v.degree);
    }
  }

  int32_t n_, remaining_ = 0, newest_ = 0;
  int64_t capacity_, used_ = 0;  // Of `members_`.
  Scratch<Variable> variables_;
  Scratch<Element> elements_;
  Scratch<int32_t> adjacent_, members_;
  DegreeQueue queue_;
  Indices rings_;  // The unknowns of each supervariable form a cycle.
  Indices order_, dense_, buckets_;
  std::vector<Candidate> candidates_;
  std::vector<uint8_t> is_neighbour_, is_element_;
};

}  // namespace

Indices minimum_degree(const Graph& graph) { return QuotientGraph(graph).order(); }

}  // namespace jsparse
