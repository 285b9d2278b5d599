#include "onnxruntime/partition.h"

#include <algorithm>
#include <climits>
#include <set>

namespace weft::provider {
namespace {

/// For each node, the most times that a path to it comes back from ONNX Runtime. Weft's nodes of one stage form a part.
std::vector<int> earliest_stages(const GraphCopy& graph) {
  std::vector<int> stages(graph.nodes.size());
  for (size_t id = 0; id < stages.size(); ++id) {
    for (const int input : graph.nodes[id].inputs) {
      const int producer = graph.values[input].producer;
      if (producer < 0) continue;
      const bool comes_back = graph.nodes[id].obstacle.empty() && !graph.nodes[producer].obstacle.empty();
      stages[id] = std::max(stages[id], stages[producer] + (comes_back ? 1 : 0));
    }
  }
  return stages;
}

/// Moves arithmetic on shapes to the part that uses it. A shape that came in as an input would be unknown to the
/// compiler.
void delay_shapes(const GraphCopy& graph, std::vector<int>& stages) {
  for (size_t id = stages.size(); id-- > 0;) {
    const NodeCopy& node = graph.nodes[id];
    if (!node.obstacle.empty() || node.outputs.size() != 1) continue;
    const ValueCopy& value = graph.values[node.outputs[0]];
    if (value.type != DType::i64 || value.consumers.empty()) continue;
    int latest = INT_MAX;
    for (const int consumer : value.consumers) latest = std::min(latest, stages[consumer]);
    stages[id] = latest;
  }
}

std::vector<Part> parts_of(const GraphCopy& graph) {
  std::vector<int> stages = earliest_stages(graph);
  delay_shapes(graph, stages);
  std::map<int, std::vector<int>> members;
  for (int id = 0; id < std::ssize(stages); ++id) {
    if (graph.nodes[id].obstacle.empty()) members[stages[id]].push_back(id);
  }
  std::vector<Part> parts;
  for (const auto& [stage, nodes] : members) parts.push_back(graph.part_of(nodes));
  return parts;
}

/// Strings, sequences and narrow numbers cannot enter or leave a library.
void refuse_ports(GraphCopy& graph, const Part& part) {
  const auto refuse = [&](int node, const ValueCopy& value) {
    if (!std::ranges::binary_search(part.nodes, node)) return;
    graph.nodes[node].obstacle = fmt::format("`{}` is not a tensor that a library can take or give", value.name);
  };
  for (const int input : part.inputs) {
    const ValueCopy& value = graph.values[input];
    if (value.type) continue;
    for (const int consumer : value.consumers) refuse(consumer, value);
  }
  for (const int output : part.outputs) {
    if (!graph.values[output].type) refuse(graph.values[output].producer, graph.values[output]);
  }
}

void refuse_unsupported(GraphCopy& graph, const Part& part, const Compiler& compiler) {
  Verdict verdict = part.outputs.empty() ? Verdict{.whole = "nothing reads it"} : compiler.inspect(graph.write(part));
  if (verdict.invalid) {
    // Without shapes, only the operators' names are checked. Bad options fail this too.
    const Verdict of_names = compiler.inspect(graph.write(part, false));
    if (of_names.invalid) throw Error(ErrorKind::invalid, of_names.whole);
    const auto is_open = [&](int input) { return graph.values[input].has_open_shape; };
    if (std::ranges::any_of(part.inputs, is_open)) verdict = of_names;  // Weft may only have guessed its sizes badly.
  }
  for (const int id : part.nodes) {
    NodeCopy& node = graph.nodes[id];
    node.obstacle = verdict.nodes.contains(node.name) ? verdict.nodes[node.name]
                    : verdict.nodes.empty()           ? verdict.whole
                                                      : "";
  }
}

}  // namespace

std::vector<Part> partition(GraphCopy& graph, const Compiler& compiler) {
  const auto is_whole = [&](const Part& part) {
    return std::ranges::all_of(part.nodes, [&](int id) { return graph.nodes[id].obstacle.empty(); });
  };
  // A refusal may hide others behind it, so what is left is asked about again.
  std::set<std::vector<int>> asked;
  while (true) {
    std::vector<Part> parts = parts_of(graph);
    for (const Part& part : parts) refuse_ports(graph, part);
    if (!std::ranges::all_of(parts, is_whole)) continue;
    for (const Part& part : parts) {
      if (asked.insert(part.nodes).second) refuse_unsupported(graph, part, compiler);
    }
    if (std::ranges::all_of(parts, is_whole)) return parts;
  }
}

}  // namespace weft::provider
