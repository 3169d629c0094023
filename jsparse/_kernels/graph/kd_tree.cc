#include "graph/kd_tree.h"

#include <cmath>

namespace jsparse {
namespace {

// Moves the corners of a box out until it holds these points.
template <int kDims>
void widen(Matrix<const double> points, Span<const int64_t> numbers, double* __restrict low,
           double* __restrict high) {
  int64_t dims = kDims ? kDims : points.columns;
  for (int64_t p = 0; p < numbers.size; ++p) {
    const double* point = points.data + numbers[p] * dims;
    for (int64_t axis = 0; axis < dims; ++axis) {
      low[axis] = point[axis] < low[axis] ? point[axis] : low[axis];
      high[axis] = point[axis] > high[axis] ? point[axis] : high[axis];
    }
  }
}

}  // namespace

KdForest::KdForest(const Pool& pool, Matrix<const double> points, std::vector<int64_t> numbers,
                   const std::vector<Range>& clouds)
    : dims_(points.columns), numbers_(std::move(numbers)), corners_(1), keys_(numbers_.size()) {
  int64_t size = numbers_.size();
  for (Range cloud : clouds) nodes_.push_back({cloud});
  // The nodes of a level are split in parallel.
  for (Range level{0, std::ssize(nodes_)}; level.size(); level = {level.end, std::ssize(nodes_)}) {
    corners_.reserve(2 * level.end * dims_);
    std::vector<int64_t> cuts(level.size());
    int64_t tasks = std::min(level.size(), tasks_for(size * dims_));
    pool.run(tasks, [&](int64_t task, int) {
      for (auto [i, end] = piece(level.size(), task, tasks); i < end; ++i)
        cuts[i] = split(level.begin + i, points);
    });
    for (int64_t i = level.begin; i < level.end; ++i) {
      int64_t cut = cuts[i - level.begin];
      if (!cut) continue;
      Range places = nodes_[i].places;
      nodes_[i].children = nodes_.size();
      nodes_.push_back({{places.begin, cut}});
      nodes_.push_back({{cut, places.end}});
    }
  }
  keys_ = decltype(keys_)();
  points_.reserve(size * dims_ + 1);
  auto copy = [&](Range r) {
    for (int64_t p = r.begin; p < r.end; ++p)
      std::copy_n(points.row(numbers_[p]), dims_, points_.get() + p * dims_);
  };
  pool.ranges(size, copy, kGrain);
}

int64_t KdForest::enclose(int64_t node, Matrix<const double> points) {
  int64_t dims = dims_;
  double* low = corners_.get() + 2 * node * dims;
  double* high = low + dims;
  std::fill_n(low, dims, INFINITY);
  std::fill_n(high, dims, -INFINITY);
  with_dims(dims, [=, this]<int kDims>() {
    widen<kDims>(points, {numbers_.data() + nodes_[node].places.begin, nodes_[node].places.size()}, low,
                 high);
  });
  int64_t widest = -1;
  double width = 0;
  for (int64_t axis = 0; axis < dims; ++axis) {
    if (high[axis] - low[axis] <= width) continue;
    width = high[axis] - low[axis];
    widest = axis;
  }
  return widest;
}

int64_t KdForest::split(int64_t node, Matrix<const double> points) {
  auto [begin, end] = nodes_[node].places;
  int64_t size = end - begin, axis = enclose(node, points);
  if (axis < 0) {
    nodes_[node].is_one_spot = true;
    std::sort(numbers_.begin() + begin, numbers_.begin() + end);
  }
  if (axis < 0 || size <= kLeafPoints) return 0;
  int64_t step = size > kBlockPoints ? kBlockPoints : 1;
  int64_t cut = begin + (size / 2 + step - 1) / step * step;
  for (int64_t p = begin; p < end; ++p) keys_[p] = {points.row(numbers_[p])[axis], numbers_[p]};
  auto before = [](const auto& a, const auto& b) { return a.first < b.first; };
  std::nth_element(keys_.get() + begin, keys_.get() + cut, keys_.get() + end, before);
  for (int64_t p = begin; p < end; ++p) numbers_[p] = keys_[p].second;
  return cut;
}

}  // namespace jsparse
