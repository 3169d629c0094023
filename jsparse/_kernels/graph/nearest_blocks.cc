// The search by dense products, for many dimensions.
//
// With a and b measured from a block's centre, |a - b|^2 <= limit if a.b >= (|a|^2 + |b|^2 - limit) / 2.
// A point that passes this test, with an allowance for rounding, has its distance computed in full.
#include "graph/nearest.h"
#include "products/tiles.h"

namespace jsparse {
namespace {

// Points whose offsets lie side by side: as many as the widest tile has columns.
constexpr int64_t kPanel = 32;
// With two vectors for each, they fill the 16 registers of AVX2.
constexpr int kQueriesInTile = 6;
// In a block's unit, squares between this and its reciprocal neither overflow nor underflow a float.
constexpr double kLargestSquare = 1e30;

int64_t whole_panels(int64_t points) { return (points + kPanel - 1) / kPanel * kPanel; }

// Where the first coordinate of a block's i-th offset is. Each of the others is a panel's width further.
int64_t in_panels(int64_t i, int64_t dims) { return i / kPanel * kPanel * dims + i % kPanel; }

JSPARSE_INLINE inline double squared_distance(const double* a, const double* b, int64_t dims) {
  using Four = Vector<double, 4>;
  Four even{}, odd{};
  int64_t axis = 0;
  for (; axis + 8 <= dims; axis += 8) {
    Four first = load<Four>(a + axis) - load<Four>(b + axis);
    Four second = load<Four>(a + axis + 4) - load<Four>(b + axis + 4);
    even += first * first;
    odd += second * second;
  }
  Four four = even + odd;
  double sum = (four[0] + four[1]) + (four[2] + four[3]);
  for (; axis < dims; ++axis) sum += (a[axis] - b[axis]) * (a[axis] - b[axis]);
  return sum;
}

}  // namespace

// A query that may have neighbours in a block.
struct Blocks::Candidate {
  const double* query;
  Nearest* nearest;
  double square;    // Of its distance from the centre, less the allowance for rounding.
  float threshold;  // A point is worth its full distance if its product, less its half square, reaches this.

