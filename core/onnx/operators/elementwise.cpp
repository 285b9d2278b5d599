#include <cctype>
#include <limits>

#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

Expr softplus(const Expr& x) { return ir::maximum(x, 0) + unary(Op::log1p, unary(Op::exp, -unary(Op::abs, x))); }

using X = const Expr&;
constexpr std::array<Activation, 18> activations = {{
    {"Relu", "relu", [](X x, X, X) { return ir::maximum(x, 0); }},
    {"Tanh", "tanh", [](X x, X, X) { return unary(Op::tanh, x); }},
    {"Sigmoid", "sigmoid", [](X x, X, X) { return sigmoid(x); }},
    {"Softplus", "softplus", [](X x, X, X) { return softplus(x); }},
    {"Softsign", "softsign", [](X x, X, X) { return x / (1 + unary(Op::abs, x)); }},
    {"Mish", "mish", [](X x, X, X) { return x * unary(Op::tanh, softplus(x)); }},
    {"HardSwish", "hard_swish", [](X x, X, X) { return x * clamp(x * like(x, 1.0 / 6) + like(x, 0.5), 0, 1); }},
    {"Swish", "swish", [](X x, X alpha, X) { return x * sigmoid(alpha * x); }, {"alpha"}, {1}},
    {"QuickGelu", "quick_gelu", [](X x, X alpha, X) { return x * sigmoid(alpha * x); }, {"alpha"}, {1.702}},
    {"LeakyRelu", "leaky_relu", [](X x, X alpha, X) { return select(x < 0, alpha * x, x); }, {"alpha"}, {0.01}},
    {"ThresholdedRelu", "thresholded_relu", [](X x, X alpha, X) { return select(x > alpha, x, 0); }, {"alpha"}, {1}},
    {"Elu", "elu", [](X x, X alpha, X) { return select(x < 0, alpha * unary(Op::expm1, x), x); }, {"alpha"}, {1}},
    {"Celu",
     "celu",
     [](X x, X alpha, X) { return select(x < 0, alpha * unary(Op::expm1, x / alpha), x); },
     {"alpha"},
     {1}},
    {"Selu",
     "selu",
     [](X x, X alpha, X gamma) { return gamma * select(x < 0, alpha * unary(Op::expm1, x), x); },
     {"alpha", "gamma"},
     {1.67326319217681884765625, 1.05070102214813232421875}},
    {"HardSigmoid",
     "hard_sigmoid",
     [](X x, X alpha, X beta) { return clamp(alpha * x + beta, 0, 1); },
     {"alpha", "beta"},
     {0.2, 0.5}},
    {"Affine", "affine", [](X x, X alpha, X beta) { return alpha * x + beta; }, {"alpha", "beta"}, {1, 0}},
    {"ParametricSoftplus",
     "softplus",
     [](X x, X alpha, X beta) { return alpha * softplus(beta * x); },
     {"alpha", "beta"},
     {1, 1}},
    {"ScaledTanh",
     "scaled_tanh",
     [](X x, X alpha, X beta) { return alpha * unary(Op::tanh, beta * x); },
     {"alpha", "beta"},
     {1, 1}},
}};

Values activation(Context& c) {
  const Activation& function = *find_activation(c.node().type);
  std::array<double, 2> parameters = function.defaults;
  for (size_t i = 0; i < 2 && !function.parameters[i].empty(); ++i) {
    parameters[i] = c.real(function.parameters[i], parameters[i]);
  }
  return {activate(c, function, c.operand(0), parameters)};
}

template <Op op>
Values unary_operator(Context& c) {
  return {c.unary(op, c.operand(0))};
}

template <Op op>
Values fold(Context& c) {
  TensorId result = c.operand(0);
  for (const TensorId next : c.operands(1)) result = c.binary(op, result, next);
  return {result};
}

template <Op op>
Values reversed(Context& c) {
  return {c.binary(op, c.operand(1), c.operand(0))};
}

Values mean(Context& c) {
  return {scaled(c, fold<Op::add>(c)[0].tensor, 1.0 / static_cast<double>(c.inputs().size()))};
}

Values reciprocal(Context& c) {
  return {map(c, "reciprocal", c.operand(0), [](X x) { return 1 / x; })};
}

Values erf(Context& c) {
  return {map(c, "erf", c.operand(0), [](X x) { return unary(Op::erf, is_float(x->type) ? x : cast(DType::f64, x)); })};
}

Values sign(Context& c) {
  return {map(c, "sign", c.operand(0), [](X x) { return select(x > 0, like(x, 1), select(x < 0, like(x, -1), x)); })};
}

