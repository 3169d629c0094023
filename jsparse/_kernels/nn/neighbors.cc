// For each offset of a window and each output of a convolution, the input slot that it reads, or -1.
// The padded grid has fewer than 2^62 cells.
#include "runtime/binder.h"
#include "runtime/csr.h"
#include "runtime/memory.h"

namespace jsparse {
namespace {

// Row-major positions in the padded grid. There an offset is one addition, which never wraps to another row.
struct Positions {
  Scratch<int64_t> keys;
  int64_t size;

  // Coordinate i along an axis is at place(axis, i). A key that no cell has follows the last.
  template <class I, class Place>
  Positions(const Pool& pool, Matrix<const I> entries, int64_t samples, std::span<const int64_t> grid,
            Place place) {
    const I* indices = entries.data;
    int64_t ndim = grid.size();
    size = bisect({0, entries.rows}, [&](int64_t p) { return indices[p * ndim] < samples; });
    keys.reserve(size + 1);
    keys[size] = INT64_MAX;
    auto pack = [&](Range r) {
      for (int64_t p = r.begin; p < r.end; ++p) {
        int64_t key = 0;
        for (int64_t axis = 0; axis < ndim; ++axis) {
          int64_t at = place(axis, indices[p * ndim + axis]);
          if (!within(at, grid[axis])) throw Damaged();
          key = key * grid[axis] + at;
        }
        keys[p] = key;
      }
    };
    pool.ranges(size, pack, kGrain);
  }
};

template <class I>
void neighbors(const Pool& pool, Matrix<const I> input_indices, Matrix<const I> output_indices,
               OptionList geometry, Matrix<I> out) {
  int64_t ndim = input_indices.columns, slots = output_indices.rows;
  Matrix<const int64_t> numbers = geometry.as_matrix(5, ndim);
  const int64_t* shape = numbers.row(0);
  const int64_t* window = numbers.row(1);
  const int64_t* stride = numbers.row(2);
  const int64_t* padding = numbers.row(3);
  const int64_t* dilation = numbers.row(4);
  std::vector<int64_t> grid, lines{0};  // A line is the window's offsets along the last axis.
  for (int64_t axis = 0; axis < ndim; ++axis) {
    grid.push_back(shape[axis] + 2 * padding[axis]);
    std::vector<int64_t> longer;
    for (int64_t line : lines)
      for (int64_t k = 0; k < (axis + 1 < ndim ? window[axis] : 1); ++k)
        longer.push_back(line * grid[axis] + k * dilation[axis]);
    lines = longer;
  }
  Positions inputs(pool, input_indices, shape[0], grid,
                   [&](int64_t axis, int64_t i) { return i + padding[axis]; });
  Positions corners(pool, output_indices, shape[0], grid,
                    [&](int64_t axis, int64_t o) { return o * stride[axis]; });
  int64_t length = window[ndim - 1], step = dilation[ndim - 1];
  // Both lists are sorted, so each line is one merge.
  auto merge = [&, length, step, slots](Range r) {
    const int64_t *keys = inputs.keys.get(), *corner = corners.keys.get();
    I* table = out.data;
    int64_t stored = std::clamp(corners.size, r.begin, r.end);
    for (int64_t line : lines) {
      auto before = [&](int64_t p) { return keys[p] < corner[r.begin] + line; };
      int64_t next = r.begin < stored ? bisect({0, inputs.size}, before) : 0;
      for (int64_t o = r.begin; o < stored; ++o) {
        int64_t wanted = corner[o] + line;
        next += keys[next] < wanted;  // The usual single step needs no branch.
        while (keys[next] < wanted) ++next;
        for (int64_t k = 0, p = next; k < length; ++k) {
          while (keys[p] < wanted) ++p;
          I found = keys[p] == wanted;
          table[k * slots + o] = I(p) | (found - 1);
          p += found;
          wanted += step;
        }
      }
      for (int64_t k = 0; k < length; ++k) {
        std::fill(table + stored, table + r.end, I(-1));
        table += slots;
      }
    }
  };
  pool.ranges(slots, merge, kGrain / 2);
}
Register neighbors_kernel("neighbors", JSPARSE_TEMPLATE(neighbors), kIndices);

}  // namespace
}  // namespace jsparse
