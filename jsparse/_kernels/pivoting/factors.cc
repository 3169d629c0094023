#include "pivoting/factors.h"

#include <numbers>

#include "runtime/simd.h"

namespace jsparse {
namespace {

// A block as the words list it.
struct Listed {
  int64_t offset;
  int32_t parent, height, width;
  std::array<uint16_t, 2> counts;
};

// Pages that are handed back read as zeros, and take no memory until they are written.
void fill_with_zeros(std::byte* begin, std::byte* end) {
#ifdef __linux__
  if (end - begin > 1 << 17) {
    int64_t page = sysconf(_SC_PAGESIZE);
    auto* first = reinterpret_cast<std::byte*>(round_up(intptr_t(begin), page));
    auto* last = reinterpret_cast<std::byte*>(intptr_t(end) & -page);
    if (madvise(first, last - first, MADV_DONTNEED) == 0) {
      std::fill(last, end, std::byte{});
      end = first;
    }
  }
#endif
  std::fill(begin, end, std::byte{});
}

// A product that cannot overflow.
template <class T>
class Product {
 public:
  void multiply(T factor) {
    double size = std::abs(factor);
    if (size > kSmall && size < 1 / kSmall) {
      value_ = times(value_, factor);
    } else {
      value_ = times(value_, factor / size);
      logarithm_ += std::log(size);
    }
    if (magnitude(value_) < kSmall || magnitude(value_) > 1 / kSmall) normalise();
  }

  Determinant<T> reciprocal() {
    normalise();
    return {conjugate(value_), -logarithm_};
  }

 private:
  static constexpr double kSmall = 0x1p-400;

  void normalise() {
    double size = std::abs(value_);
    value_ /= size;
    logarithm_ += std::log(size);
  }

