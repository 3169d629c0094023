// For functions that Python calls with no program around them. See direct.py.
#pragma once

#include <system_error>
#include <thread>
#include <vector>

#include "runtime/pool.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace jsparse {

// Gives the memory for a result that Python will own, or null.
using Allocate = void* (*)(const char* name, int64_t bytes);

template <class T>
T* new_result(Allocate allocate, const char* name, int64_t size) {
  void* memory = allocate(name, size * sizeof(T));
  if (!memory) throw std::bad_alloc();
  return static_cast<T*>(memory);
}

template <class T>
void hand_over(Allocate allocate, const char* name, const std::vector<T>& array) {
  std::ranges::copy(array, new_result<T>(allocate, name, array.size()));
}

// XLA's threads treat subnormal numbers as zero, so a kernel that is called directly must too.
#if defined(__x86_64__)
constexpr uint32_t kFlushSubnormals = 0x8040;  // In results and in operands.
inline uint32_t float_mode() { return _mm_getcsr(); }
inline void set_float_mode(uint32_t mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
constexpr uint32_t kFlushSubnormals = 1 << 24;
inline uint32_t float_mode() {
  uint64_t mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return uint32_t(mode);
}
inline void set_float_mode(uint32_t mode) { asm volatile("msr fpcr, %0" : : "r"(uint64_t(mode))); }
#else
constexpr uint32_t kFlushSubnormals = 0;
inline uint32_t float_mode() { return 0; }
inline void set_float_mode(uint32_t) {}
#endif

// Sets this thread's mode until the end of the scope.
class FloatMode {
 public:
  explicit FloatMode(uint32_t mode) : before_(float_mode()) { set_float_mode(mode); }
  ~FloatMode() { set_float_mode(before_); }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

 private:
  uint32_t before_;
};

// XLA's threads are not to be had outside a program.
inline Pool own_threads(int threads) {
  auto start = [](std::function<void()> task) {
    try {
      auto like_caller = [task = std::move(task), mode = float_mode()] {
        set_float_mode(mode);
        task();
      };
      std::thread(std::move(like_caller)).detach();
    } catch (const std::system_error&) {
      // The caller does this thread's share.
    }
  };
  return {threads, start};
}

}  // namespace jsparse
