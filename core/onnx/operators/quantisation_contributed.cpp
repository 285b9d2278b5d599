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

/// QLinearX is X, of `count` quantised inputs.
template <size_t count>
Values between_quantisers(Context& c) {
  const Operand first = c.operand(0);
  const bool channels_last = c.flag("channels_last") && first.rank() > 2;
  Values reals;
  for (size_t i = 0; i < count; ++i) reals.emplace_back(real_input(c, 3 * i));
  if (channels_last) reals[0] = move_axis(c, reals[0].tensor, first.rank() - 1, 1);
  const std::string type = c.node().type.substr(std::string_view("QLinear").size());
  TensorId result = c.lower_as(type, reals, c.integer("opset", newest_opset))[0].tensor;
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
  const Values a = c.lower_as("DynamicQuantizeLinear", {c.operand(0)});
  const TensorId real = dequantise(c, c.describe(a[0].tensor), c.describe(a[1].tensor), a[2], -1);
  return {biased_product(c, real, dequantised(c, c.operand(1), 2, 3), 4)};
}

Values quantised_attention(Context& c) {
  return c.lower_as("com.microsoft.Attention", {dequantised(c, c.operand(0), 3, 6), dequantised(c, c.operand(1), 4, 7),
                                                input(c, 2), input(c, 5), input(c, 8)});
}

/// A tensor whose last dimension is packed into bytes, lowest bits first, and has a scale for each block.
class Blocks {
 public:
  explicit Blocks(Context& c, int64_t usual_size)
      : c_(c), bits_(c.integer("bits", 4)), size_(c.integer("block_size", usual_size)) {
    if (bits_ != 2 && bits_ != 4 && bits_ != 8) fail(ErrorKind::unsupported, "Weft has no weights of {} bits", bits_);
    Context::check(size_ >= 4 && size_ % 4 == 0 && size_ < (1 << 24), "its blocks have {} elements", size_);
  }

  Expr count_in(const Expr& length) const { return ir::ceil_div(length, size_); }
  Expr elements_in(const Expr& bytes) const { return bytes * (8 / bits_); }
  Expr bytes_of(const Expr& length) const { return ir::ceil_div(length, 8 / bits_); }
  Expr padded_bytes_of(const Expr& length) const { return bytes_of(count_in(length) * size_); }

  /// The first `length` elements of each row, with the input `scales` and the optional one after it.
  TensorId expand(const Operand& bytes, const Expr& length, size_t scales) const {
    const size_t last = bytes.rank() - 1;
    const Shape shape = with(bytes.shape, last, length);
    const Shape table = with(shape, last, count_in(length));
    const DType type = c_.operand(scales).type;
    TensorId zeros = filled(c_, DType::u8, table, 1 << (bits_ - 1));
    if (c_.has(scales + 1)) {
      const Operand given = c_.operand(scales + 1);
      zeros = is_float(given.type) ? c_.reshape(given, table)
                                   : unpacked(c_.reshape(given, with(table, last, bytes_of(table[last]))), table);
    }
    const std::vector<TensorId> inputs = {unpacked(bytes, shape), zeros, c_.reshape(c_.operand(scales), table)};
    return c_.compute("dequantise", type, shape, inputs, [&](const Sources& in, const Indices& at) {
      const Indices block = with(at, last, at[last] / size_);
      return (cast(arithmetic_type(type), in[0](at)) - cast(arithmetic_type(type), in[1](block))) * in[2](block);
    });
  }

 private:
  TensorId unpacked(TensorId bytes, const Shape& shape) const {
    if (c_[bytes].type != DType::u8) fail(ErrorKind::unsupported, "Weft unpacks only u8");
    return c_.compute("unpack", DType::u8, shape, {bytes}, [&](const Sources& in, const Indices& at) {
      const Expr byte = in[0](with(at, at.size() - 1, at.back() / (8 / bits_)));
      const Expr shift = cast(DType::u8, at.back() % (8 / bits_) * bits_);
      return binary(Op::bit_and, binary(Op::shift_right, byte, shift), (1 << bits_) - 1);
    });
  }

  Context& c_;
  int64_t bits_;
  int64_t size_;
};

Values matmul_in_blocks(Context& c) {
  c.ignore({"accuracy_level"});  // The least that is allowed.
  if (c.has(4) || c.flag("weight_prepacked")) fail(ErrorKind::unsupported, "Weft lacks its reordered weights");
  const Blocks blocks(c, 0);
  const Operand a = c.operand(0, 1, max_rank);
  const int64_t depth = c.integer("K");
  c.require_shape(a, with(a.shape, a.rank() - 1, depth));
  const TensorId bytes = c.reshape(c.operand(1), {c.integer("N"), blocks.padded_bytes_of(a.shape.back())});
  return {biased_product(c, a, c.transpose(blocks.expand(c.describe(bytes), depth, 2), {1, 0}), 5)};
}

Values gather_in_blocks(Context& c) {
  const Operand bytes = c.operand(0, 1, max_rank);
  const Blocks blocks(c, 128);
  if (Context::axis(c.integer("quantize_axis", 1), bytes.rank()) + 1 != bytes.rank()) {
    fail(ErrorKind::unsupported, "its blocks must run along the last axis");
  }
  const Operand table = c.describe(blocks.expand(bytes, blocks.elements_in(bytes.shape.back()), 2));
  return {gather(c, table, c.operand(1), Context::axis(c.integer("gather_axis", 0), bytes.rank()))};
}

Values standard_operator(Context& c) { return c.lower_as(c.node().type, c.inputs()); }

}  // namespace

Family contributed_quantisation_operators() {
  return {"ONNX Runtime's quantisation",
          {
              {"com.microsoft.DequantizeLinear", "If|I", standard_operator},
              {"com.microsoft.DynamicQuantizeMatMul", "FiF|iF", dynamic_matmul},
              {"com.microsoft.GatherBlockQuantized", "Iif|I", gather_in_blocks,
               "As MatMulNBits. Only u8, with blocks along the last axis."},
              {"com.microsoft.MatMulIntegerToFloat", "iiFF|iiF", matmul_to_float},
              {"com.microsoft.MatMulNBits", "FiF|niF", matmul_in_blocks,
               "The weights are expanded to floats when a plan is built, and take that much memory. No `g_idx`."},
              {"com.microsoft.QAttention", "iiFFF|iiiF", quantised_attention, "As com.microsoft.Attention."},
              {"com.microsoft.QGemm", "ifiifi|ifi", quantised_gemm},
              {"com.microsoft.QLinearAdd", "If|IIfIfI", between_quantisers<2>},
              {"com.microsoft.QLinearAveragePool", "If|IfI", between_quantisers<1>},
              {"com.microsoft.QLinearConcat", "fin+", quantised_concat},
              {"com.microsoft.QLinearGlobalAveragePool", "IfIfI", between_quantisers<1>},
              {"com.microsoft.QLinearLeakyRelu", "If|IfI", between_quantisers<1>},
              {"com.microsoft.QLinearMul", "If|IIfIfI", between_quantisers<2>},
              {"com.microsoft.QLinearSigmoid", "If|IfI", between_quantisers<1>},
              {"com.microsoft.QLinearSoftmax", "If|IfI", between_quantisers<1>},
              {"com.microsoft.QLinearWhere", "bIfIIfIfI", quantised_where},
              {"com.microsoft.QuantizeLinear", "ff|i", standard_operator},
          }};
}

}  // namespace weft::onnx
