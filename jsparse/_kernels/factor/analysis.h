// The symbolic analysis of a factorisation, which works on the pattern of A + A^T + I.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace jsparse {

using Indices = std::vector<int32_t>;

struct Graph {
  Indices starts, neighbours;
  Indices slots, mirrors;  // For neighbour j of i, the slots of A[i, j] and A[j, i], or -1.

  int32_t size() const { return starts.size() - 1; }
  std::span<const int32_t> of(int32_t i) const {
    return {&neighbours[starts[i]], size_t(starts[i + 1] - starts[i])};
  }
};

Indices minimum_degree(const Graph& graph);

// analysis.py says what each array holds.
struct Supernodes {
  Indices order, columns{0}, parents, row_starts{0}, rows, in_parent;
  Indices entry_starts{0}, entry_rows, entry_columns, in_panel, slots, mirrors;
};

struct Analysis {
  Indices permutation, counts;
  std::optional<Supernodes> supernodes;  // None for a factor of more than `max_entries`.
};

// For a canonical CSR pattern. With no `permutation`, the order is that of minimum degree.
Analysis analyze(int32_t n, const int32_t* indptr, const int32_t* indices, const int32_t* permutation,
                 int64_t max_entries);

}  // namespace jsparse
