// The eigenpairs of a small symmetric matrix, by plane rotations alone.
#pragma once

#include <cmath>
#include <vector>

#include "runtime/arrays.h"

namespace jsparse {

class SmallEigenproblem {
 public:
  // lower(i, j) gives the entries with j <= i.
  template <class Lower>
  SmallEigenproblem(int64_t size, Lower lower) : size_(size), matrix_(size * size), vectors_(size * size) {
    for (int64_t i = 0; i < size; ++i) {
      vectors_[i * size + i] = 1;
      for (int64_t j = 0; j <= i; ++j) set(i, j, lower(i, j));
    }
    make_tridiagonal();
    make_diagonal();
  }

  // They are in no order.
  double value(int64_t i) const { return matrix_[i * size_ + i]; }
  const double* vector(int64_t i) const { return &vectors_[i * size_]; }

 private:
  double& at(int64_t i, int64_t j) { return matrix_[i * size_ + j]; }

  void set(int64_t i, int64_t j, double entry) {
    at(i, j) = entry;
    at(j, i) = entry;
  }

  // Turns axes i and i + 1 so that (x, y) lies along the first. Their entries outside `band` are 0.
  void rotate(int64_t i, double x, double y, Range band) {
    double radius = std::sqrt(x * x + y * y);
    if (radius == 0) return;
    auto turn = [cosine = x / radius, sine = y / radius](double& first, double& second) {
      double turned = cosine * first + sine * second;
      second = cosine * second - sine * first;
      first = turned;
    };
    for (int64_t j = band.begin; j < band.end; ++j) turn(at(i, j), at(i + 1, j));
    for (int64_t j = band.begin; j < band.end; ++j) turn(at(j, i), at(j, i + 1));
    double* upper = &vectors_[i * size_];
    for (int64_t j = 0; j < size_; ++j) turn(upper[j], upper[size_ + j]);
  }

  void make_tridiagonal() {
    for (int64_t column = 0; column + 2 < size_; ++column) {
      for (int64_t i = size_ - 2; i > column; --i) {
        if (at(i + 1, column) != 0) rotate(i, at(i, column), at(i + 1, column), {column, size_});
        set(i + 1, column, 0);
      }
    }
  }

  // Whether row i has come loose from the one before it. NaN counts as loose, which ends the iteration.
  bool is_loose(int64_t i) {
    constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
    return !(std::abs(at(i, i - 1)) > kEpsilon * (std::abs(value(i)) + std::abs(value(i - 1))));
  }

  // One implicit QR step on rows `first` to `last`, with Wilkinson's shift.
  void chase_bulge(int64_t first, int64_t last) {
    double half_gap = (value(last - 1) - value(last)) / 2;
    double link = at(last, last - 1);
    double shift =
        value(last) - link * (link / (half_gap + std::copysign(std::hypot(half_gap, link), half_gap)));
    rotate(first, value(first) - shift, at(first + 1, first), {first, std::min(first + 3, last + 1)});
    for (int64_t i = first + 1; i < last; ++i) {
      rotate(i, at(i, i - 1), at(i + 1, i - 1), {i - 1, std::min(i + 3, last + 1)});
      set(i + 1, i - 1, 0);
    }
  }

  void make_diagonal() {
    constexpr int kMostSteps = 60;  // For one eigenvalue, which mostly takes two.
    for (int64_t last = size_ - 1; last > 0; --last) {
      for (int steps = 0; steps < kMostSteps && !is_loose(last); ++steps) {
        int64_t first = last - 1;
        while (first > 0 && !is_loose(first)) --first;
        if (first > 0) set(first, first - 1, 0);
        chase_bulge(first, last);
      }
    }
  }

  int64_t size_;
  std::vector<double> matrix_;
  std::vector<double> vectors_;  // By rows.
};

}  // namespace jsparse
