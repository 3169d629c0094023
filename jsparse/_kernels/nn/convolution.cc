// A sparse convolution and its derivatives.
//
// table[k, o] is the input row that output row o reads at offset k. One out of range stands for none.
// If it is `depthwise`, each offset has one weight for each channel, and the channels do not mix.
#include "products/tiles.h"
#include "runtime/binder.h"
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
    for (int64_t o = run.begin; o < run.end; ++o) {
      outputs[n] = o;
      inputs[n] = sources[o];
      n += within(sources[o], input_rows);
    }
    size = n;
    if (n == 0) return;
    std::fill_n(outputs + n, 8, outputs[n - 1]);
    std::fill_n(inputs + n, 8, inputs[n - 1]);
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

// y[output] += x[input] * weight.
template <class T>
void add_scaled(const Pairs& pairs, const T* x, const T* weight, int64_t width, T* y) {
  vectorised([=, &pairs]<int>() {
    for (int64_t p = 0; p < pairs.size; ++p)
      add_elementwise(x + pairs.inputs[p] * width, weight, width, y + pairs.outputs[p] * width);
  });
}

// weight += x[input] * y[output].
template <class T>
void add_elementwise_products(const Pairs& pairs, const T* x, const T* y, int64_t width, T* weight) {
  vectorised([=, &pairs]<int>() {
    for (int64_t p = 0; p < pairs.size; ++p)
      add_elementwise(x + pairs.inputs[p] * width, y + pairs.outputs[p] * width, width, weight);
  });
}

Range run_of(int64_t i, int64_t rows) { return {i * kRun, std::min(rows, (i + 1) * kRun)}; }

template <class I, class T>
void convolve(const Pool& pool, Matrix<const I> table, Matrices<const T> weights, Matrix<const T> x,
              bool depthwise, Matrix<T> y) {
  pool.run((y.rows + kRun - 1) / kRun, [&](int64_t task, int) {
    Range run = run_of(task, y.rows);
    std::fill(y.row(run.begin), y.row(run.end), T{});
    for (int64_t k = 0; k < table.rows; ++k) {
      Pairs pairs(table.row(k), run, x.rows);
      if (depthwise)
        add_scaled(pairs, x.data, weights[k], y.columns, y.data);
      else
        add_products(pairs, x.data, weights[k], x.columns, y.columns, y.data);
    }
  });
}
Register convolution_kernel("convolution", JSPARSE_TEMPLATE(convolve), kIndices, kReals);

// An offset pairs each input with one output at most. So this is a convolution, by the inverse table.
template <class I, class T>
void convolve_transposed(const Pool& pool, Matrix<const I> table, Matrices<const T> weights,
                         Matrix<const T> y, bool depthwise, Matrix<T> x) {
  int64_t offsets = weights.count, depth = weights.rows, width = weights.columns;
  int64_t outputs = y.rows, inputs = x.rows;
  Scratch<I> inverse(offsets * inputs);
  Scratch<T> flipped(weights.size());
  pool.run(offsets, [&](int64_t k, int) {
    const I* sources = table.row(k);
    I* targets = inverse.get() + k * inputs;
    I spare;
    std::fill_n(targets, inputs, I(-1));
    for (int64_t o = 0; o < outputs; ++o) {
      I* places[] = {&spare, targets + std::clamp<int64_t>(sources[o], 0, inputs)};  // To spare a branch.
      *places[within(sources[o], inputs)] = I(o);
    }
    for (int64_t i = 0; i < depth; ++i)
      for (int64_t j = 0; j < width; ++j) flipped[(k * width + j) * depth + i] = weights[k][i * width + j];
  });
  convolve<I, T>(pool, {inverse.get(), offsets, inputs}, {flipped.get(), offsets, width, depth}, y, depthwise,
                 x);
}
Register transposed_kernel("convolution_transposed", JSPARSE_TEMPLATE(convolve_transposed), kIndices, kReals);

template <class I, class T>
void weights_gradient(const Pool& pool, Matrix<const I> table, Matrix<const T> y, Matrix<const T> x,
                      bool depthwise, Matrices<T> weights) {
  int64_t depth = x.columns, width = y.columns, size = weights.size(), runs = (y.rows + kRun - 1) / kRun;
  // The number of partial sums follows from the sizes alone, so the threads do not change the result.
  int64_t parts = std::clamp<int64_t>(runs / 4, 1, 16);
  std::vector<T> sums(parts * size);
  pool.run(parts, [&](int64_t part, int) {
    for (auto [run, end] = piece(runs, part, parts); run < end; ++run)
      for (int64_t k = 0; k < weights.count; ++k) {
        Pairs pairs(table.row(k), run_of(run, y.rows), x.rows);
        T* sum = &sums[part * size + k * weights.rows * width];
        if (depthwise)
          add_elementwise_products(pairs, x.data, y.data, width, sum);
        else
          add_outer_products(pairs, x.data, y.data, depth, width, sum);
      }
  });
  for (int64_t part = 1; part < parts; ++part)
    for (int64_t i = 0; i < size; ++i) sums[i] += sums[part * size + i];
  std::copy_n(sums.data(), size, weights.data);
}
Register weights_kernel("convolution_weights", JSPARSE_TEMPLATE(weights_gradient), kIndices, kReals);

}  // namespace
}  // namespace jsparse
