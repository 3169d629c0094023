// The Schur form of a small matrix by plane rotations, and exchanging its diagonal blocks.
#pragma once

#include <array>
#include <cmath>
#include <complex>
#include <vector>

#include "runtime/arrays.h"

namespace jsparse {

// T is double or its complex type. A real matrix keeps two conjugate eigenvalues in a 2 x 2 block.
template <class T>
class SmallSchurForm {
 public:
  // entry(i, j) gives the entries, of which the largest must be near 1.
  template <class Entry>
  SmallSchurForm(int64_t size, Entry entry) : size_(size), matrix_(size * size), vectors_(size * size) {
    for (int64_t i = 0; i < size; ++i) {
      vectors_[i * size + i] = 1;
      for (int64_t j = 0; j < size; ++j) at(i, j) = entry(i, j);
    }
    make_hessenberg();
    converged_ = make_triangular();
  }

  bool converged() const { return converged_; }
  T entry(int64_t i, int64_t j) const { return matrix_[i * size_ + j]; }
  const T* vector(int64_t i) const { return &vectors_[i * size_]; }

  // Whether row i is the second of a block.
  bool is_inside_block(int64_t i) const { return 0 < i && i < size_ && entry(i, i - 1) != T{}; }
  int64_t block_size(int64_t first) const { return 1 + is_inside_block(first + 1); }

  // Of two conjugates, the upper one is first.
  std::complex<double> value(int64_t i) const {
    int64_t first = i - is_inside_block(i);
    if (block_size(first) == 1) return entry(i, i);
    double middle = std::real(entry(first, first) + entry(first + 1, first + 1)) / 2;
    double height = std::sqrt(std::abs(discriminant(first)));
    return {middle, i == first ? height : -height};
  }

  // Exchanges the block at `first` with the next, as Bai and Demmel do, unless they are too close to tell
  // apart.
  void exchange(int64_t first) {
    int64_t upper = block_size(first), lower = block_size(first + upper);
    Range rows{first, first + upper + lower};
    double noise = kEpsilon * largest(rows, rows) + kNegligible;
    if (upper + lower > 2) {
      old_matrix_ = matrix_;
      old_vectors_ = vectors_;
    }
    rotate_to_front(rows, lower, subspace_of_lower(first, upper, lower, noise));
    Range front{first, first + lower}, back{front.end, rows.end};
    if (upper + lower > 2 && !(largest(back, front) <= 10 * noise)) {
      matrix_ = old_matrix_;
      vectors_ = old_vectors_;
      return;
    }
    for (int64_t i = back.begin; i < back.end; ++i) std::fill_n(&at(i, first), lower, T{});
    if (lower == 2) split_if_possible(front.begin);
    if (upper == 2) split_if_possible(back.begin);
  }

 private:
  static constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
  static constexpr double kNegligible = kEpsilon * kEpsilon;
  static constexpr bool kIsReal = std::is_same_v<T, double>;
  using Columns = std::array<std::array<T, 2>, 4>;

  static T conjugate(T x) {
    if constexpr (kIsReal)
      return x;
    else
      return std::conj(x);
  }

  struct Rotation {
    T cosine = 1, sine = 0;

    // The one that turns (x, y) along the first axis.
    static Rotation towards(T x, T y) {
      double square = std::norm(x) + std::norm(y);
      if (square < std::numeric_limits<double>::min() / kEpsilon) return {};
      double scale = 1 / std::sqrt(square);
      return {conjugate(x) * scale, conjugate(y) * scale};
    }

    void turn(T& first, T& second) const {
      T turned = times(cosine, first) + times(sine, second);
      second = times(conjugate(cosine), second) - times(conjugate(sine), first);
      first = turned;
    }
  };

  T& at(int64_t i, int64_t j) { return matrix_[i * size_ + j]; }

  double largest(Range rows, Range columns) const {
    double found = 0;
    for (int64_t i = rows.begin; i < rows.end; ++i)
      for (int64_t j = columns.begin; j < columns.end; ++j) found = std::max(found, std::abs(entry(i, j)));
    return found;
  }

  // Turns axes i and i + 1. Their rows are 0 before `band`, and their columns after it.
  void rotate(int64_t i, Rotation of_rows, Range band) {
    Rotation of_columns{conjugate(of_rows.cosine), conjugate(of_rows.sine)};
    T* row = &at(i, 0);
    T* vector = &vectors_[i * size_];
    for (int64_t j = band.begin; j < size_; ++j) of_rows.turn(row[j], row[size_ + j]);
    for (int64_t j = 0; j < band.end; ++j) of_columns.turn(at(j, i), at(j, i + 1));
    for (int64_t j = 0; j < size_; ++j) of_columns.turn(vector[j], vector[size_ + j]);
  }

  // Makes the entry at row i of `column` 0 by means of the one above it.
  void eliminate(int64_t i, int64_t column, int64_t end) {
    if (at(i, column) == T{}) return;
    rotate(i - 1, Rotation::towards(at(i - 1, column), at(i, column)), {column, end});
    at(i, column) = 0;
  }

  void make_hessenberg() {
    for (int64_t column = 0; column + 2 < size_; ++column)
      for (int64_t i = size_ - 1; i > column + 1; --i) eliminate(i, column, size_);
  }