Values shrink(Context& c) {
  const double bias = c.real("bias", 0);
  const double threshold = c.real("lambd", 0.5);
  return {map(c, "shrink", c.operand(0), [&](X element) {
    const Expr x = is_float(element->type) ? element : cast(DType::f64, element);
    return select(x < like(x, -threshold), x + like(x, bias), select(x > like(x, threshold), x - like(x, bias), 0));
  })};
}

Values gelu_operator(Context& c) {
  const bool with_tanh = c.choice("approximate", {"none", "tanh"}) == "tanh" || c.node().type == "FastGelu";
  const TensorId x = c.has(1) ? c.binary(Op::add, c.operand(0), c.operand(1)) : c.operand(0).id;
  return {map(c, "gelu", x, [&](X element) { return gelu(element, with_tanh); })};
}

Values prelu(Context& c) {
  return {c.elementwise("prelu", c.operand(0).type, c.operands(),
                        [](const Elements& in) { return select(in[0] < 0, in[0] * in[1], in[0]); })};
}

Values gelu_gate(Context& c) {
  const bool with_tanh = c.choice("approximate", {"none", "tanh"}) == "tanh";
  return {c.binary(Op::mul, map(c, "gelu", c.operand(0), [&](X x) { return gelu(x, with_tanh); }), c.operand(1))};
}

Values swish_gate(Context& c) {
  return {c.binary(Op::mul, activate(c, *find_activation("Swish"), c.operand(0), {c.real("alpha", 1)}), c.operand(1))};
}

Values image_scaler(Context& c) {
  const Operand x = c.operand(0, 2, max_rank);
  const TensorId result = scaled(c, x, c.real("scale", 1));
  const auto* bias = c.attribute<std::vector<double>>("bias");
  if (bias == nullptr || bias->empty()) return {result};
  const TensorId shifts = c.constant(graph::Array::of(x.type, {std::ssize(*bias)}, *bias));
  return {c.binary(Op::add, result, along_axis(c, shifts, x, 1))};
}

Values scale(Context& c) { return {scaled(c, c.operand(0), c.real("scale", 1))}; }

Values clip(Context& c) {
  const Operand x = c.operand(0);
  std::vector<TensorId> inputs = {x};
  std::vector<Op> bounds;
  for (const auto& [input, name, op] : {std::tuple(1, "min", Op::max), std::tuple(2, "max", Op::min)}) {
    const auto* value = c.attribute<double>(name);
    if (value == nullptr && !c.has(input)) continue;
    inputs.push_back(value != nullptr ? scalar(c, x.type, *value) : as_scalar(c, c.operand(input)));
    bounds.push_back(op);
  }
  // An omitted bound is the type's largest finite value, but in ONNX Runtime not for 16-bit floats. Extents are finite.
  const bool finite = is_float(x.type) && !is_half(x.type) && c.known().dependence(x) != Dependence::shapes;
  const double largest = x.type == DType::f64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
  if (bounds.empty() && !finite) return {x};
  return {c.elementwise("clip", x.type, inputs, [&](const Elements& in) {
    Expr value = in[0];
    for (const Op op : {Op::max, Op::min}) {
      if (const auto given = std::ranges::find(bounds, op); given != bounds.end()) {
        value = binary(op, value, in[1 + (given - bounds.begin())]);
      } else if (finite) {
        value = binary(op, value, like(value, op == Op::max ? -largest : largest));
      }
    }
    return value;
  })};
}

/// Exact, where a detour through floats would round above 2^53.
Expr integer_power(const Expr& base, const Expr& exponent) {
  // From the 64th power on, only 0, 1 and -1 do not overflow, and for those only the exponent's parity counts.
  const Expr size = unary(Op::abs, cast(DType::i64, exponent));
  const Expr bits = select(size < 64, size, 62 + size % 2);
  Expr power = like(base, 1);
  Expr square = base;
  for (int bit = 1; bit < 64; bit *= 2) {
    power = power * select(ir::equal(binary(Op::bit_and, bits, bit), 0), 1, square);
    square = square * square;
  }
  return select(exponent < 0, select(ir::equal(unary(Op::abs, base), 1), power, 0), power);
}

Values pow(Context& c) {
  return {c.elementwise("pow", c.operand(0).type, c.operands(), [](const Elements& in) {
    if (!is_float(in[0]->type) && !is_float(in[1]->type)) return integer_power(in[0], in[1]);
    const DType type = is_float(in[0]->type) ? in[0]->type : DType::f64;
    return binary(Op::pow, cast(type, in[0]), cast(type, in[1]));
  })};
}