  T value_ = 1;
  double logarithm_ = 0;
};

bool is_odd(Indices permutation) {
  bool odd = false;
  for (size_t start = 0; start < permutation.size(); ++start) {
    // A cycle takes one exchange fewer than it has members. Those that are done become -1.
    for (int32_t i = std::exchange(permutation[start], -1); i >= 0 && permutation[i] >= 0; odd = !odd)
      i = std::exchange(permutation[i], -1);
  }
  return odd;
}

// Calls f(x) with numbers that multiply to the determinant of D's inverse, and that for a Hermitian matrix
// have the signs of its eigenvalues.
template <class T, class F>
void for_each_pivot(const Block<T>& block, F f) {
  const T* inverses = block.inverses().data();
  if (block.kind == Kind::kLu) {
    std::for_each(inverses, inverses + block.width, f);
    return;
  }
  for (int64_t k = 0; k < block.width; ++k) {
    double first = std::real(inverses[2 * k]), coupling = std::abs(inverses[2 * k + 1]);
    if (coupling == 0) {
      f(first);
      continue;
    }
    ++k;
    double determinant = first / coupling * (std::real(inverses[2 * k]) / coupling) - 1;
    double one = std::copysign(coupling, first);
    f(one);
    f(one * determinant);
  }
}

}  // namespace

Store::Store(Span<uint32_t> words)
    : start_(reinterpret_cast<std::byte*>(words.data)), capacity_(words.size * sizeof(uint32_t)) {
  reset();
}

std::byte* Store::take(int64_t bytes) {
  int64_t offset = used_.fetch_add(bytes);
  if (offset + bytes <= capacity_) return start_ + offset;
  Scratch<std::byte> memory(bytes);
  std::lock_guard lock(mutex_);
  return overflow_.emplace_back(std::move(memory)).get();
}

void Store::reset() {
  used_ = sizeof(Header);
  overflow_.clear();
}

void Store::clear_spare() const {
  fill_with_zeros(start_ + (fits() ? used_.load() : sizeof(Header)), start_ + capacity_);
}

template <class T>
void Factors<T>::pack(Store& store, Header& header) const {
  auto* numbers =
      reinterpret_cast<double*>(store.take(2 * size() * sizeof(double) + blocks.size() * sizeof(Listed)));
  if (!store.fits()) return;
  header.layout = Header::kBlocks;
  header.blocks = blocks.size();
  header.is_complex = kIsComplex<T>;
  header.index = store.offset_of(numbers);
  std::ranges::copy(scales.rows, numbers);
  std::ranges::copy(scales.columns, numbers + size());
  std::ranges::transform(blocks, reinterpret_cast<Listed*>(numbers + 2 * size()), [&](const Block<T>& block) {
    return Listed{store.offset_of(block.data), block.parent, block.height, block.width, block.counts};
  });
}

template <class T>
std::optional<Factors<T>> Factors<T>::unpack(const Pool& pool, Span<const uint32_t> words, Kind kind,
                                             int64_t n) {
  auto header = load<Header>(words.data);
  if (header.layout != Header::kBlocks || header.is_complex != kIsComplex<T>) return std::nullopt;
  // Blocks that are unpacked are only read.
  auto* start = reinterpret_cast<std::byte*>(const_cast<uint32_t*>(words.data));
  int64_t capacity = words.size * sizeof(uint32_t);
  auto at = [&](int64_t offset, int64_t bytes) {
    if (!within(offset, capacity) || bytes > capacity - offset || intptr_t(start + offset) % 8)
      throw Damaged();
    return start + offset;
  };
  if (!within(header.blocks, n + 1)) throw Damaged();
  auto* numbers =
      reinterpret_cast<double*>(at(header.index, 2 * n * sizeof(double) + header.blocks * sizeof(Listed)));
  Factors factors{&pool, kind, {{numbers, numbers + n}, {numbers + n, numbers + 2 * n}}};
  factors.blocks.reserve(header.blocks);
  for (Listed listed : std::span(reinterpret_cast<Listed*>(numbers + 2 * n), header.blocks)) {
    Block<T> block{kind, listed.parent, listed.height, listed.width, listed.counts};
    if (!within(block.height, n + 1) || !within(block.width, block.height + 1) ||
        (block.is_dense() && block.area() > capacity))
      throw Damaged();
    block.data = reinterpret_cast<T*>(at(listed.offset, block.bytes()));
    check_indices(block.labels(0), {0, triangles_of(kind) * int64_t(block.height)}, n);
    factors.blocks.push_back(block);
  }
  return factors;
}

template <class T>
bool Factors<T>::has_zero_pivot() const {
  bool found = false;
  for (const Block<T>& block : blocks) for_each_pivot(block, [&](T x) { found |= x == T{}; });
  return found;
}

template <class T>
Determinant<T> Factors<T>::determinant() const {
  Product<T> inverse;
  Indices column_of(size(), -1);
  for (const Block<T>& block : blocks) {
    for_each_pivot(block, [&](T x) { inverse.multiply(x); });
    for (int64_t k = 0; k < block.width; ++k) column_of[block.labels(0)[k]] = block.labels(block.upper())[k];
  }
  auto exponent = [](double scale) { return (std::bit_cast<int64_t>(scale) >> 52) - 1023; };
  int64_t exponents = 0;
  for (int64_t i = 0; i < size(); ++i) exponents += exponent(scales.rows[i]) + exponent(scales.columns[i]);
  auto [sign, logarithm] = inverse.reciprocal();
  return {is_odd(std::move(column_of)) ? -sign : sign, logarithm - exponents * std::numbers::ln2};
}

template <class T>
Inertia Factors<T>::inertia() const {
  Inertia counts;
  for (const Block<T>& block : blocks)
    for_each_pivot(block, [&](T x) {
      counts.positive += std::real(x) > 0;
      counts.negative += std::real(x) < 0;
    });
  return counts;
}

template struct Factors<double>;
template struct Factors<c128>;

}  // namespace jsparse
