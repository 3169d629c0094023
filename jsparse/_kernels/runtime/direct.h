// For functions that Python calls with no program around them. See direct.py.
#pragma once

#include <system_error>
#include <thread>
#include <vector>

#include "runtime/float_mode.h"
#include "runtime/pool.h"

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
