// The elimination tree of a factorisation, and parallel walks over it. See supernodes.py.
#pragma once

#include "runtime/arrays.h"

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
};

class Tree {
 public:
  using Visit = std::function<void(const Supernode&, const Pool&)>;

  // The matrix is n by n, and each triangle's panels hold `size` values. The work of a supernode is estimated
  // for a
  // substitution with that many `right_hand_sides`, or for a factorisation if there are none.
  Tree(const Pool& pool, const TreeArrays& arrays, int64_t n, int64_t size, int64_t right_hand_sides = 0);

  Supernode operator[](int64_t s) const;
  // Children before parents, and parents before children. `visit` gets a pool for its own loops.
  void upward(const Visit& visit) const;
  void downward(const Visit& visit) const;
  // Whether the thread that visits a supernode visits its parent too.
  bool stays_on_thread(const Supernode& s) const {
    return s.parent >= 0 && group_[s.number] == group_[s.parent];
  }

  int64_t count;
  const int32_t* places;
  std::vector<int32_t> first_child, next_sibling;  // -1 where there is none.

 private:
  void make_groups(int64_t right_hand_sides);
  std::span<const int32_t> members(int64_t group) const;

  const Pool& pool_;
  const int32_t *columns_, *row_starts_, *panel_starts_, *entry_starts_, *parents_, *rows_, *in_parent_;
  // A group is a connected piece of the tree, or several small trees, and is one task.
  std::vector<int32_t> group_, group_parents_, member_starts_, members_;
};

// Throws unless all of `indices` are below `size`.
void check_indices(const int32_t* indices, Range range, int64_t size);

}  // namespace jsparse
