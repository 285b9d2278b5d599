#include "fusion/view.h"

namespace weft::fusion {

std::optional<ir::Affine> strided_view(const ir::Expr& offset, const ir::Shape& shape, DType type) {
  const int64_t unit = row_alignment / size_of(type);
  auto view = ir::as_affine(offset, ir::axes_of(shape));
  if (!view || !ir::provably_multiple(view->base, unit)) return std::nullopt;
  for (size_t i = shape.size(); i-- > 0;) {
    ir::Expr& stride = view->strides[i];
    const bool last = i + 1 == shape.size();
    if (shape[i]->bounds.max == 1) {
      // Nothing steps along this dimension, but TMA still wants a legal stride.
      stride = last ? 1 : ir::simplify(ir::ceil_div(view->strides[i + 1] * shape[i + 1], unit) * unit);
    } else if (last ? stride.as_integer() != 1 : stride->bounds.max <= 0 || !ir::provably_multiple(stride, unit)) {
      return std::nullopt;
    }
  }
  return view;
}

std::optional<size_t> half_taken(const graph::Graph& graph, const graph::Operator& op) {
  ir::Shape shape = graph[op.output].shape;
  if (!op.traits().view || op.body->op != ir::Op::operand || shape.empty()) return std::nullopt;
  ir::Indices place = ir::axes_of(shape);
  const ir::Expr half = shape.back();
  shape.back() = half * 2;
  if (half->bounds.min < 1 || !ir::provably_equal(shape, graph[op.inputs[0]].shape)) return std::nullopt;
  if (ir::provably_equal(place, op.body->args)) return 0;
  place.back() = place.back() + half;
  return ir::provably_equal(place, op.body->args) ? std::optional<size_t>(1) : std::nullopt;
}

}  // namespace weft::fusion
