#include "factor/forest.h"

#include <atomic>
#include <deque>
#include <mutex>
#include <numeric>

namespace jsparse {
namespace {

// A task has at least this many multiplications, and a node's bookkeeping counts as this many.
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

Forest::Forest(const Pool& pool, std::span<const int32_t> parents, std::vector<double> work)
    : count(parents.size()), first_child(count, -1), next_sibling(count, -1), pool_(pool) {
  for (int64_t s = count; s-- > 0;) {
    if (parents[s] == -1) continue;
    if (parents[s] <= s || parents[s] >= count) throw Damaged();
    next_sibling[s] = std::exchange(first_child[parents[s]], s);
  }
  make_groups(parents, std::move(work));
}

// The groups do not depend on the number of threads, so neither does the order of any sum.
void Forest::make_groups(std::span<const int32_t> parents, std::vector<double> work) {
  double total = 0;
  for (int64_t s = 0; s < count; ++s) {
    work[s] += kOverhead;
    if (parents[s] < 0)
      total += work[s];
    else
      work[parents[s]] += work[s];
  }
  double grain = std::max(kLeastTask, total / 1024), bundled = grain;
  int32_t bundle = -1;
  auto new_group = [&](int32_t parent) {
    group_parents_.push_back(parent);
    return int32_t(group_parents_.size() - 1);
  };
  group_.resize(count);
  for (int64_t s = count; s-- > 0;) {
    if (parents[s] >= 0) {
      group_[s] = work[s] < grain ? group_[parents[s]] : new_group(group_[parents[s]]);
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

std::span<const int32_t> Forest::members(int64_t group) const {
  return {members_.data() + member_starts_[group], members_.data() + member_starts_[group + 1]};
}

void Forest::upward(const Visit& visit) const {
  int64_t groups = group_parents_.size();
  if (pool_.threads == 1 || groups <= 1) {
    for (int64_t s = 0; s < count; ++s) visit(s, pool_);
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
      for (int32_t s : members(group)) visit(s, helpers);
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

void Forest::downward(const Visit& visit) const {
  int64_t groups = group_parents_.size();
  if (pool_.threads == 1 || groups <= 1) {
    for (int64_t s = count; s-- > 0;) visit(s, pool_);
    return;
  }
  Crew crew(pool_);
  Pool helpers = crew.helpers();
  std::vector<std::vector<int32_t>> children(groups);
  std::function<void(int64_t)> descend = [&](int64_t group) {
    std::span<const int32_t> own = members(group);
    for (auto s = own.rbegin(); s != own.rend(); ++s) visit(*s, helpers);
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
