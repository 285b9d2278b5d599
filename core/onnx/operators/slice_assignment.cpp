#include "onnx/operators/slice_assignment.h"

#include "ir/rewrite.h"
#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

/// How many tensors are followed back for one coordinate.
constexpr int most_tensors = 64;
/// Keeps index arithmetic far from overflow.
constexpr int64_t greatest_position = int64_t{1} << 30;

/// An element of a constant of integers as a formula, if its values are linear in the indices that vary.
std::optional<Expr> linear_element(const graph::Constant& constant, const Indices& at) {
  const graph::Array values = graph::materialize(constant);
  if (values.size() == 0) return std::nullopt;
  const std::vector<int64_t> strides = ir::values_of(ir::contiguous_strides(ir::make_shape(constant.shape)));
  int64_t first = 0;
  std::vector<size_t> varying;
  for (size_t axis = 0; axis < at.size(); ++axis) {
    const std::optional<int64_t> fixed = at[axis].as_integer();
    if (fixed && (*fixed < 0 || *fixed >= constant.shape[axis])) return std::nullopt;
    first += fixed.value_or(0) * strides[axis];
    if (!fixed && constant.shape[axis] > 1) varying.push_back(axis);
  }
  const auto value = [&](int64_t offset) {
    return std::clamp(values.at(first + offset).integer, -greatest_position, greatest_position);
  };
  const auto step = [&](size_t axis) { return value(strides[axis]) - value(0); };
  int64_t count = 1;
  for (const size_t axis : varying) count *= constant.shape[axis];
  for (int64_t number = 0; number < count; ++number) {
    int64_t offset = 0;
    int64_t expected = value(0);
    for (int64_t rest = number; const size_t axis : varying) {
      offset += rest % constant.shape[axis] * strides[axis];
      expected += rest % constant.shape[axis] * step(axis);
      rest /= constant.shape[axis];
    }
    if (value(offset) != expected || std::abs(expected) == greatest_position) return std::nullopt;
  }
  Expr formula = value(0);
  for (const size_t axis : varying) formula = formula + at[axis] * step(axis);
  return formula;
}

/// An element of a tensor of integers as index arithmetic, if it follows from ranges and constants alone.
std::optional<Expr> element_formula(Context& c, TensorId tensor, const Indices& at, int& tensors_left) {
  if (!is_integer(c[tensor].type) || --tensors_left < 0) return std::nullopt;
  if (c[tensor].constant) return linear_element(*c[tensor].constant, at);
  const auto& operators = c.graph().operators;
  const auto op = std::ranges::find(operators.rbegin(), operators.rend(), tensor, &graph::Operator::output);
  if (op == operators.rend() || !op->injective()) return std::nullopt;
  bool is_formula = true;
  const Expr element = ir::rewrite(ir::simplify(ir::at(op->body, at)), [&](const Expr& node) {
    if (node->op != Op::operand || !is_formula) return node;
    const auto input = element_formula(c, op->inputs[node->integer], ir::simplify(node->args), tensors_left);
    is_formula = input.has_value();
    return input ? cast(node->type, *input) : node;
  });
  return is_formula ? as_extent(element) : std::nullopt;
}

}  // namespace

std::optional<TensorId> assign_slice(Context& context, const Operand& data, const Operand& indices, TensorId updates) {
  const Shape tuples = part(indices.shape, 0, indices.rank() - 1);
  const auto length = static_cast<size_t>(ir::value_of(indices.shape.back()));
  if (context.known().dependence(indices) == Dependence::data || ir::element_count(tuples)->bounds.max <= 0) {
    return std::nullopt;
  }

  // Each coordinate must be fixed, or count up along an axis of the tuples that no other one has.
  const Indices axes = ir::axes_of(tuples);
  const Indices at = ir::axes_of(data.shape);
  Indices source(tuples.size());
  Expr is_assigned = ir::boolean(true);
  for (size_t d = 0; d < length; ++d) {
    int tensors_left = most_tensors;
    const auto formula = element_formula(context, indices, join(ir::simplify(axes), {d}), tensors_left);
    const auto line = formula ? ir::as_affine(*formula, axes) : std::nullopt;
    if (!line || !ir::provably(line->base > -greatest_position && line->base < greatest_position)) return std::nullopt;
    const bool from_end = ir::provably(*formula < 0);
    if (!from_end && !ir::provably(line->base >= 0)) return std::nullopt;
    const Expr offset = at[d] - (from_end ? line->base + data.shape[d] : line->base);
    std::optional<size_t> along;
    for (size_t axis = 0; axis < tuples.size(); ++axis) {
      const int64_t step = line->strides[axis].as_integer().value_or(-1);
      if (step == 0 || tuples[axis].as_integer() == 1) continue;
      if (step < 0 || along || source[axis].defined()) return std::nullopt;
      along = axis;
      source[axis] = offset / step;
      is_assigned = is_assigned && ir::equal(offset % step, 0);
    }
    if (!along) is_assigned = is_assigned && ir::equal(offset, 0);
  }
  // Along any other axis all tuples are equal, and the last one wins.
  for (size_t axis = 0; axis < tuples.size(); ++axis) {
    if (!source[axis].defined()) source[axis] = tuples[axis] - 1;
  }
  source = join(source, part(at, length));
  return context.compute("assign", data.type, data.shape, {data, updates},
                         [&](const Sources& in, const Indices& place) {
                           const Expr is_inside = is_assigned && ir::in_bounds(source, in[1].shape);
                           return ir::at(select(ir::simplify(is_inside), in[1](source), in[0](at)), place);
                         });
}

}  // namespace weft::onnx
