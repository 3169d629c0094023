// Binds the operands, results and options of a call to the parameters of a kernel.
//
// A kernel is a function template. The binder calls the first of its instances whose parameters suit the
// call in number, dtype and rank. Sizes are left to the shape rule in Python. Each parameter takes the next
// operands, results or options, as `Parameter` says for its type.
#pragma once

#include <string_view>

#include "runtime/arrays.h"

namespace jsparse {

// A set of dtypes, with a bit for each. Those from kFloat16 on have NaNs.
using Dtypes = uint32_t;
enum Dtype : Dtypes {
  kOtherDtype = 1 << 0,
  kBool = 1 << 1,
  kInt16 = 1 << 2,
  kInt32 = 1 << 3,
  kInt64 = 1 << 4,
  kFloat16 = 1 << 5,
  kBfloat16 = 1 << 6,
  kFloat32 = 1 << 7,
  kFloat64 = 1 << 8,
  kComplex64 = 1 << 9,
  kComplex128 = 1 << 10,
};

// The dtypes that an element type accepts. An integer dtype may be signed or not, since both wrap alike.
template <class T>
constexpr Dtypes kAccepts = 0;
// clang-format off
template <> inline constexpr Dtypes kAccepts<bool> = kBool;
template <> inline constexpr Dtypes kAccepts<uint8_t> = kBool;
template <> inline constexpr Dtypes kAccepts<int32_t> = kInt32;
template <> inline constexpr Dtypes kAccepts<int64_t> = kInt64;
template <> inline constexpr Dtypes kAccepts<Bfloat16> = kBfloat16;
template <> inline constexpr Dtypes kAccepts<float> = kFloat32;
template <> inline constexpr Dtypes kAccepts<double> = kFloat64;
template <> inline constexpr Dtypes kAccepts<c64> = kComplex64;
template <> inline constexpr Dtypes kAccepts<c128> = kComplex128;
// These are raw bits, for kernels that only move values.
template <> inline constexpr Dtypes kAccepts<uint16_t> = kInt16 | kFloat16 | kBfloat16;
template <> inline constexpr Dtypes kAccepts<uint32_t> = kInt32 | kFloat32;
template <> inline constexpr Dtypes kAccepts<uint64_t> = kInt64 | kFloat64 | kComplex64;
template <> inline constexpr Dtypes kAccepts<std::byte> = ~Dtypes(0);
// clang-format on

// An operand or a result, for a whole batch.
struct Buffer {
  void* data;
  Dtype dtype;
  std::span<const int64_t> batch;  // The batch's sizes, or 1 along an axis where the members share it.
  std::span<const int64_t> dims;   // Of one member.
  int64_t bytes;                   // Of one member.
};

template <class T>
struct Queue {
  std::span<const T> items;
  int64_t taken = 0;

  int64_t left() const { return int64_t(items.size()) - taken; }
  const T& next() { return items[taken++]; }
  std::span<const T> next(int64_t count) {
    std::span<const T> run = items.subspan(taken, count);
    taken += count;
    return run;
  }
};

// What a parameter asks of an array.
struct Demand {
  bool is_result;
  Dtypes dtypes;
  int min_rank, max_rank;
};

// One member of a batch, as the parameters go through its arguments.
struct Call {
  Queue<Buffer> operands, results;
  Queue<int64_t> options;
  const Pool* pool = nullptr;
  int64_t member = 0;
  bool failed = false;  // When set, the floating-point results are overwritten with NaN.
  Demand refused = {};  // Why `meets` returned false.

  Queue<Buffer>& arrays(bool is_result) { return is_result ? results : operands; }
  // Steps past the next array. One that is missing passes, so that the parameters can be counted.
  bool meets(Demand demand);
  // Where this member's part of a buffer starts.
  void* data_of(const Buffer& buffer) const;
};

// For each type of parameter, `check` steps past its arguments and says whether they suit it, and `take`
// reads them.
template <class P>
struct Parameter;

template <class R, class... Ps>
bool check_parameters(R (*)(Ps...), Call& call) {
  return (Parameter<Ps>::check(call) && ...);
}

// C++ evaluates arguments in order only between braces, which take a constructor.
template <class R, class... Ps>
struct InOrder {
  R result;
  InOrder(R (*f)(Ps...), Ps&&... arguments) : result(f(std::forward<Ps>(arguments)...)) {}
};
template <class... Ps>
struct InOrder<void, Ps...> {
  InOrder(void (*f)(Ps...), Ps&&... arguments) { f(std::forward<Ps>(arguments)...); }
};

template <class R, class... Ps>
InOrder<R, Ps...> call_with_arguments(R (*f)(Ps...), Call& call) {
  return {f, Parameter<Ps>::take(call)...};
}

// A class takes whatever the parameters of its static function `bind` take.
template <class P>
struct Parameter {
  static bool check(Call& call) { return check_parameters(P::bind, call); }
  static P take(Call& call) { return call_with_arguments(P::bind, call).result; }
};

template <class T, int kMinRank, int kMaxRank>
struct Parameter<Array<T, kMinRank, kMaxRank>> {
  static constexpr Demand kDemand{!std::is_const_v<T>, kAccepts<std::remove_const_t<T>>, kMinRank, kMaxRank};
  static_assert(kDemand.dtypes != 0, "no dtype has this element type");

