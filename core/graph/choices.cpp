#include "graph/choices.h"

#include "ir/print.h"

namespace weft::graph {

bool Chooser::choose(const std::string& kind, const Graph& graph, const Operator& op, bool by_default) {
  const Tensor& result = graph[op.output];
  const auto [answer, is_new] =
      answers_[kind].try_emplace(result.name, find_choice(overrides_, kind, result.name).value_or(by_default));
  if (is_new)
    points_.push_back({kind, result.name, answer->second, op.label + ir::to_string(result.shape), op.origins});
  return answer->second;
}

std::optional<bool> find_choice(const ChoiceMap& choices, const std::string& kind, const std::string& tensor) {
  const auto of_kind = choices.find(kind);
  if (of_kind == choices.end()) return std::nullopt;
  const auto found = of_kind->second.find(tensor);
  return found == of_kind->second.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace weft::graph
