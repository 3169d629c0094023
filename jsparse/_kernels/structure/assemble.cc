// Entries in any order -> canonical order. An entry whose first coordinate is out of range is dropped.
// Repeats have their values summed, and their map is each entry's slot.
#include <bit>
#include <utility>

#include "runtime/binder.h"
#include "structure/copy.h"

namespace jsparse {
namespace {

template <class I>
struct Axis {
  const I* in;
  I* out;
  int64_t size;
  int shift, bits;  // Its place in a sort key.
};

template <class I>
struct Layout {
  std::vector<Axis<I>> axes;
  int64_t entries, capacity, stride;
  int key_bits = 0, sorted_bits = 0;  // A stable sort can ignore the low `sorted_bits`.

  // The new indices are one matrix, or else a vector for each axis.
  Layout(const std::vector<Span<const I>>& coordinates, const std::vector<Array<I, 1, 2>>& indices,
         const int64_t* shape, int64_t unsorted_axes)
      : axes(coordinates.size()), entries(coordinates[0].size), capacity(indices[0].dims[0]) {
    bool interleaved = indices[0].dims.size() == 2;
    if (indices.size() != (interleaved ? 1 : axes.size()))
      throw std::invalid_argument("the new indices must be one matrix, or a vector for each axis");
    stride = interleaved ? axes.size() : 1;
    for (int64_t i = axes.size(); i-- > 0;) {
      int bits = std::bit_width(uint64_t(std::max<int64_t>(shape[i], 1) - 1));
      I* out = interleaved ? indices[0].data + (capacity ? i : 0) : indices[i].data;
      axes[i] = {coordinates[i].data, out, shape[i], key_bits, bits};
      key_bits += bits;
      if (i >= unsorted_axes) sorted_bits = key_bits;
    }
  }

