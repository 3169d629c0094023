// Products of compressed matrices, row by row, with scratch for one dense row per thread.
#include <bit>
#include <utility>

#include "reductions/largest.h"
#include "runtime/binder.h"
#include "runtime/csr.h"
#include "structure/writer.h"

namespace jsparse {
namespace {

// One row of a product. Two levels of bits mark its columns, and yield them in order with no sort.
template <class I, class T>
struct alignas(64) Accumulator {
  std::vector<T> sums;
  std::vector<uint64_t> columns, words;

  void prepare(int64_t width) {
    if (!words.empty()) return;
    sums.resize(width);
    columns.resize(width / 64 + 1);
    words.resize(width / 4096 + 1);
  }

  void add(uint64_t column, T value) {
    sums[column] += value;
    columns[column / 64] |= uint64_t(1) << column % 64;
    words[column / 4096] |= uint64_t(1) << column / 64 % 64;
  }

  // Moves the entries, all within `span`, to the output and returns their number.
  int64_t drain(Range span, I* indices, T* values) {
    int64_t n = 0;
    for (int64_t top = span.begin / 4096; top * 4096 < span.end; ++top) {
      for (uint64_t marks = std::exchange(words[top], 0); marks; marks &= marks - 1) {
        int64_t word = top * 64 + std::countr_zero(marks);
        for (uint64_t bits = std::exchange(columns[word], 0); bits; bits &= bits - 1)
          indices[n++] = I(word * 64 + std::countr_zero(bits));
      }
    }
    for (int64_t i = 0; i < n; ++i) values[i] = std::exchange(sums[indices[i]], T{});
    return n;
  }
};

// A row with few terms over a wide span, which is quicker to sort than to sweep.
template <class I, class T>
struct alignas(64) Terms {
  std::vector<std::pair<I, T>> terms;

  void add(I column, T value) { terms.emplace_back(column, value); }

  int64_t drain(I* indices, T* values) {
    auto before = [](const auto& a, const auto& b) { return a.first < b.first; };
    if (terms.size() > 32)
      std::stable_sort(terms.begin(), terms.end(), before);
    else
      for (size_t i = 1; i < terms.size(); ++i)
        for (size_t j = i; j > 0 && before(terms[j], terms[j - 1]); --j) std::swap(terms[j], terms[j - 1]);
    int64_t n = 0;
    for (auto [column, value] : terms) {
      if (n == 0 || indices[n - 1] != column) {
        indices[n] = column;
        values[n] = T{};
        ++n;
      }
      values[n - 1] += value;
    }
    terms.clear();
    return n;
  }
};

// Whether row i of a @ b, which has this many terms, spans far more words of marks than that.
template <class I>
bool is_thin(const Csr<I>& a, const Csr<I>& b, int64_t i, int64_t terms) {
  int64_t widest = 8 * 4096 * terms, low = b.columns, high = 0;
  if (b.columns <= widest) return false;
  for (auto [p, end] = a.row(i); p < end; ++p)
    if (Range e = b.row(a.indices[p]); e.size()) {
      low = std::min<int64_t>(low, b.indices[e.begin]);
      high = std::max<int64_t>(high, b.indices[e.end - 1]);
    }
  return high - low > widest || terms <= 4;
}

// The multiplications before each row of a @ b, plus one per row.
template <class I>
Scratch<int64_t> work_before(const Pool& pool, const Csr<I>& a, const Csr<I>& b) {
  b.check_all(pool);
  Scratch<int64_t> work(a.rows + 1);
  int64_t tasks = tasks_for(a.work(), 4 * kGrain);
  pool.run(tasks, [&](int64_t task, int) {
    Range rows = a.part(task, tasks);
    std::fill_n(work.get() + rows.begin + 1, rows.size(), 0);
    for_each_entry(a, rows, [&](int64_t, I i, I k) { work[i + 1] += b.row(k).size(); });
  });
  work[0] = 0;
  for (int64_t i = 0; i < a.rows; ++i) work[i + 1] += work[i] + 1;
  return work;
}

// Drops all but the largest values of a row.
template <class I, class T>
struct Trimmer {
  std::vector<KeyOf<T>> keys;
  Selection<KeyOf<T>> selection;

