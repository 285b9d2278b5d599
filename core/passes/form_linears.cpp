// A matmul of few rows takes as long as its weight takes to arrive, and a kernel as small as its norm costs a third of
// that again. So the weight stays as narrow as the file has it, and each block normalises the rows for itself.

#include <optional>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "passes/codes.h"
#include "passes/normalised_rows.h"
#include "passes/passes.h"
#include "support/error.h"

namespace weft::passes {
namespace {

using graph::ConstantPtr;
using ir::Op;

/// Smaller weights stay in the caches anyway.
constexpr int64_t least_elements = 1 << 14;
/// The depth of one register of `mma`.
constexpr int64_t least_block = 8;
/// Every block reads all rows whole, and holds them in shared memory.
constexpr int64_t most_normalised_rows = 16;
constexpr int64_t most_normalised_elements = 1 << 15;

std::optional<NormalisedRows> find_norm(const Rewriter& graph, const Operator& matmul) {
  const ir::Shape& shape = graph[matmul.inputs[0]].shape;
  const int64_t rows = ir::element_count({shape.begin(), shape.end() - 1})->bounds.max;
  if (rows > most_normalised_rows || rows * ir::value_of(shape.back()) > most_normalised_elements) return std::nullopt;
  std::optional<NormalisedRows> found = find_normalised_rows(graph, matmul);
  return found && found->is_shared ? std::nullopt : found;
}

void form_linear(Rewriter& graph, const Operator& op) {
  if (op.as<graph::Matmul>() == nullptr) return;
  const graph::Tensor rows = graph[op.inputs[0]];
  const graph::Tensor weight = graph[op.inputs[1]];
  if (!weight.constant || weight.shape.size() != 2 || !is_half(rows.type) || weight.type != rows.type) return;
  if (ir::value_of(ir::element_count(weight.shape)) < least_elements) return;
  std::optional<Codes> codes = find_codes(weight.constant);
  if (codes && codes->block < least_block) codes.reset();
  const std::optional<NormalisedRows> normalised = find_norm(graph, op);
  if (!codes && !normalised) return;

  graph::Builder& builder = graph.build();
  const auto constant = [&](const ConstantPtr& values) { return values ? builder.constant(values) : -1; };
  graph::Linear attributes{.operand_type = rows.type};
  graph::Linear::Operands operands{op.inputs[0], op.inputs[1]};
  std::string description;
  if (normalised) {
    attributes.norm = normalised->norm;
    operands.rows = unnormalised(graph, *normalised, rows.shape);
    operands.gain = constant(normalised->gain);
    operands.shift = constant(normalised->shift);
    description = fmt::format("The norm that gives `{}` runs inside the matmul that reads it.", rows.name);
  }
  TensorId by_column = -1;
  if (codes) {
    attributes.bits = codes->bits;
    attributes.block = codes->block;
    attributes.zero = codes->zero;
    operands.weight = constant(codes->codes);
    operands.zeros = constant(codes->zeros ? codes->zeros : codes->fractional_zeros);
    // One scale for a whole column is applied to the float32 sum, where it cannot underflow.
    const TensorId scales = constant(codes->scales);
    if (codes->scales->shape[0] == 1) {
      by_column = scales;
    } else {
      operands.scales = graph.fold(builder.cast(scales, rows.type));
    }
    description += fmt::format("{}`{}` stays as codes of {} bits, which are widened in registers.",
                               description.empty() ? "" : " ", weight.name, codes->bits);
  }
  TensorId result = builder.linear(operands, attributes, by_column < 0 ? graph[op.output].type : DType::f32);
  if (by_column >= 0) result = builder.binary(Op::mul, result, by_column);
  graph.replace(result, description);
}

}  // namespace

void form_linears(Graph& graph) { Rewriter::sweep(graph, "form_linears", form_linear); }

}  // namespace weft::passes
