// Patterns that follow each other along an axis, joined.
#include "runtime/binder.h"
#include "structure/copy.h"
#include "structure/keys.h"

namespace jsparse {
namespace {

template <class I, class T>
using Blocks = std::vector<Block<I, T>>;

template <class I, class T>
int64_t stack_rows(const Blocks<I, T>& blocks, const std::vector<int64_t>& tops, const Result<I, T>& out) {
  int64_t row = 0, slot = 0;
  auto skip_to = [&](int64_t top) {
    if (out.compressed) std::fill(out.indptr + row + 1, out.indptr + top + 1, out.clip(slot));
  };
  for (size_t b = 0; b < blocks.size(); ++b) {
    skip_to(tops[b]);
    slot += copy_rows(blocks[b], {0, blocks[b].rows}, out, tops[b], slot);
    row = tops[b] + blocks[b].rows;
  }
  skip_to(out.rows);
  return slot;
}

template <class I, class T>
int64_t stack_columns(const Blocks<I, T>& blocks, const Result<I, T>& out) {
  auto before = [&](int64_t row) {
    int64_t entries = 0;
    for (const Block<I, T>& a : blocks) entries += a.indptr[row];
    return entries;
  };
  int64_t total = before(out.rows), tasks = tasks_for(total + out.rows, 4 * kGrain);
  out.pool.run(tasks, [&](int64_t task, int) {
    Range rows = balanced(out.rows, task, tasks, [&](int64_t i) { return before(i) + i; });
    for (const Block<I, T>& a : blocks) Csr<I>(a.indptr, a.indices, a.rows, 0).bounded(rows);
    vectorised([&, out, all = std::span(blocks)]<int kBytes>() {
      int64_t slot = before(rows.begin), limit = out.clip(before(rows.end));
      for (int64_t i = rows.begin; i < rows.end; ++i) {
        for (const Block<I, T>& a : all) {
          Range e{a.indptr[i], a.indptr[i + 1]};
          copy_row<kBytes, 1>(a, e, out, slot, limit);
          slot += e.size();
        }
        out.indptr[i + 1] = out.clip(slot);
      }
    });
  });
  return total;
}

// A COO's runs of entries that agree on the leading axes, which are to it what rows are to a matrix.
struct alignas(64) Runs {
  Scratch<int64_t> ends, keys;
  int64_t start, next;  // Where the next run starts, and which it is.
};

template <class I, class T>
int64_t stack_runs(const Blocks<I, T>& blocks, int64_t axis, const Result<I, T>& out) {
  Keys<I> keys(out.shape.first(axis));
  std::vector<int64_t> cuts = keys.cuts(std::vector<Pattern<I>>(blocks.begin(), blocks.end()), 4 * kGrain);
  std::vector<Runs> scratch(out.pool.threads * blocks.size());
  out.pool.run(cuts.size() - 1, [&](int64_t task, int worker) {
    std::span<Runs> all(&scratch[worker * blocks.size()], blocks.size());
    int64_t slot = 0, end = 0;
    for (size_t b = 0; b < blocks.size(); ++b) {
      Runs& runs = all[b];
      Range e = keys.between(blocks[b], cuts, task);
      int64_t count = blocks[b].run_ends(axis, e, runs.ends);
      runs.keys.reserve(count + 1);
      runs.keys[count] = INT64_MAX;
      runs.ends[count] = e.end;
      for (int64_t j = 0; j < count; ++j) runs.keys[j] = keys.of(blocks[b], runs.ends[j] - 1);
      runs.start = e.begin;
      runs.next = 0;
      slot += e.begin;
      end += e.end;
    }
    vectorised([&, out, all, first = slot, end]<int kBytes>() {
      with_width(out.width, [&]<int kWidth>() {
        for (int64_t at = first, limit = out.clip(end), key = -1; at < end;) {
          int64_t least = INT64_MAX;
          for (size_t b = 0; b < all.size(); ++b) {
            Runs& runs = all[b];
            // A block with no run here copies nothing, which costs less than a branch.
            int64_t here = runs.keys[runs.next] == key;
            Range e{runs.start, runs.start + here * (runs.ends[runs.next] - runs.start)};
            runs.next += here;
            least = std::min(least, runs.keys[runs.next]);
            runs.start = e.end;
            copy_row<kBytes, kWidth>(blocks[b], e, out, at, limit);
            at += e.size();
          }
          key = least;
        }
      });
    });
  });
  int64_t total = 0;
  for (const Block<I, T>& a : blocks) total += a.nnz;
  return total;
}

// `placements` has each piece's number of rows, and then its corner in the result.
template <class I, class T>
void stack(const Pool& pool, List<Entries<I, T>> pieces, Shape shape, int64_t axis, OptionList placements,
           NewPattern<I, T> result) {
  Matrix<const int64_t> table = placements.as_matrix(pieces.size(), 1 + shape.size());
  Blocks<I, T> blocks;
  std::vector<int64_t> tops;
  blocks.reserve(pieces.size());
  for (size_t b = 0; b < pieces.size(); ++b) {
    int64_t rows = *table.row(b);
    const int64_t* corner = table.row(b) + 1;
    Block<I, T>& a = blocks.emplace_back(pieces[b], rows);
    for (size_t along = 0; along < shape.size(); ++along) a.shift(along, corner[along]);
    tops.push_back(corner[0]);
  }
  Result<I, T> out(pool, result, shape, blocks[0].payload.blank());
  if (axis == 0)
    out.finish(stack_rows(blocks, tops, out));
  else if (out.compressed)
    out.finish(stack_columns(blocks, out));
  else
    out.finish(stack_runs(blocks, axis, out));
}
Register stack_kernel("stack", JSPARSE_TEMPLATE(stack), kIndices, kWords);

}  // namespace
}  // namespace jsparse
