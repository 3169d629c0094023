// LU as two triangular matrices. Their sizes are ones that no program could know, so Python calls this
// directly. See triangles.py.
#include "pivoting/factoriser.h"
#include "runtime/direct.h"

namespace jsparse {
namespace {

// A triangular matrix by columns, for the pivots in turn. Its rows are the matrix's labels, in no order.
template <class T>
struct Triangle {
  std::vector<int64_t> starts{0};
  Indices labels, pivots;
  std::vector<T> values;

  Triangle(const Factors<T>& factors, int triangle) {
    std::vector<T> memory;
    for (const Block<T>& block : factors.blocks) {
      ColumnMajor<const T> panel{block.as_panels(memory).data + triangle * block.area(), block.height};
      for (int64_t k = 0; k < block.width; ++k) {
        // U takes in D, and gives up the scales of the columns.
        T pivot = T(1) / block.inverses()[k];
        pivots.push_back(block.labels(triangle)[k]);
        for (int64_t i = k; i < block.height; ++i) {
          T value = panel(i, k);
          if (value == T{}) continue;
          labels.push_back(block.labels(triangle)[i]);
          values.push_back(triangle ? times(value, pivot) / factors.scales.columns[labels.back()] : value);
        }
        starts.push_back(labels.size());
      }
    }
  }
};

template <class T>
void give_triangles(const Pool& pool, const Sparse<T>& a, int bits, Allocate allocate) {
  auto give = [&](const std::string& name, const auto& array) { hand_over(allocate, name.c_str(), array); };
  Store store({});
  Factoriser<T> factoriser(pool, Kind::kLu, a, nullptr, store, Use::kUnrefined);
  factoriser.run();
  if (!factoriser.is_regular(bits)) return;
  give("scales", factoriser.factors->scales.rows);
  for (int triangle : {0, 1}) {
    Triangle<T> found(*factoriser.factors, triangle);
    std::string name = triangle ? "upper" : "lower";
    give(name + "_starts", found.starts);
    give(name + "_labels", found.labels);
    give(name + "_pivots", found.pivots);
    give(name + "_values", found.values);
  }
}

}  // namespace
}  // namespace jsparse

// For a canonical, finite matrix in double precision. It hands each result to Python, or none if the matrix
// is singular. Returns false if memory ran out.
extern "C" [[gnu::visibility("default")]] bool jsparse_triangles(int32_t n, const int32_t* indptr,
                                                                 const int32_t* indices, const void* values,
                                                                 bool is_complex, int bits, int threads,
                                                                 jsparse::Allocate allocate) try {
  using namespace jsparse;
  Pool pool = own_threads(threads);
  if (is_complex)
    give_triangles<c128>(pool, {n, indptr, indices, static_cast<const c128*>(values)}, bits, allocate);
  else
    give_triangles<double>(pool, {n, indptr, indices, static_cast<const double*>(values)}, bits, allocate);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}
