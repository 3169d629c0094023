// The one XLA FFI handler: finds a kernel by name and runs it on each member of a batch.
#include <atomic>
#include <cstdlib>
#include <map>
#include <string>
#include <string_view>
#include <thread>

#include "runtime/call.h"
#include "runtime/memory.h"
#include "runtime/simd.h"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

namespace jsparse {
namespace {

std::map<std::string_view, Kernel>& kernels() {
  static std::map<std::string_view, Kernel> table;
  return table;
}

Type type_of(ffi::DataType type) {
  switch (type) {
    case ffi::PRED: return Type::kBool;
    case ffi::S32:
    case ffi::U32: return Type::kI32;
    case ffi::S64:
    case ffi::U64: return Type::kI64;
    case ffi::F32: return Type::kF32;
    case ffi::F64: return Type::kF64;
    case ffi::C64: return Type::kC64;
    case ffi::C128: return Type::kC128;
    case ffi::F16:
    case ffi::BF16: return Type::kHalf;
    default: return Type::kOther;
  }
}

// One member of a buffer whose leading axes have the batch's sizes, or 1 where it is shared.
Array member_of(const ffi::AnyBuffer& buffer, std::span<const int64_t> batch, int64_t member) {
  std::span<const int64_t> dims(buffer.dimensions().begin(), buffer.dimensions().size());
  Array array{static_cast<char*>(buffer.untyped_data()), type_of(buffer.element_type()),
              dims.subspan(batch.size()), 1, int64_t(ffi::ByteWidth(buffer.element_type()))};
  for (int64_t size : array.dims) array.size *= size;
  int64_t stride = array.bytes();
  for (size_t axis = batch.size(); axis-- > 0; member /= batch[axis]) {
    if (dims[axis] != 1) array.data += member % batch[axis] * stride;
    stride *= dims[axis];
  }
  return array;
}

void run_member(Kernel kernel, Call& call) {
  bool damaged = false;
  try {
    kernel(call);
  } catch (Damaged) {
    damaged = true;
  }
  // All bits set is NaN in every float type and -1 in every integer type.
  for (const Array& array : call.out)
    if (damaged || (call.failed && array.type >= Type::kHalf))
      std::fill_n(array.data, array.bytes(), char(-1));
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

// The first argument is the scalar `ok`, so its rank is the number of batch axes.
ffi::Error handle(ffi::ThreadPool xla_pool, std::string_view name, ffi::Span<const int64_t> options,
                  ffi::RemainingArgs args, ffi::RemainingRets rets) try {
  [[maybe_unused]] AfterEarlierCalls ordered;
  Kernel kernel = find_kernel(name);
  std::vector<ffi::AnyBuffer> in, out;
  int64_t bytes = 0, members = 1;
  for (size_t i = 0; i < args.size(); ++i) {
    in.push_back(args.get<ffi::AnyBuffer>(i).value());
    bytes += in.back().size_bytes();
  }
  for (size_t i = 0; i < rets.size(); ++i) {
    out.push_back(*rets.get<ffi::AnyBuffer>(i).value());
    bytes += out.back().size_bytes();
    prefer_huge_pages(out.back().untyped_data(), out.back().size_bytes());
  }
  std::span<const int64_t> batch(out[0].dimensions().begin(), in[0].dimensions().size());
  for (int64_t size : batch) members *= size;

  Pool pool{int(std::max<int64_t>(1, xla_pool.num_threads())),
            [&](std::function<void()> task) { start_helper(xla_pool, std::move(task)); }};
  // Threads go to the members of a large batch, and otherwise to the work within each.
  bool across = members >= 4 * pool.threads && bytes > 16 * kGrain;
  (across ? pool : Pool{}).run(members, [&](int64_t member, int) {
    Call call{{},
              {},
              {options.begin(), options.size()},
              across ? Pool{} : pool,
              !*member_of(in[0], batch, member).data};
    for (size_t i = 1; i < in.size(); ++i) call.in.push_back(member_of(in[i], batch, member));
    for (const auto& buffer : out) call.out.push_back(member_of(buffer, batch, member));
    run_member(kernel, call);
  });
  return ffi::Error::Success();
} catch (const std::bad_alloc&) {
  return {ffi::ErrorCode::kResourceExhausted, "jsparse: out of memory in " + std::string(name)};
} catch (const std::exception& error) {
  return ffi::Error::Internal("jsparse: " + std::string(name) + ": " + error.what());
}

Register describe("describe", [](Call& call) {
  call.out[0].as<int32_t>()[0] = vector_bytes();
  call.out[0].as<int32_t>()[1] = call.pool.threads;
});

}  // namespace

Register::Register(const char* name, Kernel kernel) { kernels()[name] = kernel; }

Kernel find_kernel(std::string_view name) { return kernels().at(name); }

int vector_bytes() {
  static const int bytes = [] {
#if defined(__x86_64__)
    const char* setting = std::getenv("JSPARSE_MAX_ISA");
    std::string_view most = setting ? setting : "";
    if (most == "baseline" || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !__builtin_cpu_supports("bmi2"))
      return 16;
    bool avx512 = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq");
    return avx512 && most != "avx2" ? 64 : 32;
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
