#include "graph/kinds/concat.h"

#include "graph/builder.h"
#include "ir/print.h"
#include "ir/simplify.h"
#include "support/error.h"

namespace weft::graph {
namespace {

using ir::Expr;

/// A balanced tree of choices among the inputs from `first` to before `last`.
Expr choose_part(const std::vector<Source>& inputs, const ir::Indices& axes, size_t axis,
                 const std::vector<Expr>& starts, size_t first, size_t last) {
  if (last - first == 1) {
    ir::Indices indices = axes;
    indices[axis] = axes[axis] - starts[first];
    return inputs[first](indices);
  }
  const size_t middle = (first + last) / 2;
  return ir::select(axes[axis] < starts[middle], choose_part(inputs, axes, axis, starts, first, middle),
                    choose_part(inputs, axes, axis, starts, middle, last));
}

}  // namespace

TensorId Builder::concat(std::vector<TensorId> inputs, size_t axis) {
  const DType type = common_type(inputs);
  const TensorId first = inputs.front();
  ir::Shape shape = graph_[first].shape;
  std::erase_if(inputs, [&](TensorId id) {
    const ir::Shape& part = graph_[id].shape;
    const std::string message =
        fmt::format("{} and {} cannot be joined along axis {}", ir::to_string(shape), ir::to_string(part), axis);
    require(ir::boolean(part.size() == shape.size()), message);
    if (part[axis].as_integer() == 0) return true;
    for (size_t i = 0; i < shape.size(); ++i) {
      if (i != axis && part[i] != shape[i]) require(ir::equal(part[i], shape[i]), message);
    }
    return false;
  });
  if (inputs.size() <= 1) return inputs.empty() ? first : inputs.front();
  std::vector<Expr> starts = {0};
  for (const TensorId id : inputs) starts.push_back(ir::simplify(starts.back() + graph_[id].shape[axis]));
  shape[axis] = starts.back();
  return add("concat", Concat{axis}, type, shape, std::move(inputs),
             [&](const std::vector<Source>& sources, const ir::Indices& axes) {
               return choose_part(sources, axes, axis, starts, 0, sources.size());
             });
}

}  // namespace weft::graph
