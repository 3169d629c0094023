#include "runtime/pool.h"

#include <atomic>
#include <exception>
#include <memory>
#include <thread>
#include <vector>

namespace jsparse {
namespace {

// Shared with the helpers, which may start after the loop has ended.
struct Loop {
  struct alignas(64) Queue {
    std::atomic<int64_t> next;
    int64_t end;
  };
  const std::function<void(int64_t, int)>* body;
  std::vector<Queue> queues;
  std::atomic<int64_t> done{0};
  std::atomic<bool> threw{false};
  std::exception_ptr error;

  Loop(const std::function<void(int64_t, int)>& f, int64_t tasks, int count) : body(&f), queues(count) {
    for (int i = 0; i < count; ++i) {
      Range r = piece(tasks, i, count);
      queues[i].next = r.begin;
      queues[i].end = r.end;
    }
  }

  void work(int worker) {
    int64_t finished = 0;
    for (size_t i = 0; i < queues.size(); ++i) {
      Queue& queue = queues[(worker + i) % queues.size()];
      while (queue.next < queue.end) {
        int64_t task = queue.next++;
        if (task >= queue.end) break;
        ++finished;
        try {
          (*body)(task, worker);
        } catch (...) {
          if (!threw.exchange(true)) error = std::current_exception();
        }
      }
    }
    done.fetch_add(finished);
  }
};

}  // namespace

void relax(int& spins) {
  if (spins >= 2000) return std::this_thread::yield();
  ++spins;
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");  // `yield` takes no time on most cores.
#endif
}

void Pool::run(int64_t tasks, const std::function<void(int64_t, int)>& f, bool in_order) const {
  int workers = int(std::min<int64_t>(threads, tasks));
  if (workers <= 1) {
    for (int64_t task = 0; task < tasks; ++task) f(task, 0);
    return;
  }
  auto loop = std::make_shared<Loop>(f, tasks, in_order ? 1 : workers);
  try {
    for (int worker = 1; worker < workers; ++worker) schedule([loop, worker] { loop->work(worker); });
  } catch (const std::bad_alloc&) {
    // Helpers that did start still use `f`, so finish the loop with fewer.
  }
  loop->work(0);
  for (int spins = 0; loop->done.load() < tasks;) relax(spins);
  if (loop->error) std::rethrow_exception(loop->error);
}

}  // namespace jsparse
