// Two exact searches of a cloud for the points near a query: down its tree, and by dense products.
#pragma once

#include <cmath>

#include "graph/kd_tree.h"
#include "runtime/simd.h"

namespace jsparse {

// A sum of squares below this may have lost terms to underflow.
constexpr double kLeastSquare = 0x1p-900;

struct Neighbour {
  double distance;  // -1 stands for NaN, which counts as nearest so that it shows.
  int64_t number;

  bool operator<(const Neighbour& other) const {
    return distance == other.distance ? number < other.number : distance < other.distance;
  }
};

// Of the points offered for one query, the `most` nearest within a radius. The lower number wins a tie.
class Nearest {
 public:
  std::vector<Neighbour> found;  // Once it is full, a heap with the farthest on top.

  // The point numbered `self` is passed over.
  void start(int64_t most, double radius, int64_t self) {
    found.clear();
    most_ = most;
    self_ = self;
    narrow_to(most ? Neighbour{radius, INT64_MAX} : Neighbour{-1, -1});
  }

  // No point is wanted whose squared distance, with any rounding, is above this.
  double limit() const { return limit_; }

  // Returns false if the point is too far, or loses a tie.
  bool offer(Neighbour point) {
    if (!(point < farthest_)) return false;
    if (point.number == self_) return true;
    if (std::ssize(found) == most_) {
      replace_farthest(point);
    } else {
      found.push_back(point);
      if (std::ssize(found) < most_) return true;
      std::make_heap(found.begin(), found.end());
    }
    narrow_to(found[0]);
    return true;
  }

  // The same, for a point whose distance along each of `dims` axes is gap(axis).
  template <class Gap>
  JSPARSE_INLINE bool offer(int64_t number, double square, int64_t dims, Gap gap) {
    if (square > limit_) return false;
    if (square >= kLeastSquare) return offer({std::sqrt(square), number});
    double distance = 0;
    for (int64_t axis = 0; axis < dims; ++axis)
      if (gap(axis) != 0) distance = std::hypot(distance, gap(axis));
    return offer({distance, number});
  }

 private:
  void narrow_to(Neighbour farthest) {
    farthest_ = farthest;
    limit_ = farthest.distance < 0 ? -1 : farthest.distance * farthest.distance * (1 + 1e-10) + kLeastSquare;
  }

  void replace_farthest(Neighbour point) {
    int64_t hole = 0;
    for (int64_t child = 1; child < most_; child = 2 * hole + 1) {
      child += found[child] < found[std::min(child + 1, most_ - 1)];
      if (!(point < found[child])) break;
      found[hole] = found[child];
      hole = child;
    }
    found[hole] = point;
  }

  int64_t most_, self_;
  Neighbour farthest_;
  double limit_;
};

// `periods` is null, or has one for each axis. Coordinates then lie within half a period of 0.
void search_tree(const KdForest& forest, int64_t root, const double* periods, const double* query,
                 Nearest& nearest);

// A cloud cut into blocks, whose products with queries in single precision rule out nearly all points.
// Each block has its own origin and unit, so that rounding is small beside the distances within it.
class Blocks {
 public:
  Blocks(const Pool& pool, const KdForest& forest, Range places);

  // `queries` should be close to each other. There is one for each of `nearest`.
  void search(const double* queries, std::span<Nearest> nearest) const;

 private:
  struct Block {
    Range places;
    std::vector<double> centre;
    bool is_one_spot;
    double radius, scale;
    std::vector<float> offsets;       // From the centre, times `scale`, in panels of points side by side.
    std::vector<float> half_squares;  // Of their lengths, less an allowance for rounding.
  };
  struct Candidate;

  void lay_out(Block& block) const;
  // Lists the queries that need products with a block, and their offsets. Returns how many there are.
  JSPARSE_INLINE inline int64_t screen(const Block& block, const double* queries, std::span<Nearest> nearest,
                                       Candidate* candidates, float* offsets) const;
  template <int kBytes>
  JSPARSE_INLINE inline void filter(const Block& block, std::span<Candidate> candidates,
                                    const float* offsets) const;
  JSPARSE_INLINE inline bool offer(int64_t place, const double* query, Nearest& nearest) const;

  const KdForest& forest_;
  int64_t dims_;
  double allowance_;  // For rounding in a product, relative to the sum of the squared lengths.
  std::vector<Block> blocks_;
};

}  // namespace jsparse
