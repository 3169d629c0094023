// Choosing the k largest of some unsigned keys, the earlier ones in a tie.
#pragma once

#include <bit>

#include "runtime/arrays.h"
#include "runtime/simd.h"

namespace jsparse {

template <class T>
using KeyOf = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

// A key in the order of the values, as `value_keys` in largest.py gives it.
template <class T>
KeyOf<T> value_key(T value) {
  using U = KeyOf<T>;
  constexpr U kSign = U(1) << (8 * sizeof(U) - 1);
  U bits = std::bit_cast<U>(value);
  if constexpr (std::is_integral_v<T>) return bits ^ kSign;
  U key = value < 0 ? ~bits : bits | kSign;
  return value != value ? ~U(0) : key;
}

// It keeps its scratch memory from one choice to the next.
template <class U>
class alignas(64) Selection {
 public:
  // The places of the k largest keys, rising. They are valid until the next call.
  std::span<const int64_t> largest(std::span<const U> keys, int64_t k);

 private:
  // A key that at least k reach, and few more.
  U lower_bound(std::span<const U> keys, int64_t k);
  // The k-th largest of `close_`.
  U ranked(int64_t k);

  std::vector<U> close_;
  std::vector<int64_t> places_;
};

extern template class Selection<uint32_t>;
extern template class Selection<uint64_t>;

}  // namespace jsparse