  static bool check(Call& call) { return call.meets(kDemand); }
  static Array<T, kMinRank, kMaxRank> take(Call& call) {
    const Buffer& buffer = call.arrays(kDemand.is_result).next();
    return {static_cast<T*>(call.data_of(buffer)), int64_t(buffer.bytes / sizeof(T)), buffer.dims};
  }
};

template <class P>
constexpr bool kIsResult = requires(P array) { *array.data = {}; };

template <class P>
struct Parameter<Optional<P>> {
  static bool is_given(Call& call) { return call.arrays(kIsResult<P>).left() > 0; }
  static bool check(Call& call) { return !is_given(call) || Parameter<P>::check(call); }
  static Optional<P> take(Call& call) { return {is_given(call) ? Parameter<P>::take(call) : P{}}; }
};

template <class P, int kLeave>
struct Parameter<List<P, kLeave>> {
  static int64_t left(Call& call) { return call.arrays(kIsResult<P>).left() - kLeave; }
  static bool check(Call& call) {
    do {
      if (!Parameter<P>::check(call)) return false;
    } while (left(call) > 0);
    return true;
  }
  static List<P, kLeave> take(Call& call) {
    List<P, kLeave> list;
    list.reserve(left(call));
    while (left(call) > 0) list.push_back(Parameter<P>::take(call));
    return list;
  }
};

// An integer, a bool or an enum is an option.
template <class P>
  requires std::is_integral_v<P> || std::is_enum_v<P>
struct Parameter<P> {
  static bool check(Call& call) {
    ++call.options.taken;
    return true;
  }
  static P take(Call& call) { return P(call.options.next()); }
};

template <>
struct Parameter<Shape> {
  static bool check(Call& call);
  static Shape take(Call& call) { return {call.options.next(call.options.next())}; }
};

template <>
struct Parameter<OptionList> {
  static bool check(Call& call);
  static OptionList take(Call& call) { return {call.options.next(call.options.left())}; }
};

template <>
struct Parameter<const Pool&> {
  static bool check(Call&) { return true; }
  static const Pool& take(Call& call) { return *call.pool; }
};

// A kernel sets this flag to make its floating-point results NaN.
template <>
struct Parameter<bool&> {
  static bool check(Call&) { return true; }
  static bool& take(Call& call) { return call.failed; }
};

// One instance of a kernel.
struct Overload {
  bool (*check)(Call&);
  void (*run)(Call&);
};

void add_overload(std::string_view name, Overload overload);

// Throws an error that says what is wrong, if none suits the call.
Overload find_overload(std::string_view name, const Call& call);

// The choices for one template parameter of a kernel.
template <class... Ts>
struct Types {};
constexpr Types<int32_t, int64_t> kIndices;
constexpr Types<float, double> kReals;
constexpr Types<float, double, c64, c128> kInexact;
constexpr Types<uint32_t, uint64_t> kWords;

// C++ cannot pass a function template as an argument, but it can pass a lambda that instantiates one.
#define JSPARSE_TEMPLATE(kernel) []<class... Ts>() { return &kernel<Ts...>; }

// Makes a kernel callable from Python under `name`, with `Types` for each of its template parameters.
// Kernels with different signatures may share a name.
class Register {
 public:
  template <class Template, class... Choices>
  Register(const char* name, Template, Choices... choices) {
    add<Template>(name, Types<>{}, choices...);
  }

 private:
  template <class Template, class... Chosen, class... Ts, class... Later>
  static void add(const char* name, Types<Chosen...>, Types<Ts...>, Later... later) {
    (add<Template>(name, Types<Chosen..., Ts>{}, later...), ...);
  }

  template <class Template, class... Chosen>
  static void add(const char* name, Types<Chosen...>) {
    static constexpr auto kKernel = Template{}.template operator()<Chosen...>();
    add_overload(name, {[](Call& call) { return check_parameters(kKernel, call); },
                        [](Call& call) { call_with_arguments(kKernel, call); }});
  }
};

}  // namespace jsparse
