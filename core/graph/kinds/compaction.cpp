#include "graph/kinds/compaction.h"

#include "graph/builder.h"
#include "graph/kinds/toolkit.h"

namespace weft::graph {

TensorId Builder::compaction(TensorId flags, TensorId counts, const ir::Expr& count) {
  return procedure("compact", Compaction{}, DType::i64, {count}, {flags, counts});
}

std::optional<Form> Compaction::form(const Graph& graph, const Operator& op) {
  Form result{"compaction", operands_of(graph, op)};
  result.operands[1].is_hint = true;
  return result;
}

void Compaction::run(const std::vector<Array>& inputs, Array& result) {
  int64_t found = 0;
  for (int64_t i = 0; i < inputs[0].size() && found < result.size(); ++i) {
    if (inputs[0].at(i).integer != 0) result.set(found++, {.integer = i});
  }
}

}  // namespace weft::graph
