#include "graph/kinds/scan.h"

#include "graph/builder.h"
#include "graph/kinds/toolkit.h"

namespace weft::graph {

TensorId Builder::scan(TensorId x, ir::Op combine) {
  const Tensor given = graph_[x];
  return procedure(
      "scan", Scan{combine}, given.type, given.shape, {x}, std::string(name_of(combine)),
      [&](const std::vector<Source>& in, const ir::Indices& axes) { return reduce_over(combine, in[0], axes, 1, 2); });
}

std::optional<Form> Scan::form(const Graph& graph, const Operator& op) const {
  return Form{"scan", operands_of(graph, op), {{"product", ir::boolean(combine == ir::Op::mul)}}};
}

void Scan::run(const std::vector<Array>& inputs, Array& result) const {
  const DType type = is_float(result.type()) ? DType::f64 : result.type();
  const int64_t length = result.shape()[1];
  const int64_t columns = result.shape()[2];
  std::vector<ir::Scalar> totals(columns);
  for (int64_t i = 0; i < result.size(); ++i) {
    ir::Scalar& total = totals[i % columns];
    total = i / columns % length == 0 ? inputs[0].at(i) : ir::apply(combine, type, total, inputs[0].at(i));
    result.set(i, total);
  }
}

}  // namespace weft::graph
