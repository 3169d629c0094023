// The one XLA FFI handler: finds a kernel by name and runs it on each member of a batch.
#include <atomic>
#include <cstdlib>
#include <string>
#include <string_view>
#include <thread>

#include "runtime/binder.h"
#include "runtime/memory.h"
#include "runtime/simd.h"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

namespace jsparse {
namespace {

Dtype dtype_of(ffi::DataType type) {
  switch (type) {
    case ffi::PRED: return kBool;
    case ffi::S16:
    case ffi::U16: return kInt16;
    case ffi::S32:
    case ffi::U32: return kInt32;
    case ffi::S64:
    case ffi::U64: return kInt64;
    case ffi::F16: return kFloat16;
    case ffi::BF16: return kBfloat16;
    case ffi::F32: return kFloat32;
    case ffi::F64: return kFloat64;
    case ffi::C64: return kComplex64;
    case ffi::C128: return kComplex128;
    default: return kOtherDtype;
  }
}

Buffer buffer_of(const ffi::AnyBuffer& array, size_t batch_axes) {
  std::span<const int64_t> dims(array.dimensions().begin(), array.dimensions().size());
  if (dims.size() < batch_axes) throw std::invalid_argument("an array has fewer axes than `ok`");
  Buffer buffer{array.untyped_data(), dtype_of(array.element_type()), dims.first(batch_axes),
                dims.subspan(batch_axes), int64_t(ffi::ByteWidth(array.element_type()))};
  for (int64_t size : buffer.dims) buffer.bytes *= size;
  return buffer;
}

void run_member(Overload kernel, Call& call) {
  bool damaged = false;
  try {
    kernel.run(call);
  } catch (Damaged) {
    damaged = true;
  }
  // All bits set is NaN in every float type and -1 in every integer type.
  for (const Buffer& result : call.results.items)
    if (damaged || (call.failed && result.dtype >= kFloat16))
      std::fill_n(static_cast<char*>(call.data_of(result)), result.bytes, char(-1));
}

#if defined(__SANITIZE_THREAD__)
// ThreadSanitizer cannot see XLA's synchronisation, so this stands in for it in ways that it can.
void start_helper(ffi::ThreadPool&, std::function<void()> task) { std::thread(std::move(task)).detach(); }

struct AfterEarlierCalls {
  static inline std::atomic<int64_t> running;
  AfterEarlierCalls() { ++running; }
  ~AfterEarlierCalls() { --running; }
};
#else
void start_helper(ffi::ThreadPool& pool, std::function<void()> task) { pool.Schedule(std::move(task)); }

struct AfterEarlierCalls {};
#endif

// The first argument is the scalar `ok`, so its rank is the number of batch axes. The last option is padding,
// which keeps the list from being empty.
ffi::Error handle(ffi::ThreadPool xla_pool, std::string_view name, ffi::Span<const int64_t> options,
                  ffi::RemainingArgs args, ffi::RemainingRets rets) try {
  [[maybe_unused]] AfterEarlierCalls ordered;
  if (args.size() == 0 || rets.size() == 0 || options.size() == 0)
    throw std::invalid_argument("a call needs `ok`, a result and a last option");
  size_t batch_axes = args.get<ffi::AnyBuffer>(0).value().dimensions().size();
  std::vector<Buffer> buffers;
  buffers.reserve(args.size() + rets.size());
  int64_t bytes = 0;
  for (size_t i = 0; i < args.size(); ++i) {
    ffi::AnyBuffer operand = args.get<ffi::AnyBuffer>(i).value();
    buffers.push_back(buffer_of(operand, batch_axes));
    bytes += operand.size_bytes();
  }
  for (size_t i = 0; i < rets.size(); ++i) {
    ffi::AnyBuffer result = *rets.get<ffi::AnyBuffer>(i).value();
    buffers.push_back(buffer_of(result, batch_axes));
    bytes += result.size_bytes();
    prefer_huge_pages(result.untyped_data(), result.size_bytes());
  }
  const Buffer& ok = buffers[0];
  const Call whole{.operands = {std::span(buffers).subspan(1, args.size() - 1)},
                   .results = {std::span(buffers).last(rets.size())},
                   .options = {std::span(options.begin(), options.size() - 1)}};
  Overload kernel = find_overload(name, whole);
  int64_t members = 1;
  for (int64_t size : whole.results.items[0].batch) members *= size;

  Pool pool{int(std::max<int64_t>(1, xla_pool.num_threads())),
            [&](std::function<void()> task) { start_helper(xla_pool, std::move(task)); }};
  // Threads go to the members of a large batch, and otherwise to the work within each.
  bool across = members >= 4 * pool.threads && bytes > 16 * kGrain;
  const Pool one_thread;
  (across ? pool : one_thread).run(members, [&](int64_t member, int) {
    Call call = whole;
    call.pool = across ? &one_thread : &pool;
    call.member = member;
    call.failed = !*static_cast<const char*>(call.data_of(ok));
    run_member(kernel, call);
  });
  return ffi::Error::Success();
} catch (const std::bad_alloc&) {
  return {ffi::ErrorCode::kResourceExhausted, "jsparse: out of memory in " + std::string(name)};
} catch (const std::exception& error) {
  return ffi::Error::Internal("jsparse: " + std::string(name) + ": " + error.what());
}

template <class I>
void describe(const Pool& pool, Span<I> description) {
  description[0] = vector_bytes();
  description[1] = pool.threads;
}
Register describe_kernel("describe", JSPARSE_TEMPLATE(describe), Types<int32_t>{});

}  // namespace

int vector_bytes() {
  static const int bytes = [] {
#if defined(__x86_64__)
    const char* setting = std::getenv("JSPARSE_MAX_ISA");
    std::string_view widest = setting ? setting : "";
    if (widest == "baseline" || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !__builtin_cpu_supports("bmi2"))
      return 16;
    bool avx512 = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq");
    return avx512 && widest != "avx2" ? 64 : 32;
#else
    return 16;
#endif
  }();
  return bytes;
}

}  // namespace jsparse

extern "C" [[gnu::visibility("default")]] XLA_FFI_Error* jsparse_handler(XLA_FFI_CallFrame* frame) {
  static auto* handler = ffi::Ffi::Bind()
                             .Ctx<ffi::ThreadPool>()
                             .Attr<std::string_view>("kernel")
                             .Attr<ffi::Span<const int64_t>>("options")
                             .RemainingArgs()
                             .RemainingRets()
                             .To(jsparse::handle)
                             .release();
  return handler->Call(frame);
}
