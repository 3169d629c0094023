// Balanced k-d trees over clouds of points, in double precision.
#pragma once

#include "runtime/arrays.h"
#include "runtime/memory.h"

namespace jsparse {

// Splits of a larger node fall at multiples of this, so each such run of a cloud's points is compact.
constexpr int64_t kBlockPoints = 512;

// A leaf has at most this many points, unless they coincide.
constexpr int64_t kLeafPoints = 32;

// Calls f.operator()<kDims>() with the number of dimensions if it is a common one, and otherwise with 0.
template <class F>
void with_dims(int64_t dims, F f) {
  if (dims == 2) return f.template operator()<2>();
  if (dims == 3) return f.template operator()<3>();
  f.template operator()<0>();
}

// A tree for each cloud. A point's place is its position in the order of the leaves.
class KdForest {
 public:
  struct Node {
    Range places;
    int64_t children = 0;      // The first of two neighbouring nodes, or 0 for a leaf.
    bool is_one_spot = false;  // Whether its points coincide. It is then a leaf, with rising numbers.
  };

  // `points` has a row for each number. Cloud c, whose root is node c, has the `numbers` at `clouds[c]`.
  KdForest(const Pool& pool, Matrix<const double> points, std::vector<int64_t> numbers,
           const std::vector<Range>& clouds);

  int64_t dims() const { return dims_; }
  const Node& node(int64_t i) const { return nodes_[i]; }
  const double* low_corner(int64_t node) const { return corners_.get() + 2 * node * dims_; }
  const double* high_corner(int64_t node) const { return low_corner(node) + dims_; }
  const double* point(int64_t place) const { return points_.get() + place * dims_; }
  int64_t number(int64_t place) const { return numbers_[place]; }

 private:
  // Finds a node's box, and returns the axis along which that is widest, or -1 if it has no width.
  int64_t enclose(int64_t node, Matrix<const double> points);
  // Orders a node's numbers, and returns the place at which its second child starts, or 0 for a leaf.
  int64_t split(int64_t node, Matrix<const double> points);

  int64_t dims_;
  std::vector<int64_t> numbers_;
  std::vector<Node> nodes_;
  Scratch<double> corners_, points_;
  Scratch<std::pair<double, int64_t>> keys_;  // For splitting: a coordinate and a number at each place.
};

}  // namespace jsparse
