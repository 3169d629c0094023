#include "pivoting/frontal.h"

#include <numeric>

#include "pivoting/elimination.h"

namespace jsparse {
namespace {

// Even a lenient front delays this many pivots, and any factors may have this many values.
constexpr int64_t kFewDelays = 24, kFewValues = 1 << 16;

struct Outgrown {};

// A thread with little to do only slows the others down, as it waits for work.
bool is_worth_threads(const Plan& plan) { return plan.size() > 200'000; }

// Fronts up to this height are searched for zeros, and listed if those are at least half of the panels.
constexpr int64_t kTallestSparse = 100;

// The entries of a small front's panels that are not zero.
template <class T>
struct Listing {
  // Uninitialised, which an array of complex numbers would not be.
  union {
    T entries[kTallestSparse * kTallestSparse];
  };
  Place places[kTallestSparse * kTallestSparse];
  std::array<uint16_t, 2> counts;

  Listing(Kind kind, const PivotedFront<T>& front, const T* inverses) {
    ColumnMajor<T> a = front.values[0];
    int64_t count = 0, width = front.eliminated, height = front.height;
    // Each is written, and kept only if it is not zero, which takes no branch.
    auto add = [&](int64_t row, int64_t column, T value) {
      entries[count] = value;
      places[count] = {uint8_t(row), uint8_t(column)};
      count += value != T{};
    };
    for (int64_t k = 0; k < width; ++k)
      for (int64_t i = k + 1; i < height; ++i) add(i, k, a(i, k));
    counts[0] = count;
    if (kind == Kind::kLu)
      for (int64_t j = 1; j < height; ++j)
        for (int64_t k = 0; k < std::min(j, width); ++k) add(j, k, times(a(k, j), inverses[k]));
    counts[1] = count - counts[0];
  }
};

template <class T>
void fill_panels(const Pool& pool, const Block<T>& block, ColumnMajor<T> a, const T* inverses) {
  ColumnMajor<T> lower = block.panel(0), upper = block.panel(block.upper());
  by_columns(pool, {0, block.width}, block.height, [&](int64_t k) {
    std::copy(&a(k, k), &a(block.height, k), &lower(k, k));
    for (int triangle = 0; triangle < triangles_of(block.kind); ++triangle) {
      std::fill_n(&block.panel(triangle)(0, k), k, T{});
      block.panel(triangle)(k, k) = 1;
    }
  });
  if (block.kind != Kind::kLu) return;
  in_parts(pool, {0, block.width}, 32, [&](Range pivots) {
    for (int64_t j = pivots.begin + 1; j < block.height; ++j)
      for (int64_t k = pivots.begin; k < std::min(pivots.end, j); ++k)
        upper(j, k) = times(a(k, j), inverses[k]);
  });
}

template <class T>
Block<T> make_block(const Pool& pool, Kind kind, int32_t parent, const PivotedFront<T>& front,
                    const T* inverses, Store& store) {
  Block<T> block{kind, parent, int32_t(front.height), int32_t(front.eliminated), {Block<T>::kDense}};
  auto place_in_store = [&] {
    std::byte* memory = store.take(block.bytes());
    std::fill_n(memory + block.bytes() - 16, 16, std::byte{});  // The padding.
    block.data = reinterpret_cast<T*>(memory);
    std::copy_n(inverses, block.inverses().size(), block.inverses().data());
    std::copy_n(front.rows(), triangles_of(kind) * front.height, block.labels(0));
  };
  if (front.height <= kTallestSparse) {
    Listing<T> listing(kind, front, inverses);
    int64_t count = listing.counts[0] + listing.counts[1];
    if (2 * count <= triangles_of(kind) * block.area()) {
      block.counts = listing.counts;
      place_in_store();
      std::copy_n(listing.entries, count, block.entries(0));
      std::copy_n(listing.places, count, block.places(0));
      return block;
    }
  }
  place_in_store();
  fill_panels(pool, block, front.values[0], inverses);
  return block;
}

template <class T>
class Multifrontal {
 public:
  Multifrontal(const Pool& pool, Kind kind, const Plan& plan, Span<const T> values, Policy policy,
               Store& store, double shift)
      : kind_(kind),
        plan_(plan),
        tree_(pool, plan.tree, plan.column_order.size, plan.size()),
        values_(values),
        policy_(policy),
        store_(store),
        shift_(shift),
        fronts_(tree_.count),
        blocks_(tree_.count),
        allowance_(policy.growth * (plan.size() + kFewValues)) {
    int64_t n = plan.column_order.size;
    check_indices(plan.row_order.data, {0, n}, n);
    check_indices(plan.column_order.data, {0, n}, n);
    check_indices(plan.tree.rows.data, {0, plan.tree.rows.size}, n);
  }

  std::vector<Block<T>> run() && {
    tree_.upward([&](const Supernode& s, const Pool& pool) { visit(s, pool); });
    return std::move(blocks_);
  }

 private:
  // A front has the pivots that its children delayed, then its supernode's own, then the later rows.
  void visit(const Supernode& s, const Pool& pool) {
    int64_t delayed = 0;
    for_waiting_children(s, [&](const Supernode& child) { delayed += delays_of(child); });
    if (allowance_.fetch_sub((s.height + delayed) * (s.width + delayed)) <
        (s.height + delayed) * (s.width + delayed))
      throw Outgrown();
    open(s, delayed, pool);
    PivotedFront<T>& front = fronts_[s.number];
    label(s, delayed);
    int64_t next_place = 0;
    for_waiting_children(s, [&](const Supernode& child) {
      int64_t count = delays_of(child);
      add_to_parent(child, next_place, pool);
      next_place += count;
    });
    add_entries(s, front.values[0].from(delayed, delayed));

    Scratch<T> inverses(2 * front.summed);
    Pivoting pivoting{policy_.threshold, policy_.lenient ? std::max(kFewDelays, s.height) : front.summed,
                      policy_.keeps_diagonal};
    if (kind_ == Kind::kLu)
      eliminate_lu(pool, front, pivoting, inverses.get());
    else
      eliminate_ldl(pool, front, pivoting, inverses.get());
    blocks_[s.number] = make_block(pool, kind_, s.parent, front, inverses.get(), store_);

    if (s.parent < 0) {
      front = {};
    } else if (tree_.stays_on_thread(s) && !delays_of(s)) {
      // At once, or a parent of many children would keep all their fronts.
      open(tree_[s.parent], 0, pool);
      add_to_parent(s, 0, pool);
    }
  }

  template <class F>
  void for_waiting_children(const Supernode& s, F f) const {
    for (int64_t child = tree_.first_child[s.number]; child >= 0; child = tree_.next_sibling[child])
      if (fronts_[child].values) f(tree_[child]);
  }

  int64_t delays_of(const Supernode& s) const {
    return fronts_[s.number].summed - fronts_[s.number].eliminated;
  }
  int64_t top_of(int64_t column) const { return kind_ == Kind::kLu ? 0 : column; }

  // Makes room for so many delayed pivots, and keeps what the front has.
  void open(const Supernode& s, int64_t delayed, const Pool& pool) {
    PivotedFront<T>& front = fronts_[s.number];
    if (front.values && !delayed) return;
    front.height = s.height + delayed;
    front.summed = s.width + delayed;
    Front<T> old = std::exchange(front.values, Front<T>(front.height, front.height));
    ColumnMajor<T> a = front.values[0];
    if (front.height <= 64)
      std::fill_n(a.data, a.stride * front.height, T{});
    else
      by_columns(pool, {0, front.height}, front.height,
                 [&](int64_t j) { std::fill(&a(top_of(j), j), &a(0, j + 1), T{}); });
    if (!old) return;
    by_columns(pool, {0, s.height}, s.height, [&](int64_t j) {
      std::copy(&old[0](top_of(j), j), &old[0](s.height, j), &a(delayed + top_of(j), delayed + j));
    });
  }

  void label(const Supernode& s, int64_t delayed) {
    PivotedFront<T>& front = fronts_[s.number];
    front.labels.reserve(2 * front.height);
    const int32_t* row_order = kind_ == Kind::kLu ? plan_.row_order.data : plan_.column_order.data;
    for (int64_t i = 0; i < s.height; ++i) {
      front.rows()[delayed + i] = row_order[s.rows[i]];
      front.columns()[delayed + i] = plan_.column_order[s.rows[i]];
    }
  }

  // The child's delayed pivots take the parent's places from `first_place` on.
  void add_to_parent(const Supernode& child, int64_t first_place, const Pool& pool) {
    Supernode parent = tree_[child.parent];
    check_indices(child.in_parent, {child.width, child.height}, parent.height);
    PivotedFront<T>&from = fronts_[child.number], &to = fronts_[parent.number];
    int64_t delays = delays_of(child), size = from.height - from.eliminated;
    const int32_t* places = child.in_parent + child.width;
    Indices shifted;
    if (int64_t shift = to.height - parent.height) {
      shifted.resize(size);
      std::iota(shifted.begin(), shifted.begin() + delays, first_place);
      std::transform(places, places + size - delays, shifted.begin() + delays,
                     [&](int32_t i) { return i + shift; });
      places = shifted.data();
      std::copy_n(from.rows() + from.eliminated, delays, to.rows() + first_place);
      std::copy_n(from.columns() + from.eliminated, delays, to.columns() + first_place);
    }
    ColumnMajor<T> remainder = from.values[0].from(from.eliminated, from.eliminated), sum = to.values[0];
    by_columns(pool, {0, size}, size, [&](int64_t j) {
      T *target = &sum(0, places[j]), *source = &remainder(0, j);
#pragma GCC unroll 4
      for (int64_t i = top_of(j); i < size; ++i) target[places[i]] += source[i];
    });
    from = {};
  }

  // A plan for a Hermitian matrix exchanges the two rows of each 2 by 2 pivot. This undoes that.
  int64_t unexchanged(const Supernode& s, int64_t i) const {
    int32_t step = s.rows[i], row = plan_.row_order[step];
    if (row == plan_.column_order[step]) return i;
    int64_t partner = step > 0 && row == plan_.column_order[step - 1] ? i - 1 : i + 1;
    if (!within(partner, s.height)) throw Damaged();
    return partner;
  }

  void add_entries(const Supernode& s, ColumnMajor<T> a) const {
    auto add = [&](int64_t i, int64_t j, int32_t slot) {
      if (slot < 0) return;
      if (slot >= values_.size) throw Damaged();
      a(kind_ == Kind::kLu ? i : unexchanged(s, i), j) += values_[slot];
    };
    // The entries come column by column.
    int64_t j = 0;
    for (int64_t e = s.entries.begin; e < s.entries.end; ++e) {
      int64_t i = tree_.places[e] - s.panel - j * s.height;
      for (; i >= s.height && j < s.width; i -= s.height) ++j;
      if (i < 0 || j >= s.width) throw Damaged();
      add(i, j, plan_.slots.row(0)[e]);
      if (i != j) add(j, i, plan_.slots.row(1)[e]);
    }
    if (shift_ != 0)
      for (int64_t k = 0; k < s.width; ++k) a(k, k) += shift_;
  }

  Kind kind_;
  const Plan& plan_;
  Tree tree_;
  Span<const T> values_;
  Policy policy_;
  Store& store_;
  double shift_;
  std::vector<PivotedFront<T>> fronts_;
  std::vector<Block<T>> blocks_;
  std::atomic<int64_t> allowance_;  // How many more values the factors may have.
};

}  // namespace

FreshPlan::FreshPlan(const Sparse<double>& pattern, const Indices& rows, const Indices& order) {
  int32_t n = pattern.n;
  auto row_for = [&](int32_t column) { return rows.empty() ? column : rows[column]; };
  Indices indptr{0}, indices, sources;
  indptr.reserve(n + 1);
  indices.reserve(pattern.nnz());
  sources.reserve(pattern.nnz());
  for (int32_t j = 0; j < n; ++j) {
    for (int32_t p = pattern.indptr[row_for(j)]; p < pattern.indptr[row_for(j) + 1]; ++p) {
      indices.push_back(pattern.indices[p]);
      sources.push_back(p);
    }
    indptr.push_back(indices.size());
  }
  constexpr int64_t kMostValues = std::numeric_limits<int32_t>::max();
  Analysis analysis =
      analyze(n, indptr.data(), indices.data(), order.empty() ? nullptr : order.data(), kMostValues);
  if (!analysis.supernodes) throw std::bad_alloc();
  found_ = std::move(*analysis.supernodes);
  for (size_t s = 0; s < found_.parents.size(); ++s) {
    int64_t width = found_.columns[s + 1] - found_.columns[s],
            height = found_.row_starts[s + 1] - found_.row_starts[s];
    int64_t start = panel_starts_.back();
    if (start + width * height > kMostValues) throw std::bad_alloc();
    panel_starts_.push_back(start + width * height);
    for (int32_t e = found_.entry_starts[s]; e < found_.entry_starts[s + 1]; ++e) found_.in_panel[e] += start;
  }
  found_.slots.insert(found_.slots.end(), found_.mirrors.begin(), found_.mirrors.end());
  for (int32_t& slot : found_.slots) slot = slot < 0 ? slot : sources[slot];
  row_order_.resize(n);
  std::ranges::transform(found_.order, row_order_.begin(), row_for);
}

Plan FreshPlan::view() const {
  auto span = [](const Indices& x) { return Span<const int32_t>{x.data(), int64_t(x.size())}; };
  TreeArrays tree{span(found_.columns),      span(found_.row_starts), span(panel_starts_),
                  span(found_.entry_starts), span(found_.parents),    span(found_.rows),
                  span(found_.in_parent),    span(found_.in_panel)};
  return {tree, span(row_order_), span(found_.order), {found_.slots.data(), 2, tree.places.size}};
}

template <class T>
std::optional<Factors<T>> multifrontal(const Pool& pool, Kind kind, const Plan& plan, const Sparse<T>& a,
                                       const Scales& scales, Policy policy, Store& store, double shift) try {
  Scratch<T> scaled(a.nnz());
  a.each(
      [&](int32_t i, int32_t j, int32_t p) { scaled[p] = a.values[p] * scales.rows[i] * scales.columns[j]; });
  store.reset();
  const Pool one_thread;
  return Factors<T>{&pool, kind, scales,
                    Multifrontal<T>(is_worth_threads(plan) ? pool : one_thread, kind, plan,
                                    {scaled.get(), a.nnz()}, policy, store, shift)
                        .run()};
} catch (Outgrown) {
  return std::nullopt;
}

template <class T>
using Factorise = std::optional<Factors<T>>(const Pool&, Kind, const Plan&, const Sparse<T>&, const Scales&,
                                            Policy, Store&, double);
template Factorise<double> multifrontal;
template Factorise<c128> multifrontal;

}  // namespace jsparse
