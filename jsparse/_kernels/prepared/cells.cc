// Puts a matrix's values in the cells of its slices. See cells.py.
#include "prepared/slices.h"
#include "runtime/binder.h"

namespace jsparse {
namespace {

// slot(step, cell) is out of range for an absent cell. Values move as words.
template <class T, class F>
void fill(const Pool& pool, Span<const T> values, Span<T> cells, F slot) {
  auto fill_steps = [=](Range steps) {
    for (int64_t step = steps.begin; step < steps.end; ++step) {
#pragma GCC unroll 8
      for (int64_t cell = step * kHeight; cell < (step + 1) * kHeight; ++cell) {
        uint32_t from = slot(step, cell);
        cells[cell] = values[std::min<uint32_t>(from, values.size - 1)] & -T(from < values.size);
      }
    }
  };
  pool.ranges(cells.size / kHeight, fill_steps, kGrain / 2);
}

template <class T>
void fill_cells(const Pool& pool, Span<const T> values, Span<const int32_t> slots, Span<T> cells) {
  fill(pool, values, cells, [=](int64_t, int64_t cell) { return slots[cell]; });
}
Register fill_kernel("fill_cells", JSPARSE_TEMPLATE(fill_cells), kWords);

template <class T>
void fill_by_offsets(const Pool& pool, Span<const T> values, Span<const uint16_t> offsets,
                     Span<const int32_t> least, Span<T> cells) {
  fill(pool, values, cells, [=](int64_t step, int64_t cell) {
    return (least[step] + offsets[cell]) | -int32_t(offsets[cell] == kAbsentOffset);
  });
}
Register offsets_kernel("fill_cells", JSPARSE_TEMPLATE(fill_by_offsets), kWords);

}  // namespace
}  // namespace jsparse