Values mod(Context& c) {
  const Operand x = c.operand(0);
  if (c.flag("fmod")) return {c.binary(Op::rem, x, c.operand(1))};
  if (!is_float(x.type)) return {c.binary(Op::floor_mod, x, c.operand(1))};
  return {c.elementwise("mod", x.type, c.operands(), [](const Elements& in) {
    const Expr rest = in[0] % in[1];
    const Expr zero = select(in[1] < 0, like(rest, -0.0), like(rest, 0));
    return select((rest < 0 && in[1] > 0) || (rest > 0 && in[1] < 0), rest + in[1], select(equal(rest, 0), zero, rest));
  })};
}

Values bit_shift(Context& c) {
  const Op op = c.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? Op::shift_left : Op::shift_right;
  return {c.binary(op, c.operand(0), c.operand(1))};
}

Values nan_test(Context& c) {
  return {c.elementwise("is_nan", DType::boolean, c.operands(), [](const Elements& in) { return is_nan(in[0]); })};
}

Values infinity_test(Context& c) {
  const Expr positive = ir::boolean(c.flag("detect_positive", true));
  const Expr negative = ir::boolean(c.flag("detect_negative", true));
  Context::check(is_float(c.operand(0).type), "its input must hold floats");
  return {c.elementwise("is_inf", DType::boolean, c.operands(), [&](const Elements& in) {
    return (positive && equal(in[0], like(in[0], infinity))) || (negative && equal(in[0], like(in[0], -infinity)));
  })};
}

Values where_operator(Context& c) { return {where(c, c.operand(0), c.operand(1), c.operand(2))}; }

Value narrowed(Context& c, const Operand& x, const NarrowType& type, bool saturate, Op power_rounding) {
  return {c.elementwise("cast", type.carrier, {x},
                        [&](const Elements& in) {
                          if (is_float(type.carrier))
                            return round_to_narrow_float(type, in[0], saturate, power_rounding);
                          // As in ONNX Runtime, halves round away from zero.
                          const Expr whole =
                              cast(DType::i64, is_float(x.type)
                                                   ? in[0] + select(in[0] < 0, like(in[0], -0.5), like(in[0], 0.5))
                                                   : in[0]);
                          return decode(type, cast(DType::i32, binary(Op::bit_and, whole, (1 << type.bits) - 1)));
                        }),
          &type};
}

Values cast_operator(Context& c) {
  const bool saturate = c.flag("saturate", true);
  const std::string mode = c.choice("round_mode", {"up", "down", "nearest"});
  const Operand x = c.operand(0);
  if (const NarrowType* narrow = c.has(1) ? c.inputs()[1].narrow : find_narrow_type(c.integer("to", 0))) {
    return {narrowed(c, x, *narrow, saturate, mode == "up" ? Op::ceil : (mode == "down" ? Op::floor : Op::round))};
  }
  const DType type = c.has(1) ? c.operand(1).type : c.element_type("to");
  if (!is_half(type) || type == x.type) return {c.cast(x, type)};
  return {c.elementwise("cast", type, {x}, [&](const Elements& in) { return rounded_to(type, in[0]); })};
}

Values bit_cast(Context& c) {
  const Operand x = c.operand(0);
  const DType type = c.element_type("to");
  Context::check(size_of(type) == size_of(x.type), "{} and {} differ in width", name_of(x.type), name_of(type));
  return {c.elementwise("bitcast", type, {x}, [&](const Elements& in) {
    const bool boolean = type == DType::boolean || x.type == DType::boolean;
    return boolean ? in[0] : ir::bitcast(type, cast(x.type, in[0]));
  })};
}

Values dropout(Context& c) {
  c.ignore({"ratio", "seed"});
  const bool training = c.has(2) && c.elements_of(as_scalar(c, c.operand(2)))[0].as_integer() != 0;
  if (training && !(c.has(1) && c.reals_of(c.operand(1)) == std::vector{0.0})) {
    fail(ErrorKind::unsupported, "it is in training mode: export the model for inference");
  }
  const Operand x = c.operand(0);
  if (!c.wants(1)) return {x};
  return {x, filled(c, c.opset() < 10 ? x.type : DType::boolean, x.shape, 1)};
}

}  // namespace

const Activation* find_activation(std::string_view type) {
  const auto same = [](unsigned char left, unsigned char right) { return std::tolower(left) == std::tolower(right); };
  for (const Activation& activation : activations) {
    if (std::ranges::equal(activation.type, type, same)) return &activation;
  }
  return nullptr;
}

TensorId activate(Context& context, const Activation& activation, TensorId x, std::array<double, 2> parameters) {
  return map(context, std::string(activation.label), x, [&](X element) {
    return activation.formula(element, like(element, parameters[0]), like(element, parameters[1]));
  });
}