  bool is_loose(int64_t i) const {
    double beside = std::abs(entry(i, i)) + std::abs(entry(i - 1, i - 1));
    return std::abs(entry(i, i - 1)) <= kEpsilon * beside + kNegligible;
  }

  T half_gap(int64_t i) const { return (entry(i, i) - entry(i + 1, i + 1)) / 2.0; }
  T discriminant(int64_t i) const { return half_gap(i) * half_gap(i) + entry(i, i + 1) * entry(i + 1, i); }

  // Makes the 2 x 2 block at i a triangle, unless it is real and its eigenvalues are not.
  void split_if_possible(int64_t i) {
    if (!is_loose(i + 1)) {
      if (kIsReal && std::real(discriminant(i)) < 0) return;
      T root = std::sqrt(discriminant(i));
      if (std::real(conjugate(root) * half_gap(i)) < 0) root = -root;
      rotate(i, Rotation::towards(half_gap(i) + root, at(i + 1, i)), {i, i + 2});
    }
    at(i + 1, i) = 0;
  }

  // Francis's implicit step on rows `first` to `last`, whose two shifts are the last block's eigenvalues.
  void chase_bulge(int64_t first, int64_t last, bool is_stuck) {
    T a = at(last - 1, last - 1), d = at(last, last), corners = at(last - 1, last) * at(last, last - 1);
    if (is_stuck) {  // Other shifts break a cycle.
      double links = std::abs(at(last, last - 1)) + std::abs(at(last - 1, last - 2));
      d += 0.75 * links;
      a = d;
      corners = -0.4375 * links * links;
    }
    T top = at(first, first), link = at(first + 1, first);
    T x = (top - a) * (top - d) - corners + at(first, first + 1) * link;
    T y = link * ((top - a) + (at(first + 1, first + 1) - d));
    T z = link * at(first + 2, first + 1);
    Range band{first, std::min(first + 4, last + 1)};
    Rotation inner = Rotation::towards(y, z);
    inner.turn(y, z);
    rotate(first + 1, inner, band);
    rotate(first, Rotation::towards(x, y), band);
    for (int64_t column = first; column + 2 <= last; ++column) {
      int64_t end = std::min(column + 5, last + 1);
      if (column + 3 <= last) eliminate(column + 3, column, end);
      eliminate(column + 2, column, end);
    }
  }

  bool make_triangular() {
    constexpr int kMostSteps = 300;  // For one block, which mostly takes two or three.
    int steps = 0;
    for (int64_t last = size_ - 1; last > 0 && steps < kMostSteps;) {
      int64_t first = last;
      while (first > 0 && !is_loose(first)) --first;
      if (first > 0) at(first, first - 1) = 0;
      if (last - first > 1) {
        ++steps;
        chase_bulge(first, last, steps % 10 == 0);
        continue;
      }
      if (first < last) split_if_possible(first);
      last = first - 1;
      steps = 0;
    }
    return steps < kMostSteps;
  }

  // For the blocks [[A, C], [0, B]], the columns [X; -I] with A X - X B = C. A pivot counts as `noise` at
  // least.
  Columns subspace_of_lower(int64_t first, int64_t upper, int64_t lower, double noise) const {
    int64_t second = first + upper, count = upper * lower;
    std::array<std::array<T, 5>, 4> equations{};
    for (int64_t i = 0; i < upper; ++i) {
      for (int64_t j = 0; j < lower; ++j) {
        auto& equation = equations[i * lower + j];
        for (int64_t m = 0; m < upper; ++m) equation[m * lower + j] += entry(first + i, first + m);
        for (int64_t m = 0; m < lower; ++m) equation[i * lower + m] -= entry(second + m, second + j);
        equation[4] = entry(first + i, second + j);
      }
    }
    for (int64_t k = 0; k < count; ++k) {
      for (int64_t i = k + 1; i < count; ++i) {
        Rotation rotation = Rotation::towards(equations[k][k], equations[i][k]);
        for (int64_t j = k; j < 5; ++j) rotation.turn(equations[k][j], equations[i][j]);
      }
    }
    Columns columns{};
    for (int64_t k = count - 1; k >= 0; --k) {
      T pivot = std::abs(equations[k][k]) < noise ? noise : equations[k][k];
      T unknown = equations[k][4] / pivot;
      for (int64_t i = 0; i < k; ++i) equations[i][4] -= equations[i][k] * unknown;
      columns[k / lower][k % lower] = unknown;
    }
    for (int64_t j = 0; j < lower; ++j) columns[upper + j][j] = -1;
    return columns;
  }

  // Turns the axes of `rows` so that the first `count` span these columns.
  void rotate_to_front(Range rows, int64_t count, Columns columns) {
    for (int64_t j = 0; j < count; ++j) {
      for (int64_t i = rows.size() - 2; i >= j; --i) {
        Rotation rotation = Rotation::towards(columns[i][j], columns[i + 1][j]);
        for (int64_t m = j; m < count; ++m) rotation.turn(columns[i][m], columns[i + 1][m]);
        rotate(rows.begin + i, rotation, rows);
      }
    }
  }

  int64_t size_;
  std::vector<T> matrix_, old_matrix_;
  std::vector<T> vectors_, old_vectors_;  // By rows.
  bool converged_;
};

}  // namespace jsparse
