// Sharing out sums over edges whose results are indexed by column.
//
// The entries are cut into parts by their sizes alone, and each part adds into a result of its own, in order.
// Further threads split a part's columns between them. So the thread count never changes a result.
#pragma once

#include <bit>

#include "products/edges.h"
#include "runtime/memory.h"

namespace jsparse {

// From this many threads for each part, sorting its edges by owner costs less than each scanning them all.
constexpr int64_t kManyOwners = 4;

// Borders of `owners` runs of the n columns with about as many entries each.
template <class Edges>
std::vector<int64_t> column_borders(const Edges& edges, int64_t n, int64_t owners) {
  std::vector<int64_t> sample(owners > 1 ? 128 * owners : 0), borders{0};
  for (size_t i = 0; i < sample.size(); ++i)
    sample[i] = std::clamp<int64_t>(edges.column(i * edges.slots() / sample.size()), 0, n);
  std::sort(sample.begin(), sample.end());
  for (int64_t owner = 1; owner < owners; ++owner) borders.push_back(sample[128 * owner]);
  borders.push_back(n);
  return borders;
}

// Adds a block of edges, which goes on for kAhead more, to a part's result.
using AddEdges = std::function<void(int64_t part, const Edge* block, int64_t size)>;

// Passes every edge to `add`, from `owners` threads for each part. First, clear(part, columns) readies its
// result.
template <class Edges>
void scatter_edges(const Pool& pool, const Edges& edges, int64_t n, int64_t parts, int64_t owners,
                   const std::function<void(int64_t, Range)>& clear, const AddEdges& add) {
  std::vector<int64_t> borders = column_borders(edges, n, owners);
  if (owners < kManyOwners)
    return pool.run(parts * owners, [&](int64_t task, int) {
      int64_t part = task / owners;
      Range own{borders[task % owners], borders[task % owners + 1]};
      clear(part, own);
      visit_blocks(
          edges, part, parts, 0, 1, [own](int64_t column) { return within(column - own.begin, own.size()); },
          [&](const Edge* block, int size) { add(part, block, size); });
    });

  pool.run(parts * owners, [&](int64_t task, int) {
    clear(task / owners, {borders[task % owners], borders[task % owners + 1]});
  });
  // In rounds, so that the sorted edges stay in cache: each thread sorts a piece, then adds its own from all
  // pieces.
  int64_t rounds = tasks_for(edges.slots() / (parts * owners), 4 * kGrain);
  std::vector<std::vector<Edge>> sorted(parts * owners * owners);
  for (int64_t round = 0; round < rounds; ++round) {
    pool.run(parts * owners, [&](int64_t task, int) {
      std::span lists(&sorted[task * owners], owners);
      for (std::vector<Edge>& list : lists) list.clear();
      visit_blocks(
          edges, task / owners, parts, round * owners + task % owners, rounds * owners,
          [](int64_t) { return true; },
          [&](const Edge* block, int size) {
            for (const Edge& e : std::span(block, size))
              lists[bisect({0, owners - 1}, [&](int64_t i) { return borders[i + 1] <= e.column; })].push_back(
                  e);
          });
      for (std::vector<Edge>& list : lists) list.resize(list.size() + kAhead);
    });
    pool.run(parts * owners, [&](int64_t task, int) {
      int64_t part = task / owners;
      for (int64_t piece = 0; piece < owners; ++piece) {
        const std::vector<Edge>& list = sorted[(part * owners + piece) * owners + task % owners];
        add(part, list.data(), list.size() - kAhead);
      }
    });
  }
}

}  // namespace jsparse
