#include "runtime/binder.h"

#include <map>
#include <string>

namespace jsparse {
namespace {

using Overloads = std::vector<Overload>;

std::map<std::string_view, Overloads>& kernels() {
  static std::map<std::string_view, Overloads> table;
  return table;
}

bool all_taken(const Call& call) {
  return call.operands.left() == 0 && call.results.left() == 0 && call.options.left() == 0;
}

[[gnu::cold]] std::string wrong_count(const char* what, int64_t given, int64_t wanted) {
  return std::string("the number of ") + what + " is " + std::to_string(given) + ", but must be " +
         std::to_string(wanted);
}

[[gnu::cold]] std::string wrong_count(const Call& call) {
  if (call.operands.left()) return wrong_count("operands", call.operands.items.size(), call.operands.taken);
  if (call.results.left()) return wrong_count("results", call.results.items.size(), call.results.taken);
  return wrong_count("options", call.options.items.size(), call.options.taken);
}

[[gnu::cold]] std::string names_of(Dtypes dtypes) {
  // In the order of `Dtype`.
  constexpr const char* kNames[] = {"other",    "bool",    "int16",   "int32",     "int64",     "float16",
                                    "bfloat16", "float32", "float64", "complex64", "complex128"};
  std::string names;
  for (size_t bit = 0; bit < std::size(kNames); ++bit) {
    if (!(dtypes >> bit & 1)) continue;
    if (!names.empty()) names += " or ";
    names += kNames[bit];
  }
  return names;
}

[[gnu::cold]] std::string wrong_array(Call call) {
  Demand demand = call.refused;
  const Queue<Buffer>& arrays = call.arrays(demand.is_result);
  const Buffer& buffer = arrays.items[arrays.taken];
  std::string which = (demand.is_result ? "result " : "operand ") + std::to_string(arrays.taken);
  if (!(buffer.dtype & demand.dtypes))
    return which + " has dtype " + names_of(buffer.dtype) + ", but must have " + names_of(demand.dtypes);
  std::string ranks = std::to_string(demand.min_rank);
  if (demand.max_rank == kAnyRank)
    ranks += " or more";
  else if (demand.max_rank > demand.min_rank)
    ranks += " to " + std::to_string(demand.max_rank);
  return which + " has rank " + std::to_string(buffer.dims.size()) + ", but must have " + ranks;
}

// The caller most likely meant the overload that accepts the most arrays.
[[gnu::cold]] std::string why_none_suits(const Overloads& overloads, const Call& call) {
  Call best = call;
  int64_t best_accepted = -1;
  for (Overload overload : overloads) {
    Call trial = call;
    if (overload.check(trial)) return wrong_count(trial);
    int64_t accepted = trial.operands.taken + trial.results.taken;
    if (accepted > best_accepted) {
      best = trial;
      best_accepted = accepted;
    } else if (accepted == best_accepted) {
      best.refused.dtypes |= trial.refused.dtypes;
    }
  }
  return wrong_array(best);
}

}  // namespace

bool Call::meets(Demand demand) {
  Queue<Buffer>& queue = arrays(demand.is_result);
  if (queue.left() > 0) {
    const Buffer& buffer = queue.items[queue.taken];
    int rank = int(buffer.dims.size());
    if (!(buffer.dtype & demand.dtypes) || rank < demand.min_rank || rank > demand.max_rank) {
      refused = demand;
      return false;
    }
  }
  ++queue.taken;
  return true;
}

void* Call::data_of(const Buffer& buffer) const {
  std::span<const int64_t> batch = results.items[0].batch;
  char* data = static_cast<char*>(buffer.data);
  int64_t stride = buffer.bytes;
  int64_t rest = member;
  for (size_t axis = batch.size(); axis-- > 0;) {
    if (buffer.batch[axis] != 1) data += rest % batch[axis] * stride;
    stride *= buffer.batch[axis];
    rest /= batch[axis];
  }
  return data;
}

bool Parameter<Shape>::check(Call& call) {
  Queue<int64_t>& options = call.options;
  int64_t axes = options.left() > 0 ? options.items[options.taken] : 1;
  if (axes < 1 || axes > kAnyRank)
    throw std::invalid_argument("a shape has " + std::to_string(axes) + " axes");
  options.taken += 1 + axes;
  return true;
}

bool Parameter<OptionList>::check(Call& call) {
  call.options.taken += std::max<int64_t>(call.options.left(), 0);
  return true;
}

Matrix<const int64_t> OptionList::as_matrix(int64_t rows, int64_t columns) const {
  if (std::ssize(values) != rows * columns)
    throw std::invalid_argument(wrong_count("options in its list", values.size(), rows * columns));
  return {values.data(), rows, columns};
}

void add_overload(std::string_view name, Overload overload) { kernels()[name].push_back(overload); }

Overload find_overload(std::string_view name, const Call& call) {
  auto found = kernels().find(name);
  if (found == kernels().end()) throw std::invalid_argument("no kernel has this name");
  const Overloads& overloads = found->second;
  for (Overload overload : overloads) {
    Call trial = call;
    if (overload.check(trial) && all_taken(trial)) return overload;
  }
  throw std::invalid_argument(why_none_suits(overloads, call));
}

}  // namespace jsparse
