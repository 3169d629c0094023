// Scratch memory.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>

namespace jsparse {

// Blocks this large often come from malloc as fresh pages, whose faults would dominate a kernel's time.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  if (bytes < (8 << 20)) return;
  uintptr_t page = sysconf(_SC_PAGESIZE), start = (uintptr_t(data) + page - 1) & -page;
  madvise(reinterpret_cast<void*>(start), (uintptr_t(data) + bytes - start) & -page, MADV_HUGEPAGE);
#endif
}

// An uninitialised array.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t size = 0) { reserve(size); }

  // Makes room for `size` items, keeping those already there.
  T* reserve(int64_t size) {
    if (size > size_) {
      if (size > PTRDIFF_MAX / int64_t(sizeof(T))) throw std::bad_alloc();
      void* grown = std::realloc(static_cast<void*>(data_.get()), size * sizeof(T));
      if (!grown) throw std::bad_alloc();
      (void)data_.release();
      data_.reset(static_cast<T*>(grown));
      size_ = size;
      prefer_huge_pages(grown, size * sizeof(T));
    }
    return get();
  }
  T* get() const { return data_.get(); }
  T& operator[](int64_t i) const { return get()[i]; }

 private:
  struct Free {
    void operator()(T* data) const { std::free(data); }
  };
  std::unique_ptr<T, Free> data_;
  int64_t size_ = 0;
};

}  // namespace jsparse
