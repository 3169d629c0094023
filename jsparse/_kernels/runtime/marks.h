// Turning a flag for each entry of a chunk into a list of entries, with no branch on a flag.
#pragma once

#include <array>
#include <cstdint>

#include "runtime/simd.h"

namespace jsparse {

// Entries that are worked on together, in cache.
constexpr int64_t kChunk = 8192;

class Marks {
 public:
  uint8_t flags[kChunk + 8];    // 0 or 1, set by the caller.
  uint16_t listed[kChunk + 8];  // The places of the ones.

  // Lists the ones among the first `size` flags, and returns how many there are.
  int64_t list(int64_t size) {
    using Eight = Vector<uint16_t, 8>;
    store(flags + size, uint64_t(0));
    Eight first{};
    int64_t count = 0;
    for (int64_t group = 0; group <= size / 8; ++group) {
      uint64_t bits = pack_flags(flags + 8 * group);
      bits_[group] = uint8_t(bits);
      before_[group] = uint16_t(count);
      store(listed + count, load<Eight>(kOnes.places[bits]) + first);
      count += kOnes.counts[bits];
      first += 8;
    }
    return count;
  }

  // After list(size), the ones before a place that is at most `size`.
  int64_t before(int64_t place) const {
    return before_[place / 8] + kOnes.counts[bits_[place / 8] & ((1 << place % 8) - 1)];
  }

  // Eight flags as bits. The product gathers the low bits of eight bytes into its top byte.
  static uint64_t pack_flags(const uint8_t* flags) {
    return load<uint64_t>(flags) * 0x0102040810204080 >> 56;
  }

 private:
  struct Ones {
    uint16_t places[256][8];
    uint8_t counts[256];
  };
  static constexpr Ones kOnes = [] {
    Ones ones{};
    for (int bits = 0; bits < 256; ++bits)
      for (int place = 0; place < 8; ++place)
        if (bits >> place & 1) ones.places[bits][ones.counts[bits]++] = uint16_t(place);
    return ones;
  }();
  uint8_t bits_[kChunk / 8 + 1];
  uint16_t before_[kChunk / 8 + 1];
};

}  // namespace jsparse