  // Returns how many entries are left.
  int64_t trim(I* indices, T* values, int64_t size, int64_t most) {
    if constexpr (!kIsComplex<T>) {
      if (size <= most) return size;
      keys.resize(std::max<int64_t>(size, keys.size()));
      vectorised([=, to = keys.data()]<int>() {
        for (int64_t p = 0; p < size; ++p) to[p] = value_key(values[p]);
      });
      std::span<const int64_t> chosen = selection.largest({keys.data(), size_t(size)}, most);
      size = chosen.size();
      for (int64_t i = 0; i < size; ++i) {
        indices[i] = indices[chosen[i]];
        values[i] = values[chosen[i]];
      }
    }
    return size;
  }
};

constexpr Types<float, double, c64, c128, int32_t, int64_t> kNumbers;

// The product of a and b, which have the values x and y. Each row keeps its `most` largest values.
template <class I, class T>
void sparse_product(const Pool& pool, Csr<I> a, Span<const T> x, Csr<I> b, Span<const T> y, int64_t columns,
                    int64_t most, NewPattern<I, T> result) {
  a.columns = b.rows;
  b.columns = columns;
  Scratch<int64_t> work = work_before(pool, a, b);
  int64_t tasks = std::min(a.rows + 1, tasks_for(work[a.rows], 4 * kGrain));
  auto rows_of = [&](int64_t task) {
    return balanced(a.rows, task, tasks, [&](int64_t i) { return work[i]; });
  };
  std::vector<Accumulator<I, T>> accumulators(pool.threads);
  std::vector<Terms<I, T>> lists(pool.threads);
  std::vector<Trimmer<I, T>> trimmers(pool.threads);
  // The rows of a large b are fetched this many entries of a ahead.
  constexpr int64_t kAhead = 4;
  bool is_large = b.nnz * int64_t(sizeof(I) + sizeof(T)) > kCacheBytes;
  auto multiply = [&](Range rows, Staged<I, T>& staged, int worker) {
    staged.reserve(std::min(work[rows.end] - work[rows.begin], rows.size() * b.columns));
    int64_t n = 0, last = a.indptr[rows.end];
    for (int64_t i = rows.begin; i < rows.end; ++i) {
      I low = I(b.columns), high = 0;
      auto add_terms = [&](auto& row) {
        for (int64_t p = a.indptr[i]; p < a.indptr[i + 1]; ++p) {
          if (is_large && p + 2 * kAhead < last) {
            prefetch(b.indptr, a.indices[p + 2 * kAhead], 1, 1);
            I ahead = b.indptr[a.indices[p + kAhead]];
            prefetch(b.indices, ahead, 1, 1);
            prefetch(y.data, ahead, 1, 1);
          }
          T scale = x[p];
          for (auto [q, end] = b.row(a.indices[p]); q < end; ++q) {
            I column = b.indices[q];
            low = std::min(low, column);
            high = std::max(high, column);
            row.add(column, times(scale, y[q]));
          }
        }
      };
      I* indices = staged.indices.get() + n;
      T* values = staged.values.get() + n;
      int64_t size;
      if (is_thin(a, b, i, work[i + 1] - work[i] - 1)) {
        add_terms(lists[worker]);
        size = lists[worker].drain(indices, values);
      } else {
        accumulators[worker].prepare(b.columns);
        add_terms(accumulators[worker]);
        size = accumulators[worker].drain({low, int64_t(high) + 1}, indices, values);
      }
      n += trimmers[worker].trim(indices, values, size, most);
      staged.ends[i - rows.begin] = n;
    }
  };
  const int64_t shape[] = {a.rows, b.columns};
  write_rows(Result<I, T>(pool, result, shape), tasks, rows_of, multiply);
}
Register sparse_product_kernel("sparse_product", JSPARSE_TEMPLATE(sparse_product), kIndices, kNumbers);

enum class Wanted : int64_t { kA, kB, kC };

// For the sum of a[i,k] b[k,j] c[i,j], the derivative by the values of one, given those of the other two as u
// and v.
template <class I, class T>
void masked_product(const Pool& pool, Csr<I> a, Csr<I> b, Csr<I> c, Span<const T> u, Span<const T> v,
                    int64_t columns, Wanted wanted, Span<T> out) {
  a.columns = b.rows;
  b.columns = columns;
  c.columns = columns;
  std::fill_n(out.data, out.size, T{});
  c.check_all(pool);
  Scratch<int64_t> work = work_before(pool, a, b);
  std::vector<std::vector<I>> slots(pool.threads);

  // Calls f(p, q, s) with the slots in a, b and c of every term with i in `rows` and k in `inner`.
  auto terms = [&](Range rows, Range inner, int worker, auto f) {
    slots[worker].resize(columns, -1);
    I* slot = slots[worker].data();
    for (int64_t i = rows.begin; i < rows.end; ++i) {
      Range mask = c.row(i);
      if (mask.size() == 0) continue;
      for (int64_t s = mask.begin; s < mask.end; ++s) slot[c.indices[s]] = I(s);
      for (int64_t p = a.indptr[i]; p < a.indptr[i + 1]; ++p) {
        if (!within(a.indices[p] - inner.begin, inner.size())) continue;
        for (auto [q, end] = b.row(a.indices[p]); q < end; ++q)
          if (I s = slot[b.indices[q]]; s >= 0) f(p, q, s);
      }
      for (int64_t s = mask.begin; s < mask.end; ++s) slot[c.indices[s]] = -1;
    }
  };

  // Tasks own rows of the result, which for b are values of k.
  int64_t tasks =
      std::min(wanted == Wanted::kB ? pool.threads : a.rows + 1, tasks_for(work[a.rows], 4 * kGrain));
  pool.run(tasks, [&](int64_t task, int worker) {
    Range rows = balanced(a.rows, task, tasks, [&](int64_t i) { return work[i]; });
    Range all{0, b.rows};
    if (wanted == Wanted::kA)
      terms(rows, all, worker, [=](int64_t p, int64_t q, I s) { out[p] += times(u[q], v[s]); });
    else if (wanted == Wanted::kC)
      terms(rows, all, worker, [=](int64_t p, int64_t q, I s) { out[s] += times(u[p], v[q]); });
    else
      terms({0, a.rows}, b.part(task, tasks), worker,
            [=](int64_t p, int64_t q, I s) { out[q] += times(u[p], v[s]); });
  });
}
Register masked_product_kernel("masked_product", JSPARSE_TEMPLATE(masked_product), kIndices, kNumbers);

}  // namespace
}  // namespace jsparse