  void pad(const Pool& pool, int64_t stored) const {
    pool.ranges(capacity - stored, [&](Range r) {
      for (Axis<I> axis : axes)
        for (int64_t p = stored + r.begin; p < stored + r.end; ++p) axis.out[p * stride] = I(axis.size);
    });
  }
};

// For entries that are in order and distinct already.
template <class I, class T>
int64_t compact(const Pool& pool, const Layout<I>& layout, Payload<T> values, T* out) {
  int64_t tasks = (layout.entries + kChunk - 1) / kChunk;
  Turns turns;
  return turns.run(pool, tasks, [&](int64_t task, int) {
    Range r = piece(layout.entries, task, tasks);
    Marks marks;
    Axis<I> first = layout.axes[0];
    using U = std::make_unsigned_t<I>;
    for (int64_t p = 0; p < r.size(); ++p) marks.flags[p] = U(first.in[r.begin + p]) < U(first.size);
    const uint16_t* kept = marks.listed;
    int64_t count = marks.list(r.size()), stride = layout.stride;
    int64_t start = turns.claim(task, count);
    count = std::min(count, layout.capacity - start);
    for (Axis<I> axis : layout.axes)
      for (int64_t i = 0; i < count; ++i) axis.out[(start + i) * stride] = axis.in[r.begin + kept[i]];
    for (int64_t i = 0; i < count; ++i) out[start + i] = values[r.begin + kept[i]];
  });
}

template <class Key, class T>
struct [[gnu::packed]] Item {
  Key key;
  T value;
};

// Stable sort on bits [low, high) of the keys. Returns whichever buffer holds the result.
template <class E>
E* radix_sort(E* items, Scratch<E>& scratch, int64_t size, int low, int high) {
  auto less = [low](const E& a, const E& b) { return (a.key >> low) < (b.key >> low); };
  if (low >= high || std::is_sorted(items, items + size, less)) return items;
  if (size < 48) {
    for (int64_t i = 1; i < size; ++i)
      for (int64_t j = i; j > 0 && less(items[j], items[j - 1]); --j) std::swap(items[j], items[j - 1]);
    return items;
  }
  int widest = std::min<int>(11, std::bit_width(uint64_t(size)));
  int passes = (high - low + widest - 1) / widest, width = (high - low + passes - 1) / passes;
  uint32_t mask = (1u << width) - 1;
  E* other = scratch.reserve(size);
  // Each pass counts the digits for the one after it.
  int64_t next[2048], counts[2048];
  std::fill_n(counts, mask + 1, 0);
  for (int64_t i = 0; i < size; ++i) ++counts[uint32_t(items[i].key >> low) & mask];
  for (int shift = low; shift < high; shift += width) {
    int64_t total = 0;
    for (int64_t digit = 0; digit <= mask; ++digit) {
      next[digit] = total;
      total += std::exchange(counts[digit], 0);
    }
    bool last = shift + width >= high;
#pragma GCC unroll 2
    for (int64_t i = 0; i < size; ++i) {
      E item = items[i];
      auto digits = item.key >> shift;
      other[next[uint32_t(digits) & mask]++] = item;
      if (!last) ++counts[uint32_t(digits >> width) & mask];
    }
    std::swap(items, other);
  }
  return items;
}

// Calls f(p, key) for the entries in `r` that are kept. Bits below `lowest` may be left out.
template <class Key, class I, class F>
void for_each_key(const Layout<I>& layout, Range r, int lowest, F f) {
  constexpr int64_t kBlock = 512;
  Key keys[kBlock];
  Axis<I> first = layout.axes[0];
  for (int64_t start = r.begin; start < r.end; start += kBlock) {
    int64_t size = std::min(kBlock, r.end - start);
    vectorised([&]<int>() {
      std::fill_n(keys, size, 0);
      for (Axis<I> axis : layout.axes) {
        uint64_t mask = (uint64_t(1) << axis.bits) - 1;
        if (axis.shift + axis.bits > lowest)
          for (int64_t i = 0, n = size, at = start; i < n; ++i)
            keys[i] |= Key(uint64_t(axis.in[at + i]) & mask) << axis.shift;
      }
    });
#pragma GCC unroll 4
    for (int64_t i = 0; i < size; ++i)
      if (within(first.in[start + i], first.size)) [[likely]]
        f(start + i, keys[i]);
  }
}

// Writes a sorted bucket's values or slots from `start` on, and moves its distinct keys to its front.
template <class E, class T>
void merge_repeats(E* items, int64_t size, int64_t start, int64_t capacity, bool slots, T* out) {
  auto previous = items[0].key;
  T sum{};
  for (int64_t i = 0, last = -1; i < size; ++i) {
    E item = items[i];
    bool fresh = i == 0 || item.key != previous;
    last += fresh;
    previous = item.key;
    items[last].key = item.key;
    if (start + last >= capacity) return;
    if (slots) {
      out[int64_t(item.value)] = T(start + last);
    } else {
      sum = fresh ? item.value : sum + item.value;
      out[start + last] = sum;
    }
  }
}

// Splits the entries by their keys' top bits into buckets that fit the cache, then sorts each by
// the low `shift` bits, which fit a Low.
template <class Key, class Low, class I, class T>
int64_t sort(const Pool& pool, const Layout<I>& layout, int shift, Payload<T> values, bool gives_slots,
             T* out) {
  using E = Item<Low, T>;
  int64_t buckets = int64_t(1) << (layout.key_bits - shift);
  int64_t parts = std::min<int64_t>(2 * pool.threads, tasks_for(layout.entries));
  std::vector<int64_t> next(parts * buckets), starts(buckets + 1);
  pool.run(parts, [&](int64_t part, int) {
    int64_t* counts = &next[part * buckets];
    for_each_key<Key>(layout, piece(layout.entries, part, parts), shift,
                      [=](int64_t, Key key) { ++counts[key >> shift]; });
  });
  for (int64_t bucket = 0, total = 0; bucket < buckets; ++bucket) {
    for (int64_t part = 0; part < parts; ++part) total += std::exchange(next[part * buckets + bucket], total);
    starts[bucket + 1] = total;
  }

  Scratch<E> items(starts[buckets]);
  pool.run(parts, [&](int64_t part, int) {
    int64_t* slots = &next[part * buckets];
    for_each_key<Key>(layout, piece(layout.entries, part, parts), 0,
                      [=, to = items.get()](int64_t p, Key key) {
                        E* item = to + slots[key >> shift]++;
                        __builtin_prefetch(item + 8, 1);
                        *item = {Low(key), values[p]};
                      });
  });

  std::vector<Scratch<E>> scratch(pool.threads);
  Turns turns;
  return turns.run(pool, buckets, [&](int64_t bucket, int worker) {
    int64_t size = starts[bucket + 1] - starts[bucket], distinct = size > 0;
    E* sorted = radix_sort(items.get() + starts[bucket], scratch[worker], size, layout.sorted_bits, shift);
    for (int64_t i = 1; i < size; ++i) distinct += sorted[i].key != sorted[i - 1].key;
    int64_t start = turns.claim(bucket, distinct);
    int64_t count = std::min(distinct, layout.capacity - start);
    if (count <= 0) return;
    merge_repeats(sorted, size, start, layout.capacity, gives_slots, out);
    vectorised([=, &layout, top = Key(bucket) << shift]<int>() {
      for (Axis<I> axis : layout.axes) {
        uint64_t mask = (uint64_t(1) << axis.bits) - 1;
        for (int64_t i = 0, stride = layout.stride; i < count; ++i)
          axis.out[(start + i) * stride] = I(uint64_t((top | sorted[i].key) >> axis.shift) & mask);
      }
    });
  });
}

template <class I, class T>
int64_t order(const Pool& pool, const Layout<I>& layout, Payload<T> values, bool gives_slots, T* out) {
  int bucket_bits = std::min({layout.key_bits, 11, int(std::bit_width(uint64_t(layout.entries / 4096)))});
  int shift = layout.key_bits - bucket_bits;
  if (shift <= 32) return sort<uint64_t, uint32_t>(pool, layout, shift, values, gives_slots, out);
  if (layout.key_bits < 64) return sort<uint64_t, uint64_t>(pool, layout, shift, values, gives_slots, out);
  return sort<unsigned __int128, unsigned __int128>(pool, layout, shift, values, gives_slots, out);
}

// Only the first `unsorted_axes` need sorting.
template <class I, class T>
void assemble(const Pool& pool, List<Span<const I>, 1> coordinates, Payload<T> values, int64_t unsorted_axes,
              bool repeats, OptionList shape, List<Array<I, 1, 2>, 2> indices, Span<T> out, Count<I> count) {
  Layout<I> layout(coordinates, indices, shape.as_matrix(1, coordinates.size()).data, unsorted_axes);
  bool gives_slots = values.numbered && repeats;
  if (gives_slots) std::fill_n(out.data, layout.entries, T(layout.capacity));
  int64_t needed = unsorted_axes || repeats ? order(pool, layout, values, gives_slots, out.data)
                                            : compact(pool, layout, values, out.data);
  int64_t stored = count.report(needed, layout.capacity);
  layout.pad(pool, stored);
  if (!gives_slots) std::fill(out.data + stored, out.data + layout.capacity, values.blank());
}
Register assemble_kernel("assemble", JSPARSE_TEMPLATE(assemble), kIndices,
                         Types<float, double, int32_t, int64_t>{});

}  // namespace
}  // namespace jsparse
