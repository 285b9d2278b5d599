// A dimension that has a range broadcasts when it is 1. Operators stretch only a constant 1, so before a node that
// broadcasts meets two different dimensions, each input gets a view with their common extent.

#include <algorithm>
#include <set>

#include "ir/print.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "onnx/context.h"

namespace weft::onnx {
namespace {

using ir::Expr;

bool broadcasts(const Node& node) {
  static const std::set<std::string_view> types = {
      "Add",        "And",         "BitShift", "BitwiseAnd", "BitwiseOr",
      "BitwiseXor", "Div",         "Equal",    "Greater",    "GreaterOrEqual",
      "Less",       "LessOrEqual", "Max",      "Mean",       "Min",
      "Mod",        "Mul",         "Or",       "Pow",        "Sub",
      "Sum",        "Where",       "Xor"};
  return node.domain.empty() && types.contains(node.type);
}

bool may_be_one(const Expr& extent) { return extent->bounds.min <= 1 && extent->bounds.max >= 1; }

}  // namespace

void Context::stretch_inputs() {
  const bool is_matmul = node().domain.empty() && node().type == "MatMul";
  if (graph().symbols.empty() || !(is_matmul || broadcasts(node()))) return;
  const std::vector<TensorId> views = stretched(operands(), is_matmul ? 2 : 0);
  for (size_t i = 0; i < views.size(); ++i) call_->inputs[i].tensor = views[i];
}

std::vector<TensorId> Context::stretched(std::vector<TensorId> tensors, size_t fixed) {
  // Arithmetic on dimensions that cannot be proved equal is nearly always meant to be, and stays a requirement.
  const auto sources_of = [&](const Expr& extent) {
    if (const auto known = broadcasts_.find(extent); known != broadcasts_.end()) return known->second;
    return ir::is_symbol(extent) || extent.as_integer() ? ir::Shape{extent} : ir::Shape{};
  };
  const auto combine = [&](const Expr& left, const Expr& right) -> std::optional<Expr> {
    if (left == right || right.as_integer() == 1) return left;
    if (left.as_integer() == 1) return right;
    ir::Shape sources = sources_of(left);
    const ir::Shape others = sources_of(right);
    if (sources.empty() || others.empty() || (!may_be_one(left) && !may_be_one(right))) return std::nullopt;
    const size_t own = sources.size();
    for (const Expr& other : others) {
      if (std::ranges::count(sources, other) == 0) sources.push_back(other);
    }
    require(ir::equal(left, right) || ir::equal(left, 1) || ir::equal(right, 1),
            fmt::format("the extents {} and {} do not broadcast", ir::to_string(left), ir::to_string(right)));
    if (sources.size() == own || !may_be_one(left)) return left;
    if (sources.size() == others.size() || !may_be_one(right)) return right;
    const bool empty = left->bounds.min < 1 || right->bounds.min < 1;
    Expr common = ir::simplify(empty ? ir::select(ir::equal(left, 1), right, left) : ir::maximum(left, right));
    broadcasts_.emplace(common, std::move(sources));
    return common;
  };

  // Each is the common extent of a dimension, counted from the last.
  std::vector<std::optional<Expr>> common(fixed);
  for (const TensorId input : tensors) {
    const ir::Shape shape = (*this)[input].shape;
    while (common.size() < shape.size()) common.emplace_back(Expr(1));
    for (size_t back = 0; back < shape.size(); ++back) {
      if (common[back]) common[back] = combine(*common[back], shape[shape.size() - 1 - back]);
    }
  }
  for (TensorId& input : tensors) {
    const ir::Shape from = (*this)[input].shape;
    ir::Shape shape = from;
    for (size_t i = 0; i < shape.size(); ++i) {
      if (!from[i].as_integer()) shape[i] = common[shape.size() - 1 - i].value_or(from[i]);
    }
    if (shape == from) continue;
    ir::Indices source = ir::axes_of(shape);
    for (size_t i = 0; i < shape.size(); ++i) {
      if (shape[i] != from[i]) source[i] = source[i] * ir::select(ir::equal(from[i], 1), Expr(0), Expr(1));
    }
    input = index_map("broadcast", input, shape, source);
  }
  return tensors;
}

}  // namespace weft::onnx
