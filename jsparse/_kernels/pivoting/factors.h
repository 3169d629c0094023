// The factors that pivoting gives, and how they lie in an array of words. See factors.py.
#pragma once

#include <atomic>
#include <mutex>

#include "pivoting/block.h"
#include "pivoting/matrix.h"

namespace jsparse {

// Memory for blocks, which threads may take at once: from an array while that lasts, and then from the heap.
class Store {
 public:
  explicit Store(Span<uint32_t> words);

  std::byte* take(int64_t bytes);
  void reset();
  bool fits() const { return used_ <= capacity_; }
  int64_t offset_of(const void* taken) const { return static_cast<const std::byte*>(taken) - start_; }
  // Sets the words that were not taken to zero, or all of them if they did not suffice.
  void clear_spare() const;

 private:
  std::byte* start_;
  int64_t capacity_;
  std::atomic<int64_t> used_;
  std::mutex mutex_;
  std::vector<Scratch<std::byte>> overflow_;
};

// The first words. They are the fields of `Header` in factors.py.
struct Header {
  enum Layout : int32_t { kNone, kStatic, kBlocks };
  Layout layout;
  int32_t replanned, positive, negative;
  int32_t blocks, is_complex;
  int64_t index;  // In bytes, where the scales are. The list of blocks follows them.
};

struct Inertia {
  int32_t positive = 0, negative = 0;
};

template <class T>
struct Determinant {
  T sign;
  double logarithm;
};

// The matrix times its scales is L D U, up to the orders of the rows and columns. For a Hermitian one U is
// L^H.
template <class T>
struct Factors {
  const Pool* pool;  // For solves.
  Kind kind;
  Scales scales;
  std::vector<Block<T>> blocks;  // Children before parents.

  // The factors in `words`, if they hold any of this kind and type. It throws if they are damaged.
  static std::optional<Factors> unpack(const Pool& pool, Span<const uint32_t> words, Kind kind, int64_t n);
  // Adds the scales and the list of blocks to their store, and fills in the header, if it all fits.
  void pack(Store& store, Header& header) const;

  int64_t size() const { return scales.rows.size(); }
  bool has_zero_pivot() const;
  Determinant<T> determinant() const;
  Inertia inertia() const;
  // Overwrites right-hand sides with solutions, for the matrix or its transpose.
  void solve(Matrix<T> b, bool transposed) const;
};

}  // namespace jsparse
