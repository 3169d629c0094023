#include "blas.h"

#include <mutex>

namespace jsparse {
namespace {

std::mutex mutex;
int users = 0, threads_before = 1;

}  // namespace

Blas blas;

SerialBlas::SerialBlas() {
  std::lock_guard lock(mutex);
  if (!blas.gemm[0])
    throw std::runtime_error("the BLAS is loaded when a factorisation is lowered, and none was");
  if (users++ == 0 && blas.set_threads) {
    threads_before = blas.get_threads();
    blas.set_threads(1);
  }
}

SerialBlas::~SerialBlas() {
  std::lock_guard lock(mutex);
  if (--users == 0 && blas.set_threads) blas.set_threads(threads_before);
}

}  // namespace jsparse

extern "C" [[gnu::visibility("default")]] void jsparse_use_blas(const jsparse::Blas* routines) {
  std::lock_guard lock(jsparse::mutex);
  jsparse::blas = *routines;
}
