#include "graph/constant.h"

#include <algorithm>

#include "graph/interpreter.h"

namespace weft::graph {

ConstantPtr make_constant(Array values) {
  return std::make_shared<const Constant>(Constant{values.type(), values.shape(), std::move(values)});
}

ConstantPtr derive_constant(DType type, std::vector<int64_t> shape, ir::Expr body, std::vector<ConstantPtr> inputs) {
  Constant recipe{type, std::move(shape), {}, std::move(body), std::move(inputs)};
  for (const ConstantPtr& input : recipe.inputs) recipe.depth = std::max(recipe.depth, input->depth + 1);
  if (recipe.depth > max_recipe_depth) return make_constant(materialize(recipe));
  return std::make_shared<const Constant>(std::move(recipe));
}

Array materialize(const Constant& constant) { return Interpreter({}, true).whole(constant); }

}  // namespace weft::graph
