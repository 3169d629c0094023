// Floyd's algorithm for a uniform subset of each range.
#include "runtime/binder.h"

namespace jsparse {
namespace {

template <class I>
void subsets(const Pool& pool, Span<const I> sizes, Matrix<const uint32_t> random_bits, Matrix<I> out) {
  int64_t count = out.columns;
  auto draw = [=](Range r) {
    for (int64_t i = r.begin; i < r.end; ++i) {
      I size = sizes[i];
      I* chosen = out.row(i);
      const uint32_t* bits = random_bits.row(i);
      if (size <= count) {
        for (I k = 0; k < count; ++k) chosen[k] = k < size ? k : -1;
        continue;
      }
      I last = size - I(count);
      for (I k = 0; k < count; ++k) {
        I pick = I(bits[k] % std::max(uint32_t(last + 1), 1u));
        I* at = std::lower_bound(chosen, chosen + k, pick);
        if (at < chosen + k && *at == pick) {
          pick = last;
          at = chosen + k;
        }
        std::copy_backward(at, chosen + k, chosen + k + 1);
        *at = pick;
        ++last;
      }
    }
  };
  pool.ranges(sizes.size, draw, 1 + kGrain / (count + 1));
}
Register subsets_kernel("subsets", JSPARSE_TEMPLATE(subsets), kIndices);

}  // namespace
}  // namespace jsparse
