// ONNX Runtime's quantised operators. Each is an operator on floats, between a dequantisation and a quantisation.

#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

Value input(Context& c, size_t number) { return c.has(number) ? c.inputs()[number] : Value(); }

/// Applies the inputs `scale` and `zero_point`, which may run along `axis`.
TensorId dequantised(Context& c, TensorId x, size_t scale, size_t zero_point, int64_t axis = -1) {
  return dequantise(c, c.describe(x), c.operand(scale), input(c, zero_point), axis);
}

/// An input that its scale and zero point follow.
TensorId real_input(Context& c, size_t first, int64_t axis = -1) {
  return dequantised(c, c.operand(first), first + 1, first + 2, axis);
}

TensorId quantised(Context& c, TensorId x, size_t scale, DType otherwise) {
  const TensorId zero_point = c.has(scale + 1) ? c.operand(scale + 1).id : scalar(c, otherwise, 0);
  return c.lower_as("QuantizeLinear", {x, as_scalar(c, c.operand(scale)), as_scalar(c, zero_point)})[0].tensor;
}

TensorId standard(Context& c, const std::string& type, const Values& inputs) {
  return c.lower_as(type, inputs)[0].tensor;
}

/// Its default axis is the last, even where its `opset` makes an axis stand for all those from there on.
TensorId softmax(Context& c, const std::string& type, const Values& inputs) {
  const int64_t opset = c.integer("opset", newest_opset);
  return c.lower_as(type, inputs, c.attribute<int64_t>("axis") != nullptr ? opset : newest_opset)[0].tensor;
}

TensorId average(Context& c, const std::string& /*type*/, const Values& inputs) {
  c.operand(0, 3, max_rank);
  return average_pool(c, c.describe(inputs[0].tensor), true);
}

/// QLinearX is X, of `count` quantised inputs.
template <size_t count, TensorId (*lower)(Context&, const std::string&, const Values&) = standard>
Values between_quantisers(Context& c) {
  const Operand first = c.operand(0);
  const bool channels_last = c.flag("channels_last") && first.rank() > 2;
  Values reals;
  for (size_t i = 0; i < count; ++i) reals.emplace_back(real_input(c, 3 * i));
  if (channels_last) reals[0] = move_axis(c, reals[0].tensor, first.rank() - 1, 1);
  const std::string type = c.node().type.substr(std::string_view("QLinear").size());
  TensorId result = lower(c, type, reals);
  if (channels_last) result = move_axis(c, result, 1, first.rank() - 1);
  return {quantised(c, result, 3 * count, first.type)};
}

Values quantised_where(Context& c) {
  const TensorId if_true = real_input(c, 1);
  return {quantised(c, where(c, c.operand(0), if_true, real_input(c, 4)), 7, c.operand(1).type)};
}

Values quantised_concat(Context& c) {
  Values parts;
  for (size_t first = 2; first < c.inputs().size(); first += 3) parts.emplace_back(real_input(c, first));
  return {quantised(c, c.lower_as("Concat", parts)[0].tensor, 0, c.operand(2).type)};
}

Values quantised_gemm(Context& c) {
  Values reals = {real_input(c, 0), real_input(c, 3, c.flag("transB") ? 0 : 1)};
  if (c.has(6)) {
    const TensorId scale = scaled(c, c.binary(Op::mul, c.operand(1), c.operand(4)), c.real("alpha", 1));
    reals.emplace_back(c.binary(Op::mul, c.cast(c.operand(6), c[scale].type), scale));
  }
  const TensorId result = c.lower_as("Gemm", reals)[0].tensor;
  return {c.has(7) ? quantised(c, result, 7, c.operand(0).type) : result};
}

TensorId biased_product(Context& c, TensorId a, TensorId b, size_t bias) {
  const TensorId result = product(c, c.describe(a), c.describe(b));
  return c.has(bias) ? c.binary(Op::add, result, c.operand(bias)) : result;
}

Values matmul_to_float(Context& c) {
  const TensorId a = dequantised(c, c.operand(0), 2, 4);
  return {biased_product(c, a, dequantised(c, c.operand(1), 3, 5), 6)};
}

Values dynamic_matmul(Context& c) {
  const TensorId real = through_bytes(c, c.operand(0));
  return {biased_product(c, real, dequantised(c, c.operand(1), 2, 3), 4)};
}

Values quantised_attention(Context& c) {
  return c.lower_as("com.microsoft.Attention", {dequantised(c, c.operand(0), 3, 6), dequantised(c, c.operand(1), 4, 7),
                                                input(c, 2), input(c, 5), input(c, 8)});
}

Values standard_operator(Context& c) { return c.lower_as(c.node().type, c.inputs()); }

}  // namespace

Family contributed_quantisation_operators() {
  return {"ONNX Runtime's quantisation",
          {
              {"com.microsoft.DequantizeLinear", "Qf|Q", standard_operator},
              {"com.microsoft.DynamicQuantizeMatMul", "FiF|iF", dynamic_matmul},
              {"com.microsoft.MatMulIntegerToFloat", "iiFF|iiF", matmul_to_float},
              {"com.microsoft.QAttention", "iiFFF|iiiF", quantised_attention, "As com.microsoft.Attention."},
              {"com.microsoft.QGemm", "ifiifi|ifi", quantised_gemm},
              {"com.microsoft.QLinearAdd", "If|IIfIfI", between_quantisers<2>},
              {"com.microsoft.QLinearAveragePool", "If|IfI", between_quantisers<1, average>},
              {"com.microsoft.QLinearConcat", "fin+", quantised_concat},
              {"com.microsoft.QLinearGlobalAveragePool", "IfIfI", between_quantisers<1>},
              {"com.microsoft.QLinearLeakyRelu", "If|IfI", between_quantisers<1>},
              {"com.microsoft.QLinearMul", "If|IIfIfI", between_quantisers<2>},
              {"com.microsoft.QLinearSigmoid", "If|IfI", between_quantisers<1>},
              {"com.microsoft.QLinearSoftmax", "If|IfI", between_quantisers<1, softmax>},
              {"com.microsoft.QLinearWhere", "bIfIIfIfI", quantised_where},
              {"com.microsoft.QuantizeLinear", "ff|q", standard_operator},
          }};
}

}  // namespace weft::onnx
