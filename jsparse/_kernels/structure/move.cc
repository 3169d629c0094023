// Moving rows of values along a map, in which a number out of range stands for none.
// Several arrays of values count as one, end to end.
#include "runtime/csr.h"
#include "runtime/marks.h"
#include "runtime/memory.h"

namespace jsparse {
namespace {

constexpr int64_t kBlock = 256;

// Arrays of rows that are `size` words long.
template <class T>
struct Rows {
  std::vector<T*> data;
  std::vector<int64_t> starts{0};
  int64_t size;

  Rows(std::span<const Array> arrays, int64_t size) : size(size) {
    for (const Array& array : arrays)
      data.push_back(array.as<T>()), starts.push_back(starts.back() + array.dims[0]);
  }
  int64_t owner(int64_t row) const {
    return bisect({0, int64_t(data.size()) - 1}, [&](int64_t a) { return starts[a + 1] <= row; });
  }
  T* at(int64_t a, int64_t row) const { return data[a] + (row - starts[a]) * size; }
};

int64_t row_bytes(const Array& array) {
  int64_t bytes = array.item_bytes;
  for (int64_t size : array.dims.subspan(1)) bytes *= size;
  return bytes;
}

// Calls f.operator()<I, T>(size) for rows of `size` words of type T.
template <class F>
void with_words(const Array& map, const Array& values, F f) {
  with_index(map, [&]<class I>() {
    int64_t bytes = row_bytes(values);
    if (bytes == 8 && values.item_bytes == 8) return f.template operator()<I, uint64_t>(1);
    if (bytes == 4 && values.item_bytes == 4) return f.template operator()<I, uint32_t>(1);
    if (bytes == 2 && values.item_bytes == 2) return f.template operator()<I, uint16_t>(1);
    f.template operator()<I, uint8_t>(bytes);
  });
}

// What a block of a map holds. Most maps are long runs, then padding.
struct Survey {
  int64_t least, most;  // Of the numbers that are not negative.
  bool is_run;
};

template <class I>
Survey survey(const I* map, int64_t count) {
  Survey found;
  vectorised([=, &found]<int>() {
    using U = std::make_unsigned_t<I>;
    U least = ~U(0);
    I most = -1, gaps = 0, first = map[0];
    for (I j = 0; j < I(count); ++j)
      least = std::min(least, U(map[j])), most = std::max(most, map[j]), gaps |= map[j] - first - j;
    found = {int64_t(least), most, !gaps && first >= 0 && most >= first};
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
    Survey block = survey(map + start, end - start);
    if (block.most < 0 || block.least >= total) {
      run(nullptr, start, end - start);
      continue;
    }
    int64_t a = rows.owner(block.least), b = rows.owner(block.most);
    if (block.is_run && a == b && block.most < total) {
      run(rows.at(a, block.least), start, end - start);
      continue;
    }
    // Where row 0 would be, if all rows were in this array.
    auto origin = [&](int64_t owner) {
      return uintptr_t(rows.data[owner]) - rows.starts[owner] * size * sizeof(T);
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
        one(within(map[i], total) ? rows.at(rows.owner(map[i]), map[i]) : none, i, size);
      }
    }
  }
}

int64_t grain_for(int64_t bytes) { return std::max<int64_t>(1, 32 * kGrain / (bytes + 4)); }

// out[i] = values[map[i]], or zeros. Arguments: the map, then the values.
Register gather("gather", [](Call& call) {
  with_words(call.in[0], call.out[0], [&]<class I, class T>(int64_t size) {
    Rows<T> rows(std::span(call.in).subspan(1), size);
    std::vector<T> zeros(size);
    T* out = call.out[0].as<T>();
    auto run = [=](T* from, int64_t i, int64_t count) {
      from ? std::copy_n(from, count * size, out + i * size) : std::fill_n(out + i * size, count * size, 0);
    };
    auto one = [=](T* from, int64_t i, int64_t size) { std::copy_n(from, size, out + i * size); };
    call.pool.ranges(
        call.in[0].size, [&](Range r) { follow(call.in[0].as<I>(), r, rows, zeros.data(), run, one); },
        grain_for(size * sizeof(T)));
  });
});

// out[map[i]] = values[i], where no number comes twice.
void set_rows(const Pool& pool, const Array& map, const Array& values, std::span<const Array> out) {
  with_words(map, values, [&]<class I, class T>(int64_t size) {
    Rows<T> rows(out, size);
    const T* from = values.as<T>();
    auto run = [=](T* to, int64_t i, int64_t count) {
      if (to) std::copy_n(from + i * size, count * size, to);
    };
    auto one = [=](T* to, int64_t i, int64_t size) { std::copy_n(from + i * size, size, to); };
    pool.ranges(
        map.size, [&](Range r) { follow(map.as<I>(), r, rows, std::vector<T>(size).data(), run, one); },
        grain_for(size * sizeof(T)));
  });
}

void clear(const Pool& pool, const Array& array) {
  pool.ranges(array.bytes(), [&](Range r) { std::fill_n(array.data + r.begin, r.size(), 0); }, 64 * kGrain);
}

// The transpose of gather for a map in which no number comes twice. Arguments: the map, the values.
Register scatter("scatter", [](Call& call) {
  for (const Array& array : call.out) clear(call.pool, array);
  set_rows(call.pool, call.in[0], call.in[1], call.out);
});

// As scatter, but in place. Arguments: the target, the map, the values.
Register replace("replace", [](Call& call) { set_rows(call.pool, call.in[1], call.in[2], call.out); });

// As scatter, to one result, adding where a number comes again. A lone value keeps every bit. Each thread
// picks out the terms of its own rows, so that sums are in the order of the map.
Register scatter_add("scatter_add", [](Call& call) {
  Array reals = call.in[1];
  if (reals.type >= Type::kC64) reals.type = reals.type == Type::kC64 ? Type::kF32 : Type::kF64;
  clear(call.pool, call.out[0]);
  with_types<float, double>(call.in[0], reals, [&]<class I, class T>() {
    int64_t size = row_bytes(call.in[1]) / sizeof(T), count = call.in[0].size, rows = call.out[0].dims[0];
    int64_t parts = std::min<int64_t>(call.pool.threads, tasks_for(count * size, 8 * kGrain));
    call.pool.run(parts, [&](int64_t part, int) {
      Range own = piece(rows, part, parts);
      std::vector<uint8_t> seen(own.size());
      Marks marks;
      for (int64_t start = 0; start < count; start += kChunk)
        vectorised([=, &marks, seen = seen.data(), map = call.in[0].as<I>() + start,
                    values = call.in[1].as<T>() + start * size, out = call.out[0].as<T>()]<int>() {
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
  });
});

}  // namespace
}  // namespace jsparse
