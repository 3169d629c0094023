// Greedy colourings, as colouring.py defines them. One that would need more than `limit` colours gives -1s.
#include <bit>

#include "runtime/binder.h"
#include "runtime/csr.h"

namespace jsparse {
namespace {

// Sets of colours, as bits.
class ColourSets {
 public:
  ColourSets(int64_t count, int64_t limit) : words_(limit / 64 + 1), bits_(count * words_) {}

  bool has(int64_t set, int64_t colour) const { return bits_[set * words_ + colour / 64] >> colour % 64 & 1; }
  void add(int64_t set, int64_t colour) { bits_[set * words_ + colour / 64] |= uint64_t(1) << colour % 64; }
  void clear(int64_t set) { std::fill_n(&bits_[set * words_], words_, 0); }

  void add_all(int64_t set, const ColourSets& others, int64_t other) {
    for (int64_t i = 0; i < words_; ++i) bits_[set * words_ + i] |= others.bits_[other * words_ + i];
  }

  int64_t lowest_absent(int64_t set) const {
    int64_t i = 0;
    while (i + 1 < words_ && !~bits_[set * words_ + i]) ++i;
    return 64 * i + std::countr_one(bits_[set * words_ + i]);
  }

 private:
  int64_t words_;
  std::vector<uint64_t> bits_;
};

// `columns` is compressed by columns.
template <class I>
void colour_columns(Csr<I> columns, Span<const I> order, int64_t rows, int64_t limit, Span<I> colours) {
  ColourSets in_row(rows, limit), taken(1, limit);
  for (I j : std::span(order.data, order.size)) {
    taken.clear(0);
    for (auto [p, end] = columns.row(j); p < end; ++p) taken.add_all(0, in_row, columns.indices[p]);
    int64_t colour = taken.lowest_absent(0);
    if (colour >= limit) return std::fill(colours.data, colours.end(), -1);
    colours[j] = I(colour);
    for (auto [p, end] = columns.row(j); p < end; ++p) in_row.add(columns.indices[p], colour);
  }
}
Register columns_kernel("colour_columns", JSPARSE_TEMPLATE(colour_columns), kIndices);

template <class I>
void colour_stars(Csr<I> graph, Span<const I> order, int64_t, int64_t limit, Span<I> colours) {
  ColourSets once(graph.rows, limit), twice(graph.rows, limit), hubs(graph.rows, limit), taken(1, limit);
  auto neighbours = [&](I v) { return std::span(graph.indices + graph.indptr[v], graph.row(v).size()); };
  std::fill(colours.data, colours.end(), -1);
  for (I v : std::span(order.data, order.size)) {
    taken.clear(0);
    taken.add_all(0, once, v);
    for (I w : neighbours(v))
      if (colours[w] >= 0) taken.add_all(0, twice.has(v, colours[w]) ? once : hubs, w);
    int64_t colour = taken.lowest_absent(0);
    if (colour >= limit) return std::fill(colours.data, colours.end(), -1);
    colours[v] = I(colour);
    for (I w : neighbours(v)) {
      bool is_repeat = once.has(w, colour);
      if (colours[w] >= 0 && twice.has(v, colours[w])) hubs.add(w, colour);
      if (colours[w] >= 0 && is_repeat) {
        hubs.add(v, colours[w]);
        if (!twice.has(w, colour))
          for (I leaf : neighbours(w))
            if (colours[leaf] == colour) hubs.add(leaf, colours[w]);
      }
      (is_repeat ? twice : once).add(w, colour);
    }
  }
}
Register stars_kernel("colour_stars", JSPARSE_TEMPLATE(colour_stars), kIndices);

}  // namespace
}  // namespace jsparse
