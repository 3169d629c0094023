// For each offset of a window and each output of a convolution, the input slot that it reads, or -1.
//
// Arguments: the indices of the input and of the output. Options, each with a number for every axis: the
// input's shape, the window, stride, padding and dilation. The padded grid has fewer than 2^62 cells.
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
  Positions(const Pool& pool, const I* indices, int64_t slots, int64_t samples, std::span<const int64_t> grid,
            Place place) {
    int64_t ndim = grid.size();
    size = bisect({0, slots}, [&](int64_t p) { return indices[p * ndim] < samples; });
    keys.reserve(size + 1)[size] = INT64_MAX;
    pool.ranges(
        size,
        [&](Range r) {
          for (int64_t p = r.begin; p < r.end; ++p) {
            int64_t key = 0;
            for (int64_t axis = 0; axis < ndim; ++axis) {
              int64_t at = place(axis, indices[p * ndim + axis]);
              if (!within(at, grid[axis])) throw Damaged();
              key = key * grid[axis] + at;
            }
            keys[p] = key;
          }
        },
        kGrain);
  }
};

Register neighbors("neighbors", [](Call& call) {
  with_index(call.in[0], [&]<class I>() {
    int64_t ndim = call.in[0].dims[1], slots = call.in[1].dims[0];
    Options options{call.options};
    auto shape = options.next(ndim), window = options.next(ndim), stride = options.next(ndim);
    auto padding = options.next(ndim), dilation = options.next(ndim);
    std::vector<int64_t> grid, lines{0};  // A line is the window's offsets along the last axis.
    for (int64_t axis = 0; axis < ndim; ++axis) {
      grid.push_back(shape[axis] + 2 * padding[axis]);
      std::vector<int64_t> longer;
      for (int64_t line : lines)
        for (int64_t k = 0; k < (axis + 1 < ndim ? window[axis] : 1); ++k)
          longer.push_back(line * grid[axis] + k * dilation[axis]);
      lines = longer;
    }
    Positions inputs(call.pool, call.in[0].as<I>(), call.in[0].dims[0], shape[0], grid,
                     [&](int64_t axis, int64_t i) { return i + padding[axis]; });
    Positions corners(call.pool, call.in[1].as<I>(), slots, shape[0], grid,
                      [&](int64_t axis, int64_t o) { return o * stride[axis]; });
    int64_t length = window.back(), step = dilation.back();
    // Both lists are sorted, so each line is one merge.
    auto merge = [&, length, step, slots](Range r) {
      const int64_t *keys = inputs.keys.get(), *corner = corners.keys.get();
      I* table = call.out[0].as<I>();
      int64_t stored = std::clamp(corners.size, r.begin, r.end);
      for (int64_t line : lines) {
        auto before = [&](int64_t p) { return keys[p] < corner[r.begin] + line; };
        int64_t next = r.begin < stored ? bisect({0, inputs.size}, before) : 0;
        for (int64_t o = r.begin; o < stored; ++o) {
          int64_t wanted = corner[o] + line;
          next += keys[next] < wanted;  // The usual single step needs no branch.
          while (keys[next] < wanted) ++next;
          for (int64_t k = 0, p = next; k < length; ++k, wanted += step) {
            while (keys[p] < wanted) ++p;
            I found = keys[p] == wanted;
            table[k * slots + o] = I(p) | (found - 1);
            p += found;
          }
        }
        for (int64_t k = 0; k < length; ++k, table += slots) std::fill(table + stored, table + r.end, I(-1));
      }
    };
    call.pool.ranges(slots, merge, kGrain / 2);
  });
});

}  // namespace
}  // namespace jsparse
