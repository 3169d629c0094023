// Parallel walks over trees whose children are numbered before their parents.
#pragma once

#include "runtime/arrays.h"

namespace jsparse {

class Forest {
 public:
  using Visit = std::function<void(int64_t, const Pool&)>;

  // A root's parent is -1. `work` has the multiplications that a visit to each node takes.
  Forest(const Pool& pool, std::span<const int32_t> parents, std::vector<double> work);

  // Children before parents, and parents before children. `visit` gets a pool for its own loops.
  void upward(const Visit& visit) const;
  void downward(const Visit& visit) const;
  // Whether one thread visits both.
  bool share_thread(int64_t node, int64_t other) const { return group_[node] == group_[other]; }

  int64_t count;
  std::vector<int32_t> first_child, next_sibling;  // -1 where there is none.

 private:
  void make_groups(std::span<const int32_t> parents, std::vector<double> work);
  std::span<const int32_t> members(int64_t group) const;

  const Pool& pool_;
  // A group is a connected piece of a tree, or several small trees, and is one task.
  std::vector<int32_t> group_, group_parents_, member_starts_, members_;
};

}  // namespace jsparse
