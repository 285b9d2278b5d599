#include "graph/kinds/elementwise.h"

#include "graph/builder.h"
#include "ir/shape.h"

namespace weft::graph {

using ir::Expr;

TensorId Builder::elementwise(std::string label, DType type, std::vector<TensorId> inputs, const Formula& formula) {
  ir::Shape shape;
  for (const TensorId input : inputs) shape = common_shape(shape, graph_[input].shape);
  return add(std::move(label), Elementwise{}, type, shape, std::move(inputs),
             [&](const std::vector<Source>& sources, const ir::Indices& axes) {
               std::vector<Expr> elements;
               elements.reserve(sources.size());
               for (const Source& source : sources) {
                 elements.push_back(source(ir::broadcast_indices(axes, source.shape)));
               }
               return formula(elements);
             });
}

TensorId Builder::unary(ir::Op op, TensorId x) {
  return elementwise(std::string(name_of(op)), graph_[x].type, {x},
                     [&](const std::vector<Expr>& elements) { return ir::unary(op, elements[0]); });
}

TensorId Builder::binary(ir::Op op, TensorId left, TensorId right) {
  const DType type = common_type({left, right});
  return elementwise(std::string(name_of(op)), ir::is_comparison(op) ? DType::boolean : type, {left, right},
                     [&](const std::vector<Expr>& elements) { return ir::binary(op, elements[0], elements[1]); });
}

TensorId Builder::cast(TensorId x, DType type) {
  if (graph_[x].type == type) return x;
  return elementwise("cast", type, {x}, [](const std::vector<Expr>& elements) { return elements[0]; });
}

}  // namespace weft::graph
