#include "factor/supernodes.h"

#include <atomic>
#include <deque>
#include <mutex>
#include <numeric>

namespace jsparse {
namespace {

// A task has at least this many multiplications, and a supernode's bookkeeping counts as this many.
constexpr double kLeastTask = 1e6, kOverhead = 4e3;

// Threads that run tasks which may post further tasks, until there are none.
class Crew {
 public:
  explicit Crew(const Pool& pool) : pool_(pool) {}

  void post(std::function<void()> task, bool urgent = false) {
    std::lock_guard lock(mutex_);
    ++unfinished_;
    ++waiting_;
    if (urgent)
      tasks_.push_front(std::move(task));
    else
      tasks_.push_back(std::move(task));
  }

  // A pool whose loops get help from the threads that have nothing else to do.
  Pool helpers() {
    return {pool_.threads, [this](std::function<void()> task) { post(std::move(task)); }};
  }

  void run() {
    pool_.run(pool_.threads, [this](int64_t, int) {
      for (int spins = 0; unfinished_ && !threw_;) {
        std::function<void()> task = waiting_ ? take() : nullptr;
        if (!task) {
          relax(spins);
          continue;
        }
        try {
          task();
        } catch (...) {
          threw_ = true;
          throw;
        }
        --unfinished_;
        spins = 0;
      }
    });
  }

 private:
  std::function<void()> take() {
    std::lock_guard lock(mutex_);
    if (tasks_.empty()) return nullptr;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    --waiting_;
    return task;
  }

  const Pool& pool_;
  std::mutex mutex_;
  std::deque<std::function<void()>> tasks_;
  std::atomic<int64_t> unfinished_{0}, waiting_{0};
  std::atomic<bool> threw_{false};
};

}  // namespace

void check_indices(const int32_t* indices, Range range, int64_t size) {
  uint32_t bad = 0;
  for (int64_t i = range.begin; i < range.end; ++i) bad |= uint32_t(indices[i]) >= uint32_t(size);
  if (bad) throw Damaged();
}

Tree::Tree(const Pool& pool, const TreeArrays& arrays, int64_t n, int64_t size, int64_t right_hand_sides)
    : count(arrays.parents.size),
      places(arrays.places.data),
      first_child(count, -1),
      next_sibling(count, -1),
      pool_(pool),
      columns_(arrays.columns.data),
      row_starts_(arrays.row_starts.data),
      panel_starts_(arrays.panel_starts.data),
      entry_starts_(arrays.entry_starts.data),
      parents_(arrays.parents.data),
      rows_(arrays.rows.data),
      in_parent_(arrays.in_parent.data) {
  auto check_starts = [&](const int32_t* starts, int64_t total) {
    if (starts[0] != 0 || starts[count] != total || !std::is_sorted(starts, starts + count + 1))
      throw Damaged();
  };
  check_starts(columns_, n);
  check_starts(row_starts_, arrays.rows.size);
  check_starts(panel_starts_, size);
  check_starts(entry_starts_, arrays.places.size);
  for (int64_t number = count; number-- > 0;) {
    Supernode s = (*this)[number];
    bool fits = s.width > 0 && s.width <= s.height && s.height <= n - s.first &&
                s.height * s.width == panel_starts_[number + 1] - s.panel;
    bool is_linked = s.parent == -1 ? s.height == s.width : s.parent > number && s.parent < count;
    if (!fits || !is_linked) throw Damaged();
    if (s.parent >= 0) next_sibling[number] = std::exchange(first_child[s.parent], number);
  }
  make_groups(right_hand_sides);
}

Supernode Tree::operator[](int64_t s) const {
  return {s,
          parents_[s],
          columns_[s],
          columns_[s + 1] - columns_[s],
          row_starts_[s + 1] - row_starts_[s],
          panel_starts_[s],
          {entry_starts_[s], entry_starts_[s + 1]},
          rows_ + row_starts_[s],
          in_parent_ + row_starts_[s]};
}

// The groups do not depend on the number of threads, so neither does the order of any sum.
void Tree::make_groups(int64_t right_hand_sides) {
  std::vector<double> work(count);
  double total = 0;
  for (int64_t number = 0; number < count; ++number) {
    Supernode s = (*this)[number];
    // A substitution waits for memory, which makes a multiplication dearer.
    work[number] +=
        kOverhead + double(s.height) * s.width * (right_hand_sides ? 16 + right_hand_sides : s.height);
    if (s.parent < 0)
      total += work[number];
    else
      work[s.parent] += work[number];
  }
  double grain = std::max(kLeastTask, total / 1024), bundled = grain;
  int32_t bundle = -1;
  auto new_group = [&](int32_t parent) {
    group_parents_.push_back(parent);
    return int32_t(group_parents_.size() - 1);
  };
  group_.resize(count);
  for (int64_t s = count; s-- > 0;) {
    if (parents_[s] >= 0) {
      group_[s] = work[s] < grain ? group_[parents_[s]] : new_group(group_[parents_[s]]);
      continue;
    }
    if (bundled >= grain) {
      bundle = new_group(-1);
      bundled = 0;
    }
    group_[s] = bundle;
    bundled += work[s];
  }
  member_starts_.assign(group_parents_.size() + 1, 0);
  for (int32_t group : group_) ++member_starts_[group];
  std::partial_sum(member_starts_.begin(), member_starts_.end(), member_starts_.begin());
  members_.resize(count);
  for (int64_t s = count; s-- > 0;) members_[--member_starts_[group_[s]]] = s;
}

std::span<const int32_t> Tree::members(int64_t group) const {
  return {members_.data() + member_starts_[group], members_.data() + member_starts_[group + 1]};
}

void Tree::upward(const Visit& visit) const {
  int64_t groups = group_parents_.size();
  if (pool_.threads == 1 || groups <= 1) {
    for (int64_t s = 0; s < count; ++s) visit((*this)[s], pool_);
    return;
  }
  Crew crew(pool_);
  Pool helpers = crew.helpers();
  std::vector<std::atomic<int32_t>> unfinished_children(groups);
  for (int32_t parent : group_parents_)
    if (parent >= 0) ++unfinished_children[parent];
  // The thread that finishes a group's last child goes on to that group.
  auto climb = [&](int64_t group) {
    while (true) {
      for (int32_t s : members(group)) visit((*this)[s], helpers);
      group = group_parents_[group];
      if (group < 0) return;
      int32_t unfinished = --unfinished_children[group];
      if (unfinished > 0) return;
    }
  };
  for (int64_t group = groups; group-- > 0;)
    if (!unfinished_children[group]) crew.post([&climb, group] { climb(group); });
  crew.run();
}

void Tree::downward(const Visit& visit) const {
  int64_t groups = group_parents_.size();
  if (pool_.threads == 1 || groups <= 1) {
    for (int64_t s = count; s-- > 0;) visit((*this)[s], pool_);
    return;
  }
  Crew crew(pool_);
  Pool helpers = crew.helpers();
  std::vector<std::vector<int32_t>> children(groups);
  std::function<void(int64_t)> descend = [&](int64_t group) {
    std::span<const int32_t> own = members(group);
    for (auto s = own.rbegin(); s != own.rend(); ++s) visit((*this)[*s], helpers);
    // Depth first, so that few fronts are alive at once.
    for (int32_t child : children[group]) crew.post([&descend, child] { descend(child); }, true);
  };
  for (int64_t group = 0; group < groups; ++group) {
    if (group_parents_[group] >= 0)
      children[group_parents_[group]].push_back(group);
    else
      crew.post([&descend, group] { descend(group); });
  }
  crew.run();
}

}  // namespace jsparse
