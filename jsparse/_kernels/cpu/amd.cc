// The approximate minimum degree ordering, from Eigen.
#define EIGEN_MPL2_ONLY
#include <Eigen/OrderingMethods>

#include "graph.h"

namespace jsparse {

Indices minimum_degree(const Graph& graph) {
  int32_t n = graph.size();
  std::vector<char> ones(graph.neighbours.size(), 1);
  Eigen::SparseMatrix<char> matrix = Eigen::Map<const Eigen::SparseMatrix<char>>(
      n, n, ones.size(), graph.starts.data(), graph.neighbours.data(), ones.data());
  Eigen::AMDOrdering<int32_t>::PermutationType order;
  // AMDOrdering would first spend as long again on making the pattern symmetric.
  Eigen::internal::minimum_degree_ordering(matrix, order);
  return {order.indices().data(), order.indices().data() + n};
}

}  // namespace jsparse
