// The pattern of A + A^T + I, which is what the analysis of a factorisation works on.
#pragma once

#include <cstdint>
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

}  // namespace jsparse
