#include "onnx/structure.h"

#include <algorithm>
#include <queue>
#include <set>
#include <unordered_map>

#include "onnx/limits.h"
#include "support/error.h"

namespace weft::onnx {
namespace {

constexpr int no_node = -1;
using Producers = std::unordered_map<std::string_view, int>;

Producers producers_in(const Body& body) {
  Producers producers;
  for (const Declaration& input : body.inputs) {
    if (!producers.emplace(input.name, no_node).second) {
      fail(ErrorKind::invalid, "two inputs are called `{}`", input.name);
    }
  }
  for (const StoredTensor& initializer : body.initializers) producers.emplace(initializer.name, no_node);
  for (int i = 0; i < std::ssize(body.nodes); ++i) {
    for (const std::string& output : body.nodes[i].outputs) {
      if (!output.empty() && !producers.emplace(output, i).second) {
        fail(ErrorKind::invalid, "node `{}` defines `{}` a second time", body.nodes[i].name, output);
      }
    }
  }
  return producers;
}

/// Each waiting node has a waiting producer, so a long enough walk backwards ends on a cycle.
[[noreturn]] void report_cycle(const Body& body, const std::vector<std::vector<int>>& readers,
                               const std::vector<int>& waiting) {
  std::vector<int> producer(waiting.size());
  int node = 0;
  for (int i = 0; i < std::ssize(waiting); ++i) {
    if (waiting[i] == 0) continue;
    node = i;
    for (const int reader : readers[i]) producer[reader] = i;
  }
  for (size_t step = 0; step < waiting.size(); ++step) node = producer[node];
  fail(ErrorKind::invalid, "the graph has a cycle: node `{}` depends on its own result", body.nodes[node].name);
}

class CallChecker {
 public:
  explicit CallChecker(const Model& model) : functions_(model) {}

  struct Size {
    int64_t nodes = 0;
    int depth = 0;
  };

  Size measure(const Body& body, int depth) {
    Size size;
    const auto include = [&](Size inner) { size = {size.nodes + inner.nodes, std::max(size.depth, inner.depth + 1)}; };
    check_depth(depth);
    for (const Node& node : body.nodes) {
      ++size.nodes;
      for (const Body* subgraph : subgraphs_of(node)) include(measure(*subgraph, depth + 1));
      if (const Function* function = functions_.find(node)) include(measure(*function, depth + 1));
      if (size.nodes > max_nodes) {
        fail(ErrorKind::unsupported, "with its functions inlined, the model has more than {} nodes", max_nodes);
      }
    }
    check_depth(depth + size.depth);
    return size;
  }

 private:
  static void check_depth(int depth) {
    if (depth > max_nesting) fail(ErrorKind::unsupported, "calls and subgraphs nest more than {} deep", max_nesting);
  }

  Size measure(const Function& function, int depth) {
    const auto [entry, fresh] = sizes_.try_emplace(&function);
    std::optional<Size>& size = entry->second;
    if (fresh) size = measure(function.body, depth);
    if (!size) fail(ErrorKind::invalid, "the function `{}` calls itself", function.name);
    return *size;
  }

  Functions functions_;
  std::map<const Function*, std::optional<Size>> sizes_;  ///< Empty while it is being measured.
};

}  // namespace

std::vector<std::string> sort_nodes(Body& body) {
  const Producers producers = producers_in(body);
  std::set<std::string> outside;
  std::vector<std::vector<int>> readers(body.nodes.size());
  std::vector<int> waiting(body.nodes.size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  const auto read = [&](const std::string& name, int reader) {
    const auto found = producers.find(name);
    if (found == producers.end()) {
      if (!name.empty()) outside.insert(name);
    } else if (found->second != no_node && reader != no_node) {
      readers[found->second].push_back(reader);
      ++waiting[reader];
    }
  };
  for (int i = 0; i < std::ssize(body.nodes); ++i) {
    for (const std::string& name : body.nodes[i].inputs) read(name, i);
    for (const std::string& name : body.nodes[i].captures) read(name, i);
    if (waiting[i] == 0) ready.push(i);
  }
  for (const Declaration& output : body.outputs) read(output.name, no_node);

  std::vector<int> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const int reader : readers[order.back()]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  if (order.size() < body.nodes.size()) report_cycle(body, readers, waiting);
  std::vector<Node> sorted;
  sorted.reserve(order.size());
  for (const int i : order) sorted.push_back(std::move(body.nodes[i]));
  body.nodes = std::move(sorted);
  return {outside.begin(), outside.end()};
}

Functions::Functions(const Model& model) {
  for (const Function& function : model.functions) {
    by_name_[{function.domain, function.name, function.overload}] = &function;
  }
}

const Function* Functions::find(const Node& node) const {
  const auto found = by_name_.find({node.domain, node.type, node.overload});
  return found == by_name_.end() ? nullptr : found->second;
}

void check_calls(const Model& model) { CallChecker(model).measure(model.graph, 0); }

std::vector<const Body*> subgraphs_of(const Node& node) {
  std::vector<const Body*> bodies;
  for (const Attribute& attribute : node.attributes) {
    if (const auto* body = std::get_if<std::shared_ptr<const Body>>(&attribute.value)) bodies.push_back(body->get());
  }
  return bodies;
}

}  // namespace weft::onnx
