#include "graph/kinds/scatter.h"

#include "graph/builder.h"
#include "graph/kinds/toolkit.h"

namespace weft::graph {

TensorId Builder::scatter(std::vector<TensorId> inputs, Scatter attributes) {
  const Tensor data = graph_[inputs[0]];
  return procedure("scatter", attributes, data.type, data.shape, std::move(inputs),
                   std::string(attributes.combine ? name_of(*attributes.combine) : ""),
                   [](const std::vector<Source>& in, const ir::Indices& axes) {
                     return in[0](axes) + in[1]({axes[0], 0, axes[2]});
                   });
}

std::optional<Form> Scatter::form(const Graph& graph, const Operator& op) const {
  Form result{"scatter", operands_of(graph, op)};
  for (const ir::Op way : {ir::Op::add, ir::Op::mul, ir::Op::min, ir::Op::max}) {
    result.attributes[std::string(name_of(way))] = ir::boolean(combine == way);
  }
  if (op.inputs.size() > 3) {
    result.operands[3].is_hint = true;
  } else {
    result.operands.insert(result.operands.end() - 1, {.shape = result.operands[2].shape, .is_hint = true});
  }
  return result;
}

void Scatter::run(const std::vector<Array>& inputs, Array& result) const {
  const Array& targets = inputs[2];
  const int64_t places = result.shape()[1];
  const int64_t width = result.shape()[2];
  Array sums(arithmetic_type(result.type()), result.shape());
  for (int64_t i = 0; i < sums.size(); ++i) sums.set(i, inputs[0].at(i));
  for (int64_t update = 0; update < targets.size(); ++update) {
    const int64_t target = targets.at(update).integer;
    for (int64_t i = 0; i < width && target >= 0 && target < places; ++i) {
      const int64_t place = (update / targets.shape()[1] * places + target) * width + i;
      const ir::Scalar value = inputs[1].at(update * width + i);
      sums.set(place, combine ? ir::apply(*combine, sums.type(), sums.at(place), value) : value);
    }
  }
  for (int64_t i = 0; i < sums.size(); ++i) result.set(i, sums.at(i));
}

}  // namespace weft::graph
