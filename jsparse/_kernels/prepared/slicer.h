// Cuts a matrix into slices. See slices.py.
#pragma once

#include <vector>

#include "prepared/slices.h"
#include "runtime/csr.h"

namespace jsparse {

// As unsigned numbers, absent cells are the largest.
JSPARSE_INLINE inline int32_t least_slot(const Cells& cells) {
  uint32_t least = cells[0];
  for (uint32_t slot : cells) least = std::min(least, slot);
  return least;
}

JSPARSE_INLINE inline int32_t greatest_slot(const Cells& cells) {
  int32_t greatest = cells[0];
  for (int32_t slot : cells) greatest = std::max(greatest, slot);
  return greatest;
}

// The arrays for some windows, whose positions count from the first of those.
struct Part {
  std::vector<Window> windows;
  std::vector<uint16_t> heads, offsets;
  std::vector<int32_t> starts;
  std::vector<Cells> cells;

  Window end() const {
    return {0, int32_t(heads.size()), int32_t(cells.size()), int32_t(starts.size()), int32_t(offsets.size())};
  }
};

// The matrix's parts, in order. Its indices must be in range, and its size one that slices.py allows.
std::vector<Part> cut_into_slices(const Pool& pool, const Csr<int32_t>& a);

}  // namespace jsparse
