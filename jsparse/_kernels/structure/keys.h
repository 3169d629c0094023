// The leading coordinates of COO entries as one integer each, which sort as the entries do.
#pragma once

#include <bit>

#include "structure/pattern.h"

namespace jsparse {

template <class I>
class Keys {
 public:
  // `sizes` are those of the leading axes. Together they need at most 62 bits.
  explicit Keys(std::span<const int64_t> sizes) {
    for (int64_t size : sizes) bits_.push_back(std::bit_width(uint64_t(std::max<int64_t>(size, 1) - 1)));
  }

  int64_t of(const Pattern<I>& a, int64_t p) const {
    const I* entry = a.indices + p * a.width;
    int64_t key = 0;
    for (int bits : bits_) key = key << bits | (*entry++ & mask(bits));
    return key;
  }

  void pack(const Pattern<I>& a, Range e, int64_t* keys) const {
    if (bits_.size() != 2) {
      for (int64_t p = e.begin; p < e.end; ++p) *keys++ = of(a, p);
      return;
    }
    vectorised([=, from = a.indices + 2 * e.begin, low = bits_[1]]<int>() {
      for (int64_t p = 0; p < e.size(); ++p)
        keys[p] = int64_t(uint64_t(from[2 * p]) << low) | from[2 * p + 1];
    });
  }

  void unpack(const int64_t* keys, int64_t count, I* to) const {
    if (bits_.size() == 2)
      return vectorised([=, low = bits_[1]]<int>() {
        for (int64_t p = 0; p < count; ++p) {
          to[2 * p] = I(uint64_t(keys[p]) >> low);
          to[2 * p + 1] = I(keys[p] & mask(low));
        }
      });
    int64_t width = bits_.size(), shift = 0;
    for (int64_t axis = width; axis-- > 0;) {
      int bits = bits_[axis];
      for (int64_t p = 0; p < count; ++p) to[p * width + axis] = I(keys[p] >> shift & mask(bits));
      shift += bits;
    }
  }

  // Keys that cut the patterns into parts, each with about `grain` entries of any one of them at most.
  std::vector<int64_t> cuts(std::span<const Pattern<I>> patterns, int64_t grain) const {
    std::vector<int64_t> keys{0, INT64_MAX};
    for (const Pattern<I>& a : patterns)
      for (int64_t i = 1, parts = tasks_for(a.nnz, grain); i < parts; ++i)
        keys.push_back(of(a, piece(a.nnz, i, parts).begin));
    std::sort(keys.begin(), keys.end());
    return keys;
  }

  // The entries whose keys are from cuts[part] up to the next cut.
  Range between(const Pattern<I>& a, const std::vector<int64_t>& cuts, int64_t part) const {
    auto start = [&](int64_t key) { return bisect({0, a.nnz}, [&](int64_t p) { return of(a, p) < key; }); };
    Range e{start(cuts[part]), start(cuts[part + 1])};
    if (e.size() < 0) throw Damaged();
    return e;
  }

 private:
  static int64_t mask(int bits) { return (int64_t(1) << bits) - 1; }
  std::vector<int> bits_;
};

}  // namespace jsparse
