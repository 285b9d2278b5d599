#include <algorithm>

#include "passes/passes.h"
#include "passes/rewriter.h"
#include "support/error.h"

namespace weft::passes {
namespace {

/// A kernel takes a parameter for each part, and its text grows with them.
constexpr ptrdiff_t most_parts = 64;

void split(Rewriter& graph, const Operator& op) {
  const auto* concat = op.as<graph::Concat>();
  if (concat == nullptr || std::ssize(op.inputs) <= most_parts) return;
  std::vector<TensorId> parts = op.inputs;
  while (parts.size() > 1) {
    std::vector<TensorId> joined;
    for (auto first = parts.begin(); first != parts.end();) {
      const auto last = first + std::min(most_parts, parts.end() - first);
      joined.push_back(graph.build().concat({first, last}, concat->axis));
      first = last;
    }
    parts = std::move(joined);
  }
  graph.replace(parts[0], fmt::format("The {} parts of `{}` are joined {} at a time.", op.inputs.size(),
                                      graph[op.output].name, most_parts));
}

}  // namespace

void split_concatenations(Graph& graph) { Rewriter::sweep(graph, "split_concatenations", split); }

}  // namespace weft::passes
