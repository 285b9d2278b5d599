#include "decoder/copier.h"

#include "ir/rewrite.h"
#include "ir/simplify.h"

namespace weft::decoder {

using graph::TensorId;
using ir::Expr;

Expr Copier::convert(const Expr& expr) {
  return ir::rewrite(expr, [&](const Expr& node) {
    if (node->op == ir::Op::operand) return ir::with_args(node, ir::simplify(node->args));
    if (node->op != ir::Op::variable) return node;
    if (ir::is_symbol(node)) return symbols_.contains(node->name) ? symbols_.at(node->name) : node;
    if (const auto known = variables_.find(node); known != variables_.end()) return known->second;
    // A variable holds its extent.
    const Expr extent = ir::simplify(convert(ir::extent_of(node)));
    const std::optional<size_t> position = ir::axis_position(node);
    return variables_[node] = position ? ir::axis(*position, extent) : ir::range_variable(node->name, extent);
  });
}

ir::Shape Copier::shape_of(TensorId tensor) {
  ir::Shape shape;
  for (const Expr& extent : from_[tensor].shape) shape.push_back(ir::simplify(convert(extent)));
  return shape;
}

TensorId Copier::operator[](TensorId tensor) {
  if (!copies_.contains(tensor) && from_[tensor].constant) {
    const TensorId copy = copies_[tensor] = builder_.constant(from_[tensor].constant);
    builder_.rename(copy, from_[tensor].name);
  }
  return copies_.at(tensor);
}

void Copier::copy(const graph::Operator& op) {
  std::vector<TensorId> inputs;
  inputs.reserve(op.inputs.size());
  for (const TensorId input : op.inputs) inputs.push_back((*this)[input]);
  builder_.set_origin(op.origins, from_[op.output].name);
  copies_[op.output] =
      builder_.compute(op.label, from_[op.output].type, shape_of(op.output), std::move(inputs),
                       [&](const auto& /*sources*/, const auto& /*axes*/) { return convert(op.body); });
  graph::Kind& kind = builder_.graph().operators.back().kind = op.kind;
  if (auto* map = std::get_if<graph::IndexMap>(&kind); map != nullptr && map->inverse) {
    for (Expr& index : *map->inverse) index = ir::simplify(convert(index));
  } else if (auto* reduce = std::get_if<graph::Reduce>(&kind)) {
    for (auto& [name, value] : reduce->attributes) value = convert(value);
  }
}

}  // namespace weft::decoder
