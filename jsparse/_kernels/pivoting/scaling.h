// Scalings and matchings, which make large entries the pivots in whatever units a matrix comes.
#pragma once

#include "pivoting/matrix.h"

namespace jsparse {

// Each takes the magnitudes of the entries. A `symmetric` scaling is the same for rows and columns.

// Improves `start` by Sinkhorn's sweeps, towards rows and columns that add up to 1.
Scales balanced(const Sparse<double>& sizes, Scales start, bool symmetric, int sweeps);

// Whether each diagonal entry would be a fair pivot, once scaled.
bool has_fair_diagonal(const Sparse<double>& sizes, const Scales& scales);

// For a Hermitian matrix, `scales` changed so that the entries which couple its weak diagonal entries to the
// fair ones dwarf both. Pivots then pair the two, which does not square the condition of those couplings.
Scales favouring_pairs(const Sparse<double>& sizes, Scales scales);

struct Matching {
  Indices rows;   // For each column.
  Scales scales;  // They make the matched entries about 1, and no others much larger.
};

// The matching with about the largest product, or none if the matrix is structurally singular.
std::optional<Matching> heaviest_matching(const Sparse<double>& sizes, bool symmetric);

}  // namespace jsparse
