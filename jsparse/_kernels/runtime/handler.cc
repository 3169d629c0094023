// Finds a kernel by name and runs it on each member of a batch: for XLA, as its one FFI handler, or for
// Python.
#include <atomic>
#include <cstdlib>
#include <string>
#include <string_view>
#include <thread>

#include "runtime/binder.h"
#include "runtime/direct.h"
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

// The first operand is the scalar `ok`, so its rank is the number of batch axes.
class Buffers {
 public:
  void add(void* data, Dtype dtype, int64_t item_bytes, std::span<const int64_t> dims) {
    size_t batch_axes = all.empty() ? dims.size() : all[0].batch.size();
    if (dims.size() < batch_axes) throw std::invalid_argument("an array has fewer axes than `ok`");
    Buffer buffer{data, dtype, dims.first(batch_axes), dims.subspan(batch_axes), item_bytes};
    for (int64_t size : buffer.dims) buffer.bytes *= size;
    all.push_back(buffer);
  }

  void add(const ffi::AnyBuffer& array) {
    std::span<const int64_t> dims(array.dimensions().begin(), array.dimensions().size());
    add(array.untyped_data(), dtype_of(array.element_type()), ffi::ByteWidth(array.element_type()), dims);
  }

  std::vector<Buffer> all;
};

int64_t bytes_in_batch(const Buffer& buffer) {
  int64_t bytes = buffer.bytes;
  for (int64_t size : buffer.batch) bytes *= size;
  return bytes;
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

// `buffers` has the operands and then the results. The last option is padding, which keeps the list from
// being empty.
void run_batch(const Pool& pool, std::string_view name, std::span<const Buffer> buffers, size_t operands,
               std::span<const int64_t> options) {
  if (operands == 0 || operands == buffers.size() || options.empty())
    throw std::invalid_argument("a call needs `ok`, a result and a last option");
  const Buffer& ok = buffers[0];
  const Call whole{.operands = {buffers.subspan(1, operands - 1)},
                   .results = {buffers.subspan(operands)},
                   .options = {options.first(options.size() - 1)}};
  Overload kernel = find_overload(name, whole);
  for (const Buffer& result : whole.results.items) prefer_huge_pages(result.data, bytes_in_batch(result));
  int64_t bytes = 0;
  for (const Buffer& buffer : buffers) bytes += bytes_in_batch(buffer);
  int64_t members = 1;
  for (int64_t size : whole.results.items[0].batch) members *= size;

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

ffi::Error handle(ffi::ThreadPool xla_pool, std::string_view name, ffi::Span<const int64_t> options,
                  ffi::RemainingArgs args, ffi::RemainingRets rets) try {
  [[maybe_unused]] AfterEarlierCalls ordered;
  Buffers buffers;
  buffers.all.reserve(args.size() + rets.size());
  for (size_t i = 0; i < args.size(); ++i) buffers.add(args.get<ffi::AnyBuffer>(i).value());
  for (size_t i = 0; i < rets.size(); ++i) buffers.add(*rets.get<ffi::AnyBuffer>(i).value());
  Pool pool{int(std::max<int64_t>(1, xla_pool.num_threads())),
            [&](std::function<void()> task) { start_helper(xla_pool, std::move(task)); }};
  run_batch(pool, name, buffers.all, args.size(), {options.begin(), options.size()});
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

// `words` has the counts of the operands, results and options; the options; and for each array its address,
// `Dtype`, bytes per item, rank and sizes. Returns 0 on success.
extern "C" [[gnu::visibility("default")]] int jsparse_call(const char* name, const int64_t* words,
                                                           int threads) try {
  using namespace jsparse;
  int64_t operands = words[0];
  int64_t results = words[1];
  std::span<const int64_t> options(words + 3, words[2]);
  const int64_t* array = options.data() + options.size();
  Buffers buffers;
  for (int64_t i = 0; i < operands + results; ++i) {
    std::span<const int64_t> dims(array + 4, array[3]);
    buffers.add(reinterpret_cast<void*>(array[0]), Dtype(array[1]), array[2], dims);
    array = dims.data() + dims.size();
  }
  FloatMode as_in_xla(float_mode() | kFlushSubnormals);
  run_batch(own_threads(threads), name, buffers.all, operands, options);
  return 0;
} catch (const std::exception&) {
  return 1;
}

// Returns the mode to go back to.
extern "C" [[gnu::visibility("default")]] uint32_t jsparse_flush_subnormals() {
  uint32_t before = jsparse::float_mode();
  jsparse::set_float_mode(before | jsparse::kFlushSubnormals);
  return before;
}

extern "C" [[gnu::visibility("default")]] void jsparse_set_float_mode(uint32_t mode) {
  jsparse::set_float_mode(mode);
}
