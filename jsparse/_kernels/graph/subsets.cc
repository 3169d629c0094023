// Floyd's algorithm for a uniform subset of each range. Arguments: (sizes, random bits).
#include "runtime/call.h"

namespace jsparse {
namespace {

Register subsets("subsets", [](Call& call) {
  with_index(call.in[0], [&]<class I>() {
    int64_t count = call.out[0].dims[1];
    auto draw = [&](Range r) {
      for (int64_t i = r.begin; i < r.end; ++i) {
        I size = call.in[0].as<I>()[i], *chosen = call.out[0].as<I>() + i * count;
        const uint32_t* bits = call.in[1].as<uint32_t>() + i * count;
        if (size <= count) {
          for (I k = 0; k < count; ++k) chosen[k] = k < size ? k : -1;
          continue;
        }
        for (I k = 0, last = size - I(count); k < count; ++k, ++last) {
          I pick = I(bits[k] % std::max(uint32_t(last + 1), 1u)),
            *at = std::lower_bound(chosen, chosen + k, pick);
          if (at < chosen + k && *at == pick) pick = last, at = chosen + k;
          std::copy_backward(at, chosen + k, chosen + k + 1);
          *at = pick;
        }
      }
    };
    call.pool.ranges(call.in[0].size, draw, 1 + kGrain / (count + 1));
  });
});

}  // namespace
}  // namespace jsparse
