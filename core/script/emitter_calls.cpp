#include "ir/intrinsics.h"
#include "script/emitter.h"

namespace weft::script {
namespace {

using ir::Expr;
using ir::ParameterKind;

Expr value_argument(const ir::Parameter& parameter, const Value& value, std::string_view what) {
  if (parameter.type) return to_expr(value, *parameter.type, what);
  const DType type = arithmetic_type(scalar_type(value, what));
  if (size_of(type) != 4 && type != DType::index) wrong_value(what, "a 32-bit number", value);
  return to_expr(value, type, what);
}

Expr constant_argument(const Value& value, std::string_view what) {
  const Value known = simplified(value);
  if (const auto* truth = known.get<bool>()) return ir::boolean(*truth);
  return to_constant(known, what);
}

Expr type_argument(ParameterKind kind, const Value& value, std::string_view what) {
  const DType type = expect<DType>(value, what, "a type");
  const bool wants_half = kind == ParameterKind::half_type;
  if (wants_half ? !is_half(type) : !is_code(type) || is_float(type)) {
    mistake("{} must be {}, but is {}", what, wants_half ? "f16 or bf16" : "i8 or u8", name_of(type));
  }
  return static_cast<int>(type);
}

Expr place_argument(const ir::Parameter& parameter, const Value& value, std::string_view what) {
  const auto& place = expect<Place>(value, what, "the address of an element outside shared memory");
  const Tensor& tensor = *place.tensor;
  const DType type = tensor.buffer->type;
  if (parameter.kind == ParameterKind::output && tensor.role != Tensor::Role::output) {
    mistake("{} must be in an `out` operand", what);
  }
  if (parameter.kind == ParameterKind::global_address && !tensor.strided) {
    mistake("{} must be in a `strided` operand or a pack", what);
  }
  if (parameter.kind == ParameterKind::registers) {
    if (tensor.buffer->scope != ir::Scope::registers) mistake("{} must be in registers", what);
    if (parameter.type ? type != *parameter.type : size_of(type) != 4) {
      mistake("{} must be in registers of type {}", what,
              parameter.type ? name_of(*parameter.type) : "f32, i32 or u32");
    }
  }
  return place.address;
}

Expr argument(const ir::Parameter& parameter, const Value& value, std::string_view what) {
  switch (parameter.kind) {
    case ParameterKind::value: return value_argument(parameter, value, what);
    case ParameterKind::constant: return constant_argument(value, what);
    case ParameterKind::half_type:
    case ParameterKind::byte_type: return type_argument(parameter.kind, value, what);
    case ParameterKind::tensor_map: return expect<TensorMapValue>(value, what, "a tensor map").address;
    case ParameterKind::coordinates: return to_index(value, what);
    case ParameterKind::shared_address: return to_index(expect<Expr>(value, what, "an address in shared memory"), what);
    default: return place_argument(parameter, value, what);
  }
}

size_t argument_count(const ir::Intrinsic& intrinsic, std::span<const Value> arguments) {
  const std::vector<ir::Parameter>& parameters = intrinsic.parameters;
  if (parameters.empty() || parameters.back().kind != ParameterKind::coordinates) return parameters.size();
  for (const Value& value : arguments) {
    if (const auto* map = value.get<TensorMapValue>()) return parameters.size() - 1 + map->rank;
  }
  mistake("`{}` needs a tensor map", intrinsic.name);
}

}  // namespace

Value Emitter::call(const ir::Intrinsic& intrinsic, std::span<const Value> arguments) {
  if (const size_t count = argument_count(intrinsic, arguments); arguments.size() != count) {
    mistake("`{}` takes {} arguments, but is given {}", intrinsic.name, count, arguments.size());
  }
  if (!intrinsic.runs_on(target_.capability)) {
    if (!target_.is_gpu()) mistake("`{}` is an instruction of a GPU", intrinsic.name);
    fail(ErrorKind::unsupported, "{} has no `{}`", target_.architecture, intrinsic.name);
  }
  std::vector<Expr> passed;
  for (const Value& value : arguments) {
    const ir::Parameter& parameter = intrinsic.parameters[std::min(passed.size(), intrinsic.parameters.size() - 1)];
    const std::string what = fmt::format("`{}` of `{}`", parameter.name, intrinsic.name);
    // What goes to an element of an output takes that output's type, as in a store.
    const bool stored = !parameter.type && !passed.empty() && intrinsic.parameters[0].kind == ParameterKind::output;
    passed.push_back(stored ? to_expr(value, passed[0]->buffer->type, what) : argument(parameter, value, what));
  }
  const DType type = intrinsic.result_type(passed);
  Expr call = ir::call(std::string(intrinsic.name), type, std::move(passed));
  if (!intrinsic.has_effect) return call;
  if (intrinsic.result != ir::Result::none) return let(intrinsic.name, call);
  emit({ir::Perform{call}});
  return {};
}

}  // namespace weft::script
