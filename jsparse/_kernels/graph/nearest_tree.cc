// The search down a k-d tree, for few dimensions.
#include "graph/nearest.h"

namespace jsparse {
namespace {

// kDims is 0 for any number of dimensions.
template <int kDims, bool kPeriodic>
struct Descent {
  const KdForest& forest;
  const double *periods, *query;
  Nearest& nearest;

  int64_t dims() const { return kDims ? kDims : forest.dims(); }

  double gap_to_point(int64_t place, int64_t axis) const {
    double direct = std::abs(forest.point(0)[place * dims() + axis] - query[axis]);
    return kPeriodic ? std::min(direct, periods[axis] - direct) : direct;
  }

  double square_to_point(int64_t place) const {
    double sum = 0;
    for (int64_t axis = 0; axis < dims(); ++axis)
      sum += gap_to_point(place, axis) * gap_to_point(place, axis);
    return sum;
  }

  bool offer(int64_t place, double square) const {
    auto gap = [&](int64_t axis) { return gap_to_point(place, axis); };
    return nearest.offer(forest.number(place), square, dims(), gap);
  }

  double square_to_box(int64_t node) const {
    const double *low = forest.low_corner(node), *high = forest.high_corner(node);
    double sum = 0;
    for (int64_t axis = 0; axis < dims(); ++axis) {
      double x = query[axis];
      double below = low[axis] - x, above = x - high[axis];
      double outside = std::max(below, above);
      double gap = (outside + std::abs(outside)) / 2;  // A maximum with 0 would become a branch.
      if constexpr (kPeriodic) gap = std::min(gap, periods[axis] + std::min(below, above));
      sum += gap * gap;
    }
    return sum;
  }

  void scan(const KdForest::Node& leaf) const {
    auto [begin, end] = leaf.places;
    if (leaf.is_one_spot) {
      double square = square_to_point(begin);
      for (int64_t p = begin; p < end && offer(p, square);) ++p;
      return;
    }
    // Listing the close points first spares an unpredictable branch for each point.
    double squares[kLeafPoints], limit = nearest.limit();
    int64_t places[kLeafPoints], count = 0;
    for (int64_t p = begin; p < end; ++p) {
      double square = square_to_point(p);
      squares[count] = square;
      places[count] = p;
      count += square <= limit;
    }
    for (int64_t i = 0; i < count; ++i) offer(places[i], squares[i]);
  }

  void visit(int64_t node) const {
    int64_t first = forest.node(node).children;
    if (!first) return scan(forest.node(node));
    double squares[] = {square_to_box(first), square_to_box(first + 1)};
    int nearer = squares[1] < squares[0];
    for (int child : {nearer, 1 - nearer})
      if (squares[child] <= nearest.limit()) visit(first + child);
  }
};

}  // namespace

void search_tree(const KdForest& forest, int64_t root, const double* periods, const double* query,
                 Nearest& nearest) {
  with_dims(forest.dims(), [&]<int kDims>() {
    if (periods) return Descent<kDims, true>{forest, periods, query, nearest}.visit(root);
    Descent<kDims, false>{forest, periods, query, nearest}.visit(root);
  });
}

}  // namespace jsparse
