// What one front adds to the factors L D U.
#pragma once

#include <array>

#include "factor/fronts.h"

namespace jsparse {

// Where an entry lies in its panel.
struct Place {
  uint8_t row, column;
};

// A block has `width` pivots, which may be none, and a height by width panel for each triangle. Triangle 0
// is L's and 1 is U.T's, and each has ones on its diagonal.
//
// Circuits and other unsymmetric patterns leave most of a panel zero. Such a block is sparse: it lists the
// entries below the diagonal, each after those in the row that has the number of its column.
template <class T>
struct Block {
  static constexpr uint16_t kDense = 0xFFFF;

  Kind kind;
  int32_t parent, height, width;
  std::array<uint16_t, 2> counts;  // Of each triangle's entries. The first is kDense unless it is sparse.
  T* data;

  bool is_dense() const { return counts[0] == kDense; }
  int64_t area() const { return int64_t(height) * width; }
  int64_t values() const {
    if (is_dense()) return triangles_of(kind) * area();
    return counts[0] + (kind == Kind::kLu ? counts[1] : 0);
  }
  // The triangle that has the matrix's columns.
  int upper() const { return opposite(kind, 0); }

  // The parts of `data`, in their order.
  ColumnMajor<T> panel(int triangle) const { return {data + triangle * area(), height}; }
  T* entries(int triangle) const { return data + triangle * counts[0]; }
  // Of the pivots, as elimination.h says.
  std::span<T> inverses() const { return {data + values(), size_t(inverse_count())}; }
  // For each row of a panel, the matrix's row for triangle 0, and its column for triangle 1.
  int32_t* labels(int triangle) const {
    return reinterpret_cast<int32_t*>(data + values() + inverse_count()) + triangle * int64_t(height);
  }
  Place* places(int triangle) const {
    return reinterpret_cast<Place*>(labels(triangles_of(kind))) + triangle * counts[0];
  }

  Place checked(Place place) const {
    if (place.row >= height || place.column >= width) throw Damaged();
    return place;
  }

  int64_t bytes() const {
    int64_t of_labels = triangles_of(kind) * sizeof(int32_t) * height;
    int64_t of_places = is_dense() ? 0 : values() * sizeof(Place);
    return round_up((values() + inverse_count()) * sizeof(T) + of_labels + of_places, 16);
  }

  // The panels, for which a sparse block uses `memory`.
  Panels<const T> as_panels(std::vector<T>& memory) const {
    if (is_dense()) return {data, kind, area()};
    memory.assign(triangles_of(kind) * area(), T{});
    for (int triangle = 0; triangle < triangles_of(kind); ++triangle) {
      ColumnMajor<T> to{memory.data() + triangle * area(), height};
      for (int64_t k = 0; k < width; ++k) to(k, k) = 1;
      for (int64_t e = 0; e < counts[triangle]; ++e) {
        auto [row, column] = checked(places(triangle)[e]);
        to(row, column) = entries(triangle)[e];
      }
    }
    return {memory.data(), kind, area()};
  }

 private:
  int64_t inverse_count() const { return (kind == Kind::kLu ? 1 : 2) * int64_t(width); }
};

}  // namespace jsparse
