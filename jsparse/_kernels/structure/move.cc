// Moving rows of values along a map, in which a number out of range stands for none.
// Several arrays of values count as one, end to end.
#include "runtime/binder.h"
#include "runtime/csr.h"
#include "runtime/marks.h"
#include "runtime/memory.h"

namespace jsparse {
namespace {

constexpr int64_t kBlock = 256;

// Values move as words of their own width where there is one, and otherwise as bytes.
constexpr Types<uint32_t, uint64_t, uint16_t, std::byte> kUnits;

// Arrays of rows that are `size` words long.
template <class T>
struct Rows {
  std::span<const Table<T>> arrays;
  std::vector<int64_t> starts;
  int64_t size;

  Rows(std::span<const Table<T>> arrays, int64_t size)
      : arrays(arrays), starts(arrays.size() + 1), size(size) {
    for (size_t a = 0; a < arrays.size(); ++a) starts[a + 1] = starts[a] + arrays[a].rows;
  }
  int64_t owner(int64_t row) const {
    return bisect({0, std::ssize(arrays) - 1}, [&](int64_t a) { return starts[a + 1] <= row; });
  }
  T* at(int64_t a, int64_t row) const { return arrays[a].data + (row - starts[a]) * size; }
};

// What a block of a map holds. Most maps are long runs, then padding.
struct Survey {
  int64_t lowest, highest;  // Of the numbers that are not negative.
  bool is_run;
};

template <class I>
Survey survey(const I* map, int64_t count) {
  Survey found;
  vectorised([=, &found]<int>() {
    using U = std::make_unsigned_t<I>;
    U lowest = ~U(0);
    I highest = -1, gaps = 0, first = map[0];
    for (I j = 0; j < I(count); ++j) {
      lowest = std::min(lowest, U(map[j]));
      highest = std::max(highest, map[j]);
      gaps |= map[j] - first - j;
    }
    found = {int64_t(lowest), highest, !gaps && first >= 0 && highest >= first};
  });
  return found;
}

// Calls run(row, i, count) where the map names `count` rows that lie together, from i on; and otherwise
// one(row, i), with `none` for the row where there is none.
template <class I, class T, class Run, class One>
void follow(const I* map, Range r, const Rows<T>& rows, T* none, Run run, One one) {
  const int64_t total = rows.starts.back(), size = rows.size;
  auto either = [none](bool found, uintptr_t row) {  // In bits, since a conditional would become a branch.
    return reinterpret_cast<T*>(uintptr_t(none) ^ ((row ^ uintptr_t(none)) & -uintptr_t(found)));
  };
  for (int64_t start = r.begin; start < r.end; start += kBlock) {
    int64_t end = std::min(start + kBlock, r.end);
    // Two arrays need no search, so then a block that is plainly no run and no padding needs no survey.
    bool is_mixed = within(map[start], total) && int64_t(map[end - 1]) - map[start] != end - 1 - start;
    Survey block =
        is_mixed && rows.arrays.size() <= 2 ? Survey{0, total - 1, false} : survey(map + start, end - start);
    if (block.highest < 0 || block.lowest >= total) {
      run(nullptr, start, end - start);
      continue;
    }
    int64_t a = rows.owner(block.lowest), b = rows.owner(block.highest);
    if (block.is_run && a == b && block.highest < total) {
      run(rows.at(a, block.lowest), start, end - start);
      continue;
    }
    // Where row 0 would be, if all rows were in this array.
    auto origin = [&](int64_t owner) {
      return uintptr_t(rows.arrays[owner].data) - rows.starts[owner] * size * sizeof(T);
    };
    uintptr_t low = origin(a), high = origin(b), border = rows.starts[b];
    if (size == 1 && a == b) {
#pragma GCC unroll 4
      for (int64_t i = start; i < end; ++i)
        one(either(within(map[i], total), low + uintptr_t(map[i]) * sizeof(T)), i, 1);
    } else if (size == 1 && b == a + 1) {
#pragma GCC unroll 4
      for (int64_t i = start; i < end; ++i) {
        uintptr_t row = map[i];
        one(either(row < uintptr_t(total),
                   (low ^ ((low ^ high) & -uintptr_t(row >= border))) + row * sizeof(T)),
            i, 1);
      }
    } else {
      for (int64_t i = start; i < end; ++i) {
        prefetch(reinterpret_cast<T*>(low), map[std::min(i + 16, r.end - 1)], size, size);
        uintptr_t first = a == b ? low : origin(rows.owner(map[i]));
        one(either(within(map[i], total), first + uintptr_t(map[i]) * size * sizeof(T)), i, size);
      }
    }
  }
}

int64_t grain_for(int64_t bytes) { return std::max<int64_t>(1, 32 * kGrain / (bytes + 4)); }

// out[i] = values[map[i]], or zeros.
template <class I, class T>
void gather(const Pool& pool, Span<const I> map, List<Table<const T>> values, Table<T> result) {
  int64_t size = result.columns;
  Rows<const T> rows(values, size);
  const std::vector<T> zeros(size);
  T* out = result.data;
  auto run = [=](const T* from, int64_t i, int64_t count) {
    if (from)
      std::copy_n(from, count * size, out + i * size);
    else
      std::fill_n(out + i * size, count * size, T{});
  };
  auto one = [=](const T* from, int64_t i, int64_t size) { std::copy_n(from, size, out + i * size); };
  auto move = [&](Range r) { follow(map.data, r, rows, zeros.data(), run, one); };
  pool.ranges(map.size, move, grain_for(size * sizeof(T)));
}
Register gather_kernel("gather", JSPARSE_TEMPLATE(gather), kIndices, kUnits);

// out[map[i]] = values[i], where no number comes twice.
template <class I, class T>
void set_rows(const Pool& pool, Span<const I> map, Table<const T> values, std::span<const Table<T>> out) {
  int64_t size = values.columns;
  Rows<T> rows(out, size);
  const T* from = values.data;
  auto run = [=](T* to, int64_t i, int64_t count) {
    if (to) std::copy_n(from + i * size, count * size, to);
  };
  auto one = [=](T* to, int64_t i, int64_t size) { std::copy_n(from + i * size, size, to); };
  auto move = [&](Range r) {
    std::vector<T> discarded(size);
    follow(map.data, r, rows, discarded.data(), run, one);
  };
  pool.ranges(map.size, move, grain_for(size * sizeof(T)));
}

void clear(const Pool& pool, void* data, int64_t bytes) {
  auto zero = [=](Range r) { std::fill_n(static_cast<char*>(data) + r.begin, r.size(), 0); };
  pool.ranges(bytes, zero, 64 * kGrain);
}

// The transpose of gather, for a map in which no number comes twice.
template <class I, class T>
void scatter(const Pool& pool, Span<const I> map, Table<const T> values, List<Table<T>> results) {
  for (Table<T> result : results) clear(pool, result.data, result.size() * sizeof(T));
  set_rows<I, T>(pool, map, values, results);
}
Register scatter_kernel("scatter", JSPARSE_TEMPLATE(scatter), kIndices, kUnits);

// As scatter, but in place: the result is the target's own memory.
template <class I, class T>
void replace(const Pool& pool, Table<const T> /*target*/, Span<const I> map, Table<const T> values,
             Table<T> result) {
  set_rows<I, T>(pool, map, values, {&result, 1});
}
Register replace_kernel("replace", JSPARSE_TEMPLATE(replace), kIndices, kUnits);

// Zeroes the padding in place: the result is the values' own memory.
template <class I>
void tidy(Table<const std::byte> /*values*/, Scalar<const I> nnz, Table<std::byte> result) {
  int64_t stored = std::clamp<int64_t>(*nnz, 0, result.rows);
  std::fill(result.row(stored), result.row(result.rows), std::byte{});
}
Register tidy_kernel("tidy", JSPARSE_TEMPLATE(tidy), kIndices);

// A lone value keeps every bit. Each thread picks out the terms of its own rows, so that sums are in the
// order of the map.
template <class I, class T>
void add_rows(const Pool& pool, Span<const I> whole_map, Matrix<const T> all_values, Matrix<T> result) {
  int64_t size = all_values.columns, count = whole_map.size, rows = result.rows;
  int64_t parts = std::min<int64_t>(pool.threads, tasks_for(count * size, 8 * kGrain));
  pool.run(parts, [&](int64_t part, int) {
    Range own = piece(rows, part, parts);
    std::vector<uint8_t> seen(own.size());
    Marks marks;
    for (int64_t start = 0; start < count; start += kChunk)
      vectorised([=, &marks, seen = seen.data(), map = whole_map.data + start, values = all_values.row(start),
                  out = result.data]<int>() {
        using U = std::make_unsigned_t<I>;
        int64_t n = std::min(kChunk, count - start);
        for (int64_t j = 0; j < n; ++j) marks.flags[j] = U(map[j] - I(own.begin)) < U(own.size());
        for (int64_t j = 0, terms = marks.list(n); j < terms; ++j) {
          int64_t row = map[marks.listed[j]];
          const T* from = values + marks.listed[j] * size;
          T* to = out + row * size;
          bool again = std::exchange(seen[row - own.begin], 1);
          if (size == 1) {
            T either[] = {*from, *to + *from};
            *to = either[again];
          } else if (again) {
            for (int64_t c = 0; c < size; ++c) to[c] += from[c];
          } else {
            std::copy_n(from, size, to);
          }
        }
      });
  });
}

// As scatter, to one result, adding where a number comes again.
template <class I, class T>
void scatter_add(const Pool& pool, Span<const I> map, Table<const T> values, Table<T> result) {
  clear(pool, result.data, result.size() * sizeof(T));
  add_rows(pool, map, as_reals(values), as_reals(result));
}
Register scatter_add_kernel("scatter_add", JSPARSE_TEMPLATE(scatter_add), kIndices, kInexact);

}  // namespace
}  // namespace jsparse