Family elementwise_operators() {
  return {"Elementwise",
          {
              {"Abs", "n", unary_operator<Op::abs>},
              {"Acos", "f", unary_operator<Op::acos>},
              {"Acosh", "f", unary_operator<Op::acosh>},
              {"Add", "NN", fold<Op::add>},
              {"Affine", "f", activation},
              {"And", "bb", fold<Op::logical_and>},
              {"Asin", "f", unary_operator<Op::asin>},
              {"Asinh", "f", unary_operator<Op::asinh>},
              {"Atan", "f", unary_operator<Op::atan>},
              {"Atanh", "f", unary_operator<Op::atanh>},
              {"BitCast", "a", bit_cast},
              {"BitShift", "II", bit_shift},
              {"BitwiseAnd", "II", fold<Op::bit_and>},
              {"BitwiseNot", "i", unary_operator<Op::bit_not>},
              {"BitwiseOr", "II", fold<Op::bit_or>},
              {"BitwiseXor", "II", fold<Op::bit_xor>},
              {"Cast", "q", cast_operator,
               "A float outside an integer type's range saturates, and NaN becomes 0. To 4 or 2 bits it rounds and "
               "wraps, as in ONNX Runtime."},
              {"CastLike", "qq", cast_operator},
              {"Ceil", "f", unary_operator<Op::ceil>},
              {"Celu", "f", activation},
              {"Clip", "N|NN", clip},
              {"Cos", "f", unary_operator<Op::cos>},
              {"Cosh", "f", unary_operator<Op::cosh>},
              {"Div", "NN", fold<Op::div>, "An integer divided by zero gives 0."},
              {"Dropout", "f|fb", dropout, "Not in training mode."},
              {"Elu", "f", activation},
              {"Equal", "AA", fold<Op::equal>},
              {"Erf", "n", erf},
              {"Exp", "f", unary_operator<Op::exp>},
              {"Expm1", "f", unary_operator<Op::expm1>},
              {"Floor", "f", unary_operator<Op::floor>},
              {"GeGLU", "FF", gelu_gate},
              {"Gelu", "f", gelu_operator},
              {"Greater", "NN", reversed<Op::less>},
              {"GreaterOrEqual", "NN", reversed<Op::less_equal>},
              {"HardSigmoid", "f", activation},
              {"HardSwish", "f", activation},
              {"ImageScaler", "f", image_scaler},
              {"IsInf", "q", infinity_test},
              {"IsNaN", "q", nan_test},
              {"LeakyRelu", "f", activation},
              {"Less", "NN", fold<Op::less>},
              {"LessOrEqual", "NN", fold<Op::less_equal>},
              {"Log", "f", unary_operator<Op::log>},
              {"Log1p", "f", unary_operator<Op::log1p>},
              {"Max", "N+", fold<Op::max>},
              {"Mean", "F+", mean},
              {"Min", "N+", fold<Op::min>},
              {"Mish", "f", activation},
              {"Mod", "NN", mod},
              {"Mul", "NN", fold<Op::mul>},
              {"Neg", "n", unary_operator<Op::neg>},
              {"Not", "b", unary_operator<Op::logical_not>},
              {"Or", "bb", fold<Op::logical_or>},
              {"ParametricSoftplus", "f", activation},
              {"Pow", "nn", pow},
              {"PRelu", "NN", prelu},
              {"Reciprocal", "f", reciprocal},
              {"Relu", "n", activation},
              {"Round", "f", unary_operator<Op::round>},
              {"Scale", "f", scale},
              {"ScaledTanh", "f", activation},
              {"Selu", "f", activation},
              {"Shrink", "n", shrink},
              {"Sigmoid", "f", activation},
              {"Sign", "n", sign},
              {"Sin", "f", unary_operator<Op::sin>},
              {"Sinh", "f", unary_operator<Op::sinh>},
              {"Softplus", "f", activation},
              {"Softsign", "f", activation},
              {"Sqrt", "f", unary_operator<Op::sqrt>},
              {"Sub", "NN", fold<Op::sub>},
              {"Sum", "N+", fold<Op::add>},
              {"SwiGLU", "FF", swish_gate},
              {"Swish", "f", activation},
              {"Tan", "f", unary_operator<Op::tan>},
              {"Tanh", "f", activation},
              {"ThresholdedRelu", "f", activation},
              {"Where", "bAA", where_operator},
              {"Xor", "bb", fold<Op::not_equal>},
              {"com.microsoft.BiasGelu", "FF", gelu_operator},
              {"com.microsoft.FastGelu", "F|F", gelu_operator},
              {"com.microsoft.Gelu", "f", gelu_operator},
              {"com.microsoft.QuickGelu", "f", activation},
          }};
}

}  // namespace weft::onnx
