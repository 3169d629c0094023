// The transpose of a compressed matrix, at the same capacity.
#include <bit>
#include <bitset>
#include <numeric>
#include <utility>

#include "runtime/binder.h"
#include "structure/copy.h"

namespace jsparse {
namespace {

// A stable counting sort by column >> shift. Calls move(slot, source slot, row, column) for each entry,
// and writes where each of the `groups` ends.
template <class I, class Move>
void distribute(const Pool& pool, const Csr<I>& a, int shift, int64_t groups, I* ends, Move move) {
  // Each part counts every group, so many groups get few parts.
  int64_t parts = std::min({int64_t(pool.threads), tasks_for(a.nnz, 4 * kGrain), 1 + a.nnz / (groups + 1)});
  int64_t stride = groups + 16;
  Scratch<I> next(parts * stride);
  std::vector<Range> rows(parts);
  // For each run of groups, its entries in each part.
  std::vector<I> totals(parts * parts);
  pool.run(parts, [&](int64_t part, int) {
    I* counts = next.get() + part * stride;
    std::fill_n(counts, groups, 0);
    rows[part] = a.part(part, parts);
    Range e = a.entries(rows[part]);
    vectorised([=]<int>() {
#pragma GCC unroll 4
      for (int64_t p = e.begin; p < e.end; ++p) ++counts[a.indices[p] >> shift];
    });
    for (int64_t run = 0; run + 1 < parts; ++run) {
      Range own = piece(groups, run, parts);
      totals[run * parts + part] = std::reduce(counts + own.begin, counts + own.end);
    }
  });
  (groups > 4 * kGrain ? pool : Pool{}).run(parts, [=, &totals, next = next.get()](int64_t run, int) {
    I total = std::reduce(totals.begin(), totals.begin() + run * parts);
    for (auto [j, end] = piece(groups, run, parts); j < end; ++j) {
      for (int64_t part = 0; part < parts; ++part) total += std::exchange(next[part * stride + j], total);
      ends[j] = total;
    }
  });
  pool.run(parts, [&](int64_t part, int) {
    vectorised([&, slots = next.get() + part * stride]<int>() {
      for_each_entry(a, rows[part],
                     [=](int64_t p, I row, I column) { move(slots[column >> shift]++, p, row, column); });
    });
  });
}

// Whether neighbouring entries mostly go to different places, so that moving each would miss the cache.
template <class I>
bool is_scattered(const Csr<I>& a) {
  constexpr int64_t kWindow = 1024, kWindows = 4;
  if (a.columns < 4 * kGrain || a.nnz < 64 * kGrain || a.columns > 16 * a.nnz) return false;
  int64_t places = 0;
  for (int64_t w = 0; w < kWindows; ++w) {
    std::bitset<8 * kWindow> seen;
    const I* window = a.indices + (2 * w + 1) * a.nnz / (2 * kWindows);
    for (int64_t i = 0; i < kWindow; ++i) seen.set(uint64_t(window[i]) / 8 % seen.size());
    places += seen.count();
  }
  return places > kWindows * kWindow / 4;
}

// First into bands of columns that fit the cache, and then within each band.
template <class I, class T>
void by_bands(const Pool& pool, const Csr<I>& a, Payload<T> values, const Result<I, T>& out) {
  int64_t wanted = std::clamp<int64_t>(a.nnz / (4 * kGrain), 16, 512);
  int shift = std::min<int>(16, std::bit_width(uint64_t(a.columns / wanted)) - 1);
  int64_t width = int64_t(1) << shift, bands = (a.columns + width - 1) / width;
  std::vector<I> bounds(bands + 1);
  Scratch<uint16_t> offsets(a.nnz);
  distribute(
      pool, a, shift, bands, bounds.data() + 1,
      [=, rows = out.indices, moved = out.values, to = offsets.get()](I slot, int64_t p, I row, I column) {
        prefetch(rows + slot, 32, 1, 1);
        prefetch(moved + slot, 32, 1, 1);
        prefetch(to + slot, 64, 1, 1);
        rows[slot] = row;
        moved[slot] = values[p];
        to[slot] = uint16_t(column & (width - 1));
      });
  std::vector<Staged<I, T>> stages(pool.threads);
  pool.run(bands, [&](int64_t band, int worker) {
    I start = bounds[band], size = bounds[band + 1] - start;
    I* next = out.indptr + 1 + band * width;
    int64_t columns = std::min(width, a.columns - band * width);
    const uint16_t* offset = offsets.get() + start;
    std::fill_n(next, columns, 0);
#pragma GCC unroll 4
    for (int64_t i = 0; i < size; ++i) ++next[offset[i]];
    I total = start;
    for (int64_t j = 0; j < columns; ++j) total += std::exchange(next[j], total);
    stages[worker].reserve(size);
    I *rows = stages[worker].indices.get(), *indices = out.indices;
    T *from = stages[worker].values.get(), *moved = out.values;
    std::copy_n(indices + start, size, rows);
    std::copy_n(moved + start, size, from);
#pragma GCC unroll 4
    for (int64_t i = 0; i < size; ++i) {
      I slot = next[offset[i]]++;
      indices[slot] = rows[i];
      moved[slot] = from[i];
    }
  });
}

template <class I, class T>
void transpose(const Pool& pool, Csr<I> a, Payload<T> values, Shape shape, NewPattern<I, T> result) {
  Result<I, T> out(pool, result, shape, values.blank());
  a.columns = out.rows;
  if (is_scattered(a))
    by_bands(pool, a, values, out);
  else
    distribute(pool, a, 0, a.columns, out.indptr + 1,
               [=, rows = out.indices, moved = out.values](I slot, int64_t p, I row, I) {
                 rows[slot] = row;
                 moved[slot] = values[p];
               });
  out.finish(a.nnz);
}
Register transpose_kernel("transpose", JSPARSE_TEMPLATE(transpose), kIndices, kWords);

}  // namespace
}  // namespace jsparse
