// Gives each column the lowest colour that no earlier column sharing a row with it has.
// Arguments: (indptr, indices) by rows, then by columns.
#include "runtime/csr.h"

namespace jsparse {
namespace {

Register colour("colour", [](Call& call) {
  with_index(call.in[0], [&]<class I>() {
    Csr<I> rows(call.in[0], call.in[1], call.out[0].size), columns(call.in[2], call.in[3], rows.rows);
    rows.check_all(call.pool), columns.check_all(call.pool);
    I* colours = call.out[0].as<I>();
    std::vector<int64_t> taken_for(columns.rows + 1, -1);
    for (int64_t j = 0; j < columns.rows; ++j) {
      for (auto [p, end] = columns.row(j); p < end; ++p)
        for (auto [q, stop] = rows.row(columns.indices[p]); q < stop && rows.indices[q] < j; ++q)
          taken_for[colours[rows.indices[q]]] = j;
      for (colours[j] = 0; taken_for[colours[j]] == j;) ++colours[j];
    }
  });
});

}  // namespace
}  // namespace jsparse
