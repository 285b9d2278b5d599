// A matmul of few rows by a 4-bit weight is bound by memory only if a weight costs well under one instruction. Integer
// dot products manage that, and need the other operand in bytes, which `MatMulNBits` can allow.

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "passes/codes.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "support/error.h"

namespace weft::passes {
namespace {

using graph::Source;
using ir::Expr;
using ir::Op;

/// A shorter block does not fill a vector of activations.
constexpr int64_t least_block = 16;

/// Nothing unless `op` is a matmul that may round its left operand, and whose weight the template takes.
std::optional<Codes> blocks_of(const Graph& graph, const Operator& op) {
  const auto* matmul = op.as<graph::Matmul>();
  if (matmul == nullptr || !matmul->may_quantise) return std::nullopt;
  const graph::Tensor& weight = graph[op.inputs[1]];
  if (!weight.constant || weight.shape.size() != 2 || arithmetic_type(weight.type) != DType::f32) return std::nullopt;
  if (ir::value_of(ir::element_count(weight.shape)) == 0) return std::nullopt;
  std::optional<Codes> codes = find_codes(weight.constant);
  return codes && codes->block >= least_block && !codes->fractional_zeros ? codes : std::nullopt;
}

/// Where the code of row `k` lies in its word: each byte has one of four consecutive rows, and with 4 bits its high
/// half has one of the next four.
Expr shift_of(const Expr& k, int64_t in_word) { return ir::cast(DType::u32, k % 4 * 8 + k % in_word / 4 * 4); }

graph::ConstantPtr words_of(const Codes& codes) {
  const int64_t in_word = 32 / codes.bits;
  const int64_t depth = codes.codes->shape[0];
  const ir::Shape shape = {ir::ceil_div(depth, in_word), codes.codes->shape[1]};
  const ir::Indices at = ir::axes_of(shape);
  Expr word = ir::integer(0, DType::u32);
  for (int64_t i = 0; i < in_word; ++i) {
    const Expr code = ir::operand(0, DType::u8, {ir::minimum(at[0] * in_word + i, depth - 1), at[1]});
    word = word + binary(Op::shift_left, ir::cast(DType::u32, code), shift_of(i, in_word));
  }
  return graph::derive_constant(DType::u32, ir::values_of(shape), ir::simplify(word), {codes.codes});
}

void multiply(Rewriter& graph, const Operator& op) {
  const std::optional<Codes> codes = blocks_of(graph.tensors(), op);
  if (!codes) return;
  const graph::Tensor left = graph[op.inputs[0]];
  const graph::Tensor weight = graph[op.inputs[1]];
  const graph::Tensor result = graph[op.output];
  const Expr rows = ir::element_count({left.shape.begin(), left.shape.end() - 1});
  const int64_t in_word = 32 / codes->bits;

  graph::Builder& builder = graph.build();
  builder.set_origin(op.origins, weight.name + "_codes");
  const TensorId words = builder.constant(words_of(*codes));
  const TensorId scales = builder.constant(codes->scales);
  const TensorId zeros =
      codes->zeros ? builder.constant(codes->zeros)
                   : builder.constant(graph::Array::of(DType::u8, {1, 1}, {static_cast<double>(codes->zero)}));
  builder.set_origin(op.origins, result.name + "_rows");
  const TensorId a = builder.reshape(op.inputs[0], {rows, weight.shape[0]});
  const auto definition = [&](const std::vector<Source>& in, const ir::Indices& at) {
    const Expr k = ir::range_variable("k", weight.shape[0]);
    const ir::Indices block = {k / codes->block, at[1]};
    const Expr field = binary(Op::shift_right, in[1]({k / in_word, at[1]}), shift_of(k, in_word));
    const Expr code = ir::cast(DType::i32, binary(Op::bit_and, field, (1 << codes->bits) - 1));
    const Expr zero = ir::cast(DType::i32, in[3](codes->zeros ? block : ir::Indices{0, 0}));
    return ir::reduce(Op::add, k, in[0]({at[0], k}) * (ir::cast(DType::f32, code - zero) * in[2](block)));
  };
  const TensorId product =
      builder.compute("matmul", result.type, {rows, weight.shape[1]}, {a, words, scales, zeros}, definition);
  builder.graph().operators.back().kind =
      graph::Reduce{"block_matmul", {{"bits", Expr(codes->bits)}, {"block", Expr(codes->block)}}};
  graph.replace(builder.reshape(product, result.shape),
                fmt::format("`{}` stays as codes of {} bits, and `{}` is rounded to 16 bits for integer dot products.",
                            weight.name, codes->bits, left.name));
}

}  // namespace

void choose_block_matmuls(Graph& graph, bool wanted) {
  for (Operator& op : graph.operators) {
    if (op.as<graph::Matmul>() != nullptr) op.kind = graph::Matmul{wanted && blocks_of(graph, op).has_value()};
  }
}

void multiply_blocks(Graph& graph) { Rewriter::sweep(graph, "multiply_blocks", multiply); }

}  // namespace weft::passes
