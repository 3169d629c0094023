// XLA's threads treat subnormal numbers as zero. Code that runs outside a program must do the same.
#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace jsparse {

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

}  // namespace jsparse
