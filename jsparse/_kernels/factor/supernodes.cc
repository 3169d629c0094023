#include "factor/supernodes.h"

namespace jsparse {
namespace {

void check_starts(Span<const int32_t> starts, int64_t total) {
  if (starts[0] != 0 || starts[starts.size - 1] != total || !std::is_sorted(starts.data, starts.end()))
    throw Damaged();
}

// The multiplications for each supernode. It throws unless their sizes agree.
std::vector<double> checked_work(const TreeArrays& arrays, int64_t n, int64_t size,
                                 int64_t right_hand_sides) {
  check_starts(arrays.columns, n);
  check_starts(arrays.row_starts, arrays.rows.size);
  check_starts(arrays.panel_starts, size);
  check_starts(arrays.entry_starts, arrays.places.size);
  std::vector<double> work(arrays.parents.size);
  for (int64_t number = 0; number < arrays.parents.size; ++number) {
    Supernode s = arrays[number];
    bool fits = s.width > 0 && s.width <= s.height && s.height <= n - s.first &&
                s.height * s.width == arrays.panel_starts[number + 1] - s.panel;
    if (!fits || (s.parent == -1 && s.height != s.width)) throw Damaged();
    // A substitution waits for memory, which makes a multiplication dearer.
    work[number] = double(s.height) * s.width * (right_hand_sides ? 16 + right_hand_sides : s.height);
  }
  return work;
}

}  // namespace

void check_indices(const int32_t* indices, Range range, int64_t size) {
  uint32_t bad = 0;
  for (int64_t i = range.begin; i < range.end; ++i) bad |= uint32_t(indices[i]) >= uint32_t(size);
  if (bad) throw Damaged();
}

Tree::Tree(const Pool& pool, const TreeArrays& arrays, int64_t n, int64_t size, int64_t right_hand_sides)
    : Forest(pool, {arrays.parents.data, arrays.parents.end()},
             checked_work(arrays, n, size, right_hand_sides)),
      places(arrays.places.data),
      arrays_(arrays) {}

}  // namespace jsparse