  JSPARSE_INLINE void set_threshold(double scale) {
    double half = (square - nearest->limit()) * scale * scale / 2 - 1 / kLargestSquare;
    threshold = float(std::clamp(half, -kLargestSquare, kLargestSquare));
  }
};

Blocks::Blocks(const Pool& pool, const KdForest& forest, Range places)
    : forest_(forest), dims_(forest.dims()), allowance_((dims_ + 16) * 0x1p-23) {
  for (int64_t p = places.begin; p < places.end; p += kBlockPoints)
    blocks_.emplace_back().places = {p, std::min(p + kBlockPoints, places.end)};
  pool.run(blocks_.size(), [&](int64_t i, int) { lay_out(blocks_[i]); });
}

void Blocks::lay_out(Block& block) const {
  auto [begin, end] = block.places;
  // In an array that repeats with the period of a point, all points coincide.
  block.is_one_spot = std::equal(forest_.point(begin + 1), forest_.point(end), forest_.point(begin));
  std::vector<double>& centre = block.centre;
  centre.resize(dims_);
  for (int64_t p = begin; p < end; ++p)
    for (int64_t axis = 0; axis < dims_; ++axis) centre[axis] += forest_.point(p)[axis];
  for (double& sum : centre) sum /= end - begin;

  std::vector<double> squares;
  for (int64_t p = begin; p < end; ++p)
    squares.push_back(squared_distance(forest_.point(p), centre.data(), dims_));
  block.radius = std::sqrt(*std::max_element(squares.begin(), squares.end()) + kLeastSquare);
  double scale = 1 / block.radius;
  block.scale = scale;
  block.offsets.resize(whole_panels(end - begin) * dims_);
  block.half_squares.resize(whole_panels(end - begin), INFINITY);
  for (int64_t i = 0; i < end - begin; ++i) {
    float* offset = &block.offsets[in_panels(i, dims_)];
    for (int64_t axis = 0; axis < dims_; ++axis)
      offset[axis * kPanel] = float((forest_.point(begin + i)[axis] - centre[axis]) * scale);
    block.half_squares[i] = float(squares[i] * scale * scale * (1 - allowance_) / 2);
  }
}

bool Blocks::offer(int64_t place, const double* query, Nearest& nearest) const {
  const double* point = forest_.point(place);
  auto gap = [&](int64_t axis) { return point[axis] - query[axis]; };
  return nearest.offer(forest_.number(place), squared_distance(query, point, dims_), dims_, gap);
}

template <int kBytes>
void Blocks::filter(const Block& block, std::span<Candidate> candidates, const float* offsets) const {
  constexpr int kRows = kQueriesInTile, kWidth = 2 * kBytes / sizeof(float);
  int64_t dims = dims_, count = candidates.size();
  // All queries pass over one panel while it is in cache.
  for (int64_t first = 0; first < block.places.size(); first += kPanel) {
    const float *panel = &block.offsets[in_panels(first, dims)], *half_squares = &block.half_squares[first];
    for (int64_t top = 0; top < count; top += kRows) {
      float products[kRows][kPanel];
      for (int column = 0; column < kPanel; column += kWidth) {
        Tile<kBytes, float, kRows, kWidth> tile;
        tile.multiply_add(
            dims, [&](int row, int64_t axis) { return offsets[(top + row) * dims + axis]; },
            [&](int64_t axis) { return panel + axis * kPanel + column; });
        tile.template write<false>(kRows, [&](int row) { return &products[row][column]; });
      }
      for (int row = 0; row < kRows && top + row < count; ++row) {
        Candidate& candidate = candidates[top + row];
        auto passes = [&](int64_t i) { return products[row][i] - half_squares[i] >= candidate.threshold; };
        for_each_passing(kPanel, passes, [&](int64_t i) JSPARSE_INLINE {
          if (offer(block.places.begin + first + i, candidate.query, *candidate.nearest))
            candidate.set_threshold(block.scale);
        });
      }
    }
  }
}

int64_t Blocks::screen(const Block& block, const double* queries, std::span<Nearest> nearest,
                       Candidate* candidates, float* offsets) const {
  int64_t count = 0;
  const double* centre = block.centre.data();
  for (size_t q = 0; q < nearest.size(); ++q) {
    const double* query = queries + q * dims_;
    double square = squared_distance(query, centre, dims_);
    double gap = std::sqrt(square) * (1 - allowance_) - block.radius;
    if (gap > 0 && gap * gap > nearest[q].limit()) continue;
    if (block.is_one_spot || square * block.scale * block.scale > kLargestSquare) {
      for (auto [p, end] = block.places; p < end; ++p)
        if (!offer(p, query, nearest[q]) && block.is_one_spot) break;
      continue;
    }
    for (int64_t axis = 0; axis < dims_; ++axis)
      offsets[count * dims_ + axis] = float((query[axis] - centre[axis]) * block.scale);
    candidates[count] = {query, &nearest[q], square * (1 - allowance_), 0};
    candidates[count].set_threshold(block.scale);
    ++count;
  }
  return count;
}

void Blocks::search(const double* queries, std::span<Nearest> nearest) const {
  // The nearest blocks come first, so that the limits are soon tight.
  const double* middle = queries + nearest.size() / 2 * dims_;
  std::vector<std::pair<double, const Block*>> order;
  for (const Block& block : blocks_)
    order.emplace_back(squared_distance(middle, block.centre.data(), dims_), &block);
  std::sort(order.begin(), order.end());
  std::vector<Candidate> candidates(nearest.size());
  std::vector<float> offsets((nearest.size() + kQueriesInTile) * dims_);
  vectorised([&]<int kBytes>() {
    for (auto [square, block] : order) {
      size_t count = screen(*block, queries, nearest, candidates.data(), offsets.data());
      filter<kBytes>(*block, {candidates.data(), count}, offsets.data());
    }
  });
}

}  // namespace jsparse
