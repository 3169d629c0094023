// A matrix in slices of 8 rows. See slices.py.
#pragma once

#include <array>

#include "runtime/arrays.h"

namespace jsparse {

// The rows in a slice, and so the cells in each of its steps.
constexpr int kHeight = 8;
// A window is a run of rows that are sliced together. It has no more of them than this.
constexpr int64_t kWindowRows = 1024;

// A slot for each lane of a step, or kAbsent.
using Cells = std::array<int32_t, kHeight>;
// It has every bit set, so a shift or a mask can stand in for a branch.
constexpr int32_t kAbsent = -1;
// The same, for a slot that is given in 16 bits.
constexpr uint16_t kAbsentOffset = 0xFFFF;

// Where a window begins in each array. It ends where the next one begins.
struct Window {
  int32_t row, head, step, start, offset;
  int32_t base;     // The column that its offsets count from.
  int32_t is_wide;  // Whether each offset takes two words.
};

constexpr int kWindowFields = sizeof(Window) / sizeof(int32_t);

// Slices of one shape, as five words among the heads. The steps of each come in the order of these counts.
struct Head {
  static constexpr uint16_t kListed = 1 << 14, kPiece = 1 << 15;

  uint16_t diagonals;  // Lane l has the column `start + l`.
  uint16_t columns;    // Every lane has the column `start`.
  uint16_t gathers;    // Each lane has an offset.
  // The first of their rows, within the window. Or kListed, and a word for each lane's row follows. Or kPiece
  // and a row, if all lanes hold pieces of that one.
  uint16_t row;
  uint16_t count;

  bool is_piece() const { return row & kPiece; }
  bool is_listed() const { return row == kListed; }
  // The `row` of a slice that would come next.
  int64_t next_row() const { return is_piece() || is_listed() ? row : row + count * kHeight; }
  int64_t steps() const { return int64_t(diagonals) + columns + gathers; }
};
constexpr int kHeadWords = sizeof(Head) / sizeof(uint16_t);

}  // namespace jsparse
