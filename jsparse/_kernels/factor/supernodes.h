// The elimination tree of a factorisation. See supernodes.py.
#pragma once

#include "factor/forest.h"

namespace jsparse {

// Neighbouring columns of a factor that share their rows. The first `width` rows are those columns.
struct Supernode {
  int64_t number, parent;
  int64_t first, width, height;
  int64_t panel;  // Where its height by width values start.
  Range entries;
  const int32_t *rows, *in_parent;
};

// The fields of `Supernodes` in supernodes.py that the C++ reads.
struct TreeArrays {
  using Indices = Span<const int32_t>;
  Indices columns, row_starts, panel_starts, entry_starts, parents, rows, in_parent, places;

  static TreeArrays bind(Indices columns, Indices row_starts, Indices panel_starts, Indices entry_starts,
                         Indices parents, Indices rows, Indices in_parent, Indices places) {
    return {columns, row_starts, panel_starts, entry_starts, parents, rows, in_parent, places};
  }

  Supernode operator[](int64_t s) const {
    return {s,
            parents[s],
            columns[s],
            columns[s + 1] - columns[s],
            row_starts[s + 1] - row_starts[s],
            panel_starts[s],
            {entry_starts[s], entry_starts[s + 1]},
            rows.data + row_starts[s],
            in_parent.data + row_starts[s]};
  }
};

class Tree : public Forest {
 public:
  // The matrix is n by n, and each triangle's panels hold `size` values. The work of a supernode is
  // estimated for a substitution with that many `right_hand_sides`, or for a factorisation if there are none.
  Tree(const Pool& pool, const TreeArrays& arrays, int64_t n, int64_t size, int64_t right_hand_sides = 0);

  Supernode operator[](int64_t s) const { return arrays_[s]; }
  // As in `Forest`, but `visit` gets a `Supernode`.
  template <class F>
  void upward(F visit) const {
    Forest::upward([&](int64_t s, const Pool& pool) { visit(arrays_[s], pool); });
  }
  template <class F>
  void downward(F visit) const {
    Forest::downward([&](int64_t s, const Pool& pool) { visit(arrays_[s], pool); });
  }
  // Whether the thread that visits a supernode visits its parent too.
  bool stays_on_thread(const Supernode& s) const { return s.parent >= 0 && share_thread(s.number, s.parent); }

  const int32_t* places;

 private:
  TreeArrays arrays_;
};

// Throws unless all of `indices` are below `size`.
void check_indices(const int32_t* indices, Range range, int64_t size);

}  // namespace jsparse
