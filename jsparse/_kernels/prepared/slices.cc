// Writes a matrix's slices: for Python, with each cell's slot, or inside a program, with its value.
#include "prepared/slicer.h"
#include "runtime/binder.h"
#include "runtime/direct.h"

namespace jsparse {
namespace {

// The fields of `Slices` in slices.py.
struct Arrays {
  Window* windows;
  uint16_t* heads;
  int32_t* starts;
  uint16_t* offsets;
  uint8_t* masks;
};

// The parts end to end.
class Joined {
 public:
  Joined(std::vector<Part> parts, int64_t rows) : parts_(std::move(parts)) {
    for (const Part& part : parts_) {
      places_.push_back({windows, end});
      windows += part.windows.size();
      end = moved(part.end(), end);
    }
    end.row = rows;
  }

  // Calls put(number, cells) for each step.
  template <class Put>
  void write(const Pool& pool, Arrays to, Put put) {
    to.windows[windows] = end;
    pool.run(parts_.size(), [&](int64_t task, int) {
      const Part part = std::move(parts_[task]);
      const Window first = places_[task].first;
      std::ranges::transform(part.windows, to.windows + places_[task].window,
                             [&](Window window) { return moved(window, first); });
      std::ranges::copy(part.heads, to.heads + first.head);
      std::ranges::copy(part.starts, to.starts + first.start);
      std::ranges::copy(part.offsets, to.offsets + first.offset);
      vectorised([&, to, put]<int>() {
        for (int64_t step = first.step; Cells cells : part.cells) {
          to.masks[step] = mask_of(cells);
          put(step, cells);
          ++step;
        }
      });
    });
  }

  int64_t windows = 0;
  Window end{};

 private:
  struct Place {
    int64_t window;
    Window first;
  };

  static Window moved(Window window, const Window& by) {
    window.head += by.head;
    window.step += by.step;
    window.start += by.start;
    window.offset += by.offset;
    return window;
  }

  JSPARSE_INLINE static uint8_t mask_of(const Cells& cells) {
    unsigned mask = 0;
    for (int lane = 0; lane < kHeight; ++lane) mask |= unsigned(cells[lane] != kAbsent) << lane;
    return mask;
  }

  std::vector<Part> parts_;
  std::vector<Place> places_;  // Of each part.
};

// Replaces each slot by its source. Returns whether those of each step lie close together.
bool renumber(const Pool& pool, std::vector<Part>& parts, const int32_t* sources) {
  std::vector<char> is_narrow(parts.size());
  pool.run(parts.size(), [&](int64_t task, int) {
    vectorised([&]<int>() {
      bool all = true;
      for (Cells& cells : parts[task].cells) {
        for (int32_t& slot : cells) slot = sources[std::max(slot, 0)] | (slot >> 31);
        all &= greatest_slot(cells) - least_slot(cells) < kAbsentOffset;
      }
      is_narrow[task] = all;
    });
  });
  return std::ranges::count(is_narrow, false) == 0;
}

void give_slices(const Pool& pool, const Csr<int32_t>& a, const int32_t* sources, Allocate allocate) {
  std::vector<Part> parts = cut_into_slices(pool, a);
  // A step's own slots lie in one window, or side by side in a long row.
  bool is_narrow = !sources || renumber(pool, parts, sources);
  Joined joined(std::move(parts), a.rows);
  const Window& end = joined.end;
  Arrays arrays{new_result<Window>(allocate, "windows", joined.windows + 1),
                new_result<uint16_t>(allocate, "heads", end.head),
                new_result<int32_t>(allocate, "starts", end.start),
                new_result<uint16_t>(allocate, "offsets", end.offset),
                new_result<uint8_t>(allocate, "masks", end.step)};
  if (!is_narrow) {
    Cells* slots = new_result<Cells>(allocate, "slots", end.step);
    return joined.write(pool, arrays, [=](int64_t step, Cells cells) JSPARSE_INLINE { slots[step] = cells; });
  }
  using Offsets = std::array<uint16_t, kHeight>;
  int32_t* least_slots = new_result<int32_t>(allocate, "least", end.step);
  Offsets* slots = new_result<Offsets>(allocate, "slots", end.step);
  joined.write(pool, arrays, [=](int64_t step, Cells cells) JSPARSE_INLINE {
    int32_t least = least_slot(cells);
    Offsets offsets;
    for (int lane = 0; lane < kHeight; ++lane) offsets[lane] = (cells[lane] - least) | (cells[lane] >> 31);
    least_slots[step] = least;
    slots[step] = offsets;
  });
}

// What is left of the arrays is never read, so it is not written either, and takes no memory.
template <class T>
void copy_in_slices(const Pool& pool, Csr<int32_t> a, Span<const T> values, int64_t columns,
                    Span<int32_t> windows, Span<uint16_t> heads, Span<int32_t> starts, Span<uint16_t> offsets,
                    Span<std::byte> masks, Span<T> cells) {
  a.columns = columns;
  a.check_all(pool);
  Joined joined(cut_into_slices(pool, a), a.rows);
  const Window& end = joined.end;
  const int64_t room = windows.size / kWindowFields;
  if (joined.windows >= room || end.head > heads.size || end.start > starts.size ||
      end.offset > offsets.size || end.step > masks.size)
    throw std::length_error("the slices outgrew their bounds");
  Arrays arrays{reinterpret_cast<Window*>(windows.data), heads.data, starts.data, offsets.data,
                reinterpret_cast<uint8_t*>(masks.data)};
  std::fill(arrays.windows + joined.windows, arrays.windows + room, end);
  joined.write(pool, arrays, [=](int64_t step, Cells slots) JSPARSE_INLINE {
    for (int lane = 0; lane < kHeight; ++lane)
      cells[step * kHeight + lane] = slots[lane] == kAbsent ? T{} : values[slots[lane]];
  });
}
Register copy_kernel("copy_in_slices", JSPARSE_TEMPLATE(copy_in_slices), kInexact);

}  // namespace
}  // namespace jsparse

// For a pattern whose indices are in range, and whose size slices.py allows. `sources` has the number to give
// for each slot, or is null. Returns false if memory ran out.
extern "C" [[gnu::visibility("default")]] bool jsparse_slice(int32_t rows, int32_t columns,
                                                             const int32_t* indptr, const int32_t* indices,
                                                             const int32_t* sources, int threads,
                                                             jsparse::Allocate allocate) try {
  using namespace jsparse;
  give_slices(own_threads(threads), {indptr, indices, rows, columns}, sources, allocate);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}
