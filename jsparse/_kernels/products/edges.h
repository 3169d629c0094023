// One view of a product's entries, whether they are compressed or (row, column) pairs.
#pragma once

#include "runtime/csr.h"

namespace jsparse {

template <class I>
struct CompressedEdges {
  Csr<I> a;

  int64_t slots() const { return a.nnz; }
  I column(int64_t p) const { return a.indices[p]; }

  // Calls f(slot, row, column) for the j-th of `pieces` runs of the i-th of `parts` runs of entries.
  template <class F>
  void visit(int64_t i, int64_t parts, F f, int64_t j = 0, int64_t pieces = 1) const {
    int64_t steps = tasks_for(a.work() / parts);
    for (auto [step, end] = piece(steps, j, pieces); step < end; ++step)
      for_each_entry(a, a.part(i * steps + step, parts * steps), f);
  }
};

// How the pairs of a COO pattern are read.
struct PairOrder {
  bool swapped;  // Whether the row comes second.
  bool sorted;

  static PairOrder bind(bool swapped, bool sorted) { return {swapped, sorted}; }
};

// Pairs out of range are padding.
template <class I>
struct PairedEdges {
  const I* pairs;
  int64_t size, rows, columns, row_at;

  PairedEdges(Matrix<const I> indices, PairOrder order, int64_t rows, int64_t columns)
      : pairs(indices.data), size(indices.rows), rows(rows), columns(columns), row_at(order.swapped) {
    // Sorted pairs have their padding last, where it need not be read.
    if (order.sorted) {
      int64_t limit = row_at ? columns : rows, low = 0;
      while (low < size) {
        int64_t middle = (low + size) / 2;
        if (pairs[2 * middle] < limit)
          low = middle + 1;
        else
          size = middle;
      }
    }
  }
  int64_t slots() const { return size; }
  I column(int64_t p) const { return pairs[2 * p + 1 - row_at]; }

  template <class F>
  void visit(int64_t i, int64_t parts, F f, int64_t j = 0, int64_t pieces = 1) const {
    if (size == 0) return;
    Range part = piece(size, i, parts), r = piece(part.size(), j, pieces);
    r = {part.begin + r.begin, part.begin + r.end};
    const I *row = pairs + row_at, *column = pairs + 1 - row_at;
#pragma GCC unroll 4
    for (int64_t p = r.begin, m = rows, n = columns; p < r.end; ++p)
      if (within(row[2 * p], m) && within(column[2 * p], n)) [[likely]]
        f(p, row[2 * p], column[2 * p]);
  }
};

struct Edge {
  int64_t slot, row, column;
};

// As edges.visit, but calls f(block, size) with the entries whose column `keep` accepts. The block
// goes on for kAhead repeats of its last entry, so that f can prefetch or work in groups.
constexpr int kAhead = 12;

template <class Edges, class Keep, class F>
void visit_blocks(const Edges& edges, int64_t i, int64_t parts, int64_t j, int64_t pieces, Keep keep, F f) {
  constexpr int kBlock = 512;
  Edge block[kBlock + kAhead];
  int size = 0;
  auto flush = [&] {
    std::fill_n(block + size, kAhead, block[size - 1]);
    f(block, size);
    size = 0;
  };
  edges.visit(
      i, parts,
      [&](int64_t p, int64_t row, int64_t column) {
        block[size] = {p, row, column};
        size += keep(column);
        if (size == kBlock) [[unlikely]]
          flush();
      },
      j, pieces);
  if (size) flush();
}

// Calls f(edges) with the view that suits the pattern.
template <class I, class F>
void with_edges(const Leaves<I>& a, PairOrder order, int64_t rows, int64_t columns, F f) {
  if (a.compressed)
    f(CompressedEdges<I>{a.as_csr(columns)});
  else
    f(PairedEdges<I>(a.indices, order, rows, columns));
}

}  // namespace jsparse
