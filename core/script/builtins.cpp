#include "script/builtins.h"

#include <unordered_map>

#include "ir/intrinsics.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"

namespace weft::script {
namespace {

using ir::Expr;
using ir::Op;
using Arguments = std::span<const Value>;

constexpr size_t many = 64;
constexpr int64_t max_unrolled = 1 << 16;

template <Op op>
Value combine(Arguments arguments, Emitter& /*emitter*/) {
  Value result = arguments[0];
  for (const Value& value : arguments.subspan(1)) result = apply_binary(op, result, value);
  return result;
}

Value ceil_div(Arguments arguments, Emitter& /*emitter*/) {
  for (const Value& value : arguments) {
    if (scalar_type(value, "what is rounded") != DType::index) wrong_value("what is rounded", "an index", value);
  }
  const Value sum = apply_binary(Op::add, arguments[0], apply_binary(Op::sub, arguments[1], int64_t{1}));
  return apply_binary(Op::div, sum, arguments[1]);
}

Value round_up(Arguments arguments, Emitter& emitter) {
  return apply_binary(Op::mul, ceil_div(arguments, emitter), arguments[1]);
}

Value bitcast(Arguments arguments, Emitter& /*emitter*/) {
  const DType to = expect<DType>(arguments[0], "the first argument", "a type");
  const DType from = scalar_type(arguments[1], "the second argument");
  if (size_of(to) != size_of(from) || to == DType::index || from == DType::index) {
    mistake("the bits of {} cannot be read as {}", name_of(from), name_of(to));
  }
  return from_expr(ir::bitcast(to, to_expr(arguments[1], from, "the second argument")));
}

Value length(Arguments arguments, Emitter& /*emitter*/) {
  return std::ssize(*expect<List>(arguments[0], "the argument", "a list"));
}

Value bytes_of(Arguments arguments, Emitter& /*emitter*/) {
  return int64_t{size_of(expect<DType>(arguments[0], "the argument", "a type"))};
}

Value is_constant(Arguments arguments, Emitter& /*emitter*/) {
  return expect<const Tensor*>(arguments[0], "the argument", "a tensor")->constant;
}

Value is_fixed(Arguments arguments, Emitter& /*emitter*/) {
  return ir::simplify(to_index(arguments[0], "an extent")).as_integer().has_value();
}

Value upper(Arguments arguments, Emitter& /*emitter*/) {
  if (arguments[0].get<int64_t>() != nullptr) return arguments[0];
  const int64_t bound = ir::simplify(to_index(arguments[0], "an extent"))->bounds.max;
  if (bound == ir::Interval().max) mistake("this has no upper bound");
  return bound;
}

Value typical(Arguments arguments, Emitter& /*emitter*/) {
  if (arguments[0].get<int64_t>() != nullptr) return arguments[0];
  return ir::value_of(to_extent(arguments[0]));
}

Value divides(Arguments arguments, Emitter& /*emitter*/) {
  const int64_t factor = to_constant_in(arguments[0], {1, ir::Interval().max}, "a divisor");
  if (const auto* number = arguments[1].get<int64_t>()) return *number % factor == 0;
  return ir::provably_multiple(to_index(arguments[1], "an extent"), factor);
}

Value serial_range(Arguments arguments, Emitter& emitter) {
  return Range{ir::Loop::serial, ir::simplify(to_index(emitter.bind("count", arguments[0]), "a loop's extent"))};
}

Range constant_range(std::optional<ir::Loop> kind, const Value& extent) {
  const int64_t count = to_constant(extent, "this loop's extent");
  if (count > max_unrolled) mistake("this loop may run {} times, but would run {}", max_unrolled, count);
  return {kind, count};
}

template <ir::TaskMapping (*make)(std::vector<int64_t>)>
Value mapping(Arguments arguments, Emitter& /*emitter*/) {
  std::vector<int64_t> shape;
  int64_t tasks = 1;
  for (const Value& extent : arguments) {
    shape.push_back(to_constant_in(extent, {1, max_tasks}, "a task mapping's extent"));
    tasks *= shape.back();
    if (tasks > max_tasks) mistake("a task mapping may have {} tasks", max_tasks);
  }
  return std::make_shared<const ir::TaskMapping>(make(std::move(shape)));
}

Value task_of(Arguments arguments, Emitter& emitter) {
  const ir::TaskMapping& tasks = *expect<Mapping>(arguments[0], "the first argument", "a task mapping");
  if (arguments.size() == 2 && tasks.slots() > 1)
    mistake("each worker has {} tasks, so a slot must say which", tasks.slots());
  const Expr worker = to_index(emitter.bind("worker", arguments[1]), "the worker");
  const Expr slot = arguments.size() == 2 ? Expr(0) : to_index(emitter.bind("slot", arguments[2]), "the slot");
  // One that each worker has alone shows nothing.
  if (tasks.workers() > 1) emitter.note(tasks);
  std::vector<Value> coordinates;
  for (const Expr& coordinate : tasks.task(worker, ir::unflatten(slot, ir::make_shape(tasks.loops())))) {
    coordinates.push_back(from_expr(coordinate));
  }
  return &emitter.lists().emplace_back(std::move(coordinates));
}

int small_number(const Value& value, ir::Interval range, std::string_view what) {
  return static_cast<int>(to_constant_in(value, range, what));
}

/// A number of a tensor map that follows from the problem. Beyond the hardware's range, it rejects the candidate.
std::array<int, 2> height_and_width(const Value& value, ir::Interval range, std::string_view what) {
  const std::vector<Value>& list = *expect<List>(value, what, "a list");
  if (list.size() != 2) mistake("{} must be [height, width]", what);
  std::array<int, 2> pair = {};
  for (size_t d = 0; d < pair.size(); ++d) {
    const int64_t number = to_constant(list[d], what);
    if (number < range.min || number > range.max) {
      fail(ErrorKind::unsupported, "{} is {}, and a tensor map takes {} to {}", what, number, range.min, range.max);
    }
    pair[d] = static_cast<int>(number);
  }
  return pair;
}

Value tiled_map(Arguments arguments, Emitter& emitter) {
  std::vector<int> box;
  for (const Value& extent : *expect<List>(arguments[1], "the box", "a list")) {
    box.push_back(small_number(extent, {1, 256}, "a box's extent"));
  }
  return emitter.add_tensor_map(*expect<const Tensor*>(arguments[0], "the first argument", "a tensor"), std::move(box),
                                small_number(arguments[2], {0, 128}, "a swizzle"), std::nullopt);
}

Value im2col_map(Arguments arguments, Emitter& emitter) {
  const ir::Im2col windows = {height_and_width(arguments[3], {-128, 127}, "the lower corner"),
                              height_and_width(arguments[4], {-128, 127}, "the upper corner"),
                              height_and_width(arguments[5], {1, 8}, "the stride")};
  return emitter.add_tensor_map(
      *expect<const Tensor*>(arguments[0], "the first argument", "a tensor"),
      {small_number(arguments[1], {1, 1024}, "`pixels`"), small_number(arguments[2], {1, 256}, "`channels`")},
      small_number(arguments[6], {0, 128}, "a swizzle"), windows);
}

constexpr auto builtins = std::to_array<Builtin>({
    {"min", 2, many, combine<Op::min>},
    {"max", 2, many, combine<Op::max>},
    {"pow", 2, 2, combine<Op::pow>},
    {"ceil_div", 2, 2, ceil_div},
    {"round_up", 2, 2, round_up},
    {"bitcast", 2, 2, bitcast},
    {"len", 1, 1, length},
    {"size_of", 1, 1, bytes_of},
    {"is_constant", 1, 1, is_constant},
    {"is_fixed", 1, 1, is_fixed},
    {"upper", 1, 1, upper},
    {"typical", 1, 1, typical},
    {"divides", 2, 2, divides},
    {"range", 1, 1, serial_range},
    {"unroll", 1, 1, [](Arguments extent, Emitter&) -> Value { return constant_range(ir::Loop::unrolled, extent[0]); }},
    {"vector", 1, 1, [](Arguments extent, Emitter&) -> Value { return constant_range(ir::Loop::vector, extent[0]); }},
    {"each", 1, 1, [](Arguments extent, Emitter&) -> Value { return constant_range(std::nullopt, extent[0]); }},
    {"spatial", 1, 8, mapping<ir::TaskMapping::spatial>},
    {"repeat", 1, 8, mapping<ir::TaskMapping::repeat>},
    {"task_of", 2, 3, task_of},
    {"tiled_map", 3, 3, tiled_map},
    {"im2col_map", 7, 7, im2col_map},
});

std::unordered_map<std::string_view, Value> make_predefined() {
  std::unordered_map<std::string_view, Value> names = {{"true", true},
                                                       {"false", false},
                                                       {"infinity", std::numeric_limits<double>::infinity()},
                                                       {"device", Record::device},
                                                       {"op", Record::op},
                                                       {"block", Record::block}};
  for (size_t i = 0; i < dtypes.size(); ++i) names.emplace(dtypes[i].name, static_cast<DType>(i));
  for (auto i = static_cast<int>(Op::abs); i <= static_cast<int>(Op::log1p); ++i) {
    names.emplace(name_of(static_cast<Op>(i)), static_cast<Op>(i));
  }
  for (const Builtin& builtin : builtins) names.emplace(builtin.name, &builtin);
  for (const ir::Intrinsic& intrinsic : ir::intrinsics()) names.emplace(intrinsic.name, &intrinsic);
  return names;
}

void check_count(std::string_view name, size_t least, size_t most, size_t given) {
  if (given >= least && given <= most) return;
  if (least == most) mistake("`{}` takes {} argument{}, but is given {}", name, least, least == 1 ? "" : "s", given);
  mistake("`{}` takes {} to {} arguments, but is given {}", name, least, most, given);
}

}  // namespace

const Value* find_predefined(std::string_view name) {
  static const auto names = make_predefined();
  const auto found = names.find(name);
  return found == names.end() ? nullptr : &found->second;
}

Value call_predefined(const Value& callee, Arguments arguments, Emitter& emitter) {
  if (const auto* intrinsic = callee.get<const ir::Intrinsic*>()) return emitter.call(**intrinsic, arguments);
  if (const auto* type = callee.get<DType>()) {
    check_count(name_of(*type), 1, 1, arguments.size());
    return convert(arguments[0], *type);
  }
  if (const auto* op = callee.get<Op>()) {
    check_count(name_of(*op), 1, 1, arguments.size());
    return apply_unary(*op, arguments[0]);
  }
  const Builtin& builtin = *expect<const Builtin*>(callee, "what is called", "a function");
  check_count(builtin.name, builtin.least_arguments, builtin.most_arguments, arguments.size());
  return builtin.run(arguments, emitter);
}

Value device_number(const Target& target, std::string_view name) {
  static constexpr auto numbers = std::to_array<std::pair<std::string_view, int64_t Target::*>>({
      {"processors", &Target::processors},
      {"capability", &Target::capability},
      {"max_threads", &Target::max_threads},
      {"shared_bytes", &Target::shared_bytes},
      {"vector_bytes", &Target::vector_bytes},
      {"vector_registers", &Target::vector_registers},
      {"vnni", &Target::vnni},
      {"l1_bytes", &Target::l1_bytes},
      {"l2_bytes", &Target::l2_bytes},
  });
  for (const auto& [known, member] : numbers) {
    if (known == name) return target.*member;
  }
  mistake("the device has no `{}`", name);
}

}  // namespace weft::script
