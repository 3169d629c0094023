// A sparse convolution and its derivatives. Arguments: (table, first factor, second factor).
//
// table[k, o] is the input row that output row o reads at offset k. One out of range stands for none.
#include "products/tiles.h"
#include "runtime/call.h"
#include "runtime/memory.h"

namespace jsparse {
namespace {

// Outputs are made this many at a time, so that they stay in cache from one offset to the next.
constexpr int64_t kRun = 256;

// The rows that meet at one offset, within a run of outputs. The last pair repeats, to fill a tile.
struct Pairs {
  int64_t outputs[kRun + 8], inputs[kRun + 8], size;

  template <class I>
  Pairs(const I* sources, Range run, int64_t input_rows) {
    int64_t n = 0;
    for (int64_t o = run.begin; o < run.end; ++o)
      outputs[n] = o, inputs[n] = sources[o], n += within(sources[o], input_rows);
    if ((size = n)) std::fill_n(outputs + n, 8, outputs[n - 1]), std::fill_n(inputs + n, 8, inputs[n - 1]);
  }
};

// y[output] += x[input] @ weight, for a weight of `depth` rows and `width` columns.
template <class T>
void add_products(const Pairs& pairs, const T* x, const T* weight, int64_t depth, int64_t width, T* y) {
  vectorised([=, &pairs]<int kBytes>() {
    constexpr int kRows = kTileRows<kBytes>;
    for_column_tiles<kBytes, T>(width, [&]<int kWidth>(int64_t column) {
      for (int64_t first = 0; first < pairs.size; first += kRows) {
        Tile<kBytes, T, kRows, kWidth> tile;
        const T* rows[kRows];
        for (int row = 0; row < kRows; ++row) rows[row] = x + pairs.inputs[first + row] * depth;
        tile.multiply_add(
            depth, [&](int row, int64_t step) { return rows[row][step]; },
            [&](int64_t step) { return weight + step * width + column; });
        tile.template write<true>(pairs.size - first,
                                  [&](int row) { return y + pairs.outputs[first + row] * width + column; });
      }
    });
  });
}

// weight += outer(x[input], y[output]).
template <class T>
void add_outer_products(const Pairs& pairs, const T* x, const T* y, int64_t depth, int64_t width, T* weight) {
  vectorised([=, &pairs]<int kBytes>() {
    for_column_tiles<kBytes, T>(width, [&]<int kWidth>(int64_t column) {
      auto add = [&]<int kRows>(int64_t first) {
        Tile<kBytes, T, kRows, kWidth> tile;
        tile.multiply_add(
            pairs.size, [&](int row, int64_t p) { return x[pairs.inputs[p] * depth + first + row]; },
            [&](int64_t p) { return y + pairs.outputs[p] * width + column; });
        tile.template write<true>(kRows, [&](int row) { return weight + (first + row) * width + column; });
      };
      constexpr int kRows = kTileRows<kBytes>;
      int64_t first = 0;
      for (; first + kRows <= depth; first += kRows) add.template operator()<kRows>(first);
      for (; first < depth; ++first) add.template operator()<1>(first);
    });
  });
}

Range run_of(int64_t i, int64_t rows) { return {i * kRun, std::min(rows, (i + 1) * kRun)}; }

template <class I, class T>
void convolve(const Pool& pool, const I* table, int64_t offsets, const T* weight, const Array& x,
              const Array& y) {
  int64_t rows = y.dims[0], depth = x.dims[1], width = y.dims[1];
  pool.run((rows + kRun - 1) / kRun, [&](int64_t task, int) {
    Range run = run_of(task, rows);
    std::fill(y.as<T>() + run.begin * width, y.as<T>() + run.end * width, T{});
    for (int64_t k = 0; k < offsets; ++k)
      add_products(Pairs(table + k * rows, run, x.dims[0]), x.as<T>(), weight + k * depth * width, depth,
                   width, y.as<T>());
  });
}

Register forward("convolution", [](Call& call) {
  with_types<float, double>(call.in[0], call.in[1], [&]<class I, class T>() {
    convolve(call.pool, call.in[0].as<I>(), call.in[0].dims[0], call.in[1].as<T>(), call.in[2], call.out[0]);
  });
});

// An offset pairs each input with one output at most. So this is a convolution, by the inverse table.
Register transposed("convolution_transposed", [](Call& call) {
  with_types<float, double>(call.in[0], call.in[1], [&]<class I, class T>() {
    const Array& weight = call.in[1];
    int64_t offsets = weight.dims[0], depth = weight.dims[1], width = weight.dims[2];
    int64_t outputs = call.in[2].dims[0], inputs = call.out[0].dims[0];
    Scratch<I> inverse(offsets * inputs);
    Scratch<T> flipped(weight.size);
    call.pool.run(offsets, [&](int64_t k, int) {
      const I* sources = call.in[0].as<I>() + k * outputs;
      I *targets = inverse.get() + k * inputs, spare;
      std::fill_n(targets, inputs, I(-1));
      for (int64_t o = 0; o < outputs; ++o) {
        I* places[] = {&spare, targets + std::clamp<int64_t>(sources[o], 0, inputs)};  // To spare a branch.
        *places[within(sources[o], inputs)] = I(o);
      }
      for (int64_t i = 0; i < depth; ++i)
        for (int64_t j = 0; j < width; ++j)
          flipped[(k * width + j) * depth + i] = weight.as<T>()[(k * depth + i) * width + j];
    });
    convolve(call.pool, inverse.get(), offsets, flipped.get(), call.in[2], call.out[0]);
  });
});

Register weights("convolution_weights", [](Call& call) {
  with_types<float, double>(call.in[0], call.in[1], [&]<class I, class T>() {
    const Array &y = call.in[1], &x = call.in[2], &out = call.out[0];
    int64_t rows = y.dims[0], depth = x.dims[1], width = y.dims[1], runs = (rows + kRun - 1) / kRun;
    // The number of partial sums follows from the sizes alone, so the threads do not change the result.
    int64_t parts = std::clamp<int64_t>(runs / 4, 1, 16);
    std::vector<T> sums(parts * out.size);
    call.pool.run(parts, [&](int64_t part, int) {
      for (auto [run, end] = piece(runs, part, parts); run < end; ++run)
        for (int64_t k = 0; k < out.dims[0]; ++k)
          add_outer_products(Pairs(call.in[0].as<I>() + k * rows, run_of(run, rows), x.dims[0]), x.as<T>(),
                             y.as<T>(), depth, width, &sums[part * out.size + k * depth * width]);
    });
    for (int64_t part = 1; part < parts; ++part)
      for (int64_t i = 0; i < out.size; ++i) sums[i] += sums[part * out.size + i];
    std::copy_n(sums.data(), out.size, out.as<T>());
  });
});

}  // namespace
}  // namespace jsparse
