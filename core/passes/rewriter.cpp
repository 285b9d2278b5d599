#include "passes/rewriter.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>
#include <utility>

#include "passes/definitions.h"
#include "support/error.h"

namespace weft::passes {
namespace {

void append(std::vector<graph::NodeId>& nodes, const std::vector<graph::NodeId>& more) {
  nodes.insert(nodes.end(), more.begin(), more.end());
}

template <class T>
void sort_unique(std::vector<T>& values) {
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

}  // namespace

Rewriter::Rewriter(Graph& graph, std::string pass)
    : graph_(graph),
      pass_(std::move(pass)),
      producers_(graph.tensors.size()),
      uses_(graph.tensors.size()),
      aliases_(graph.tensors.size()),
      released_by_(graph.tensors.size(), -1) {
  std::iota(aliases_.begin(), aliases_.end(), 0);
  for (const Operator& op : graph.operators) count_uses(op, 1);
  for (const graph::Port& port : graph.outputs) ++uses_[port.tensor];
}

void Rewriter::sweep(Graph& graph, std::string pass, const Rule& rule) {
  Rewriter rewriter(graph, std::move(pass));
  for (Operator& op : std::exchange(graph.operators, {})) rewriter.visit(std::move(op), rule);
  for (graph::Port& port : graph.outputs) port.tensor = rewriter.aliases_[port.tensor];
  rewriter.remove_dead();
}

const Operator* Rewriter::producer(TensorId id) const { return id < std::ssize(producers_) ? producers_[id] : nullptr; }

void Rewriter::count_uses(const Operator& op, int step) {
  std::vector<TensorId> inputs = op.inputs;
  sort_unique(inputs);
  for (const TensorId input : inputs) uses_[input] += step;
}

void Rewriter::visit(Operator op, const Rule& rule) {
  for (TensorId& input : op.inputs) input = aliases_[input];
  present_ = &op;
  building_ = replaced_ = false;
  change_ = -1;
  rule(*this, op);

  const size_t tensors = graph_.tensors.size();
  producers_.resize(tensors);
  uses_.resize(tensors);
  released_by_.resize(tensors, -1);
  const auto keep = [&](Operator& kept) {
    const Operator& placed = done_.emplace_back(Entry{std::move(kept), change_}).op;
    producers_[placed.output] = &placed;
  };
  for (Operator& built : graph_.operators) {
    count_uses(built, 1);
    keep(built);
  }
  graph_.operators.clear();
  if (!replaced_) return keep(op);
  count_uses(op, -1);
  if (aliases_[op.output] != op.output) uses_[aliases_[op.output]] += uses_[op.output];
  for (const TensorId input : op.inputs) released_by_[input] = change_;
}

graph::Builder& Rewriter::build() {
  if (!builder_) builder_.emplace(graph_);
  if (!std::exchange(building_, true)) builder_->set_origin(present_->origins, graph_[present_->output].name);
  return *builder_;
}

TensorId Rewriter::fold(TensorId id) {
  if (graph_.operators.empty() || graph_.operators.back().output != id) return id;
  const Operator& op = graph_.operators.back();
  if (graph::ConstantPtr values = recipe_for(*this, op, graph_[id].shape)) {
    graph_.tensors[id].constant = std::move(values);
    graph_.operators.pop_back();
  }
  return id;
}

void Rewriter::record(std::string description) {
  ensure(!std::exchange(replaced_, true), "{} replaces `{}` twice", pass_, graph_[present_->output].name);
  if (description.empty()) return;
  change_ = static_cast<int>(graph_.history.size());
  graph_.history.push_back({pass_, std::move(description), present_->origins});
}

void Rewriter::replace(TensorId result, std::string description) {
  record(std::move(description));
  const TensorId old = present_->output;
  const bool is_new = result >= std::ssize(producers_);
  if (!graph_.operators.empty() && graph_.operators.back().output == result) {
    graph_.operators.back().output = old;
  } else if (is_new && graph_[result].constant) {
    graph_.tensors[old].constant = graph_[result].constant;
  } else {
    aliases_[old] = result;
  }
}

void Rewriter::redefine(Operator op, std::string description) {
  record(std::move(description));
  graph_.operators.push_back(std::move(op));
}

void Rewriter::remove_dead() {
  std::vector<bool> live(graph_.tensors.size());
  for (const graph::Port& port : graph_.outputs) live[port.tensor] = true;
  std::unordered_map<int, std::vector<graph::NodeId>> absorbed;
  for (size_t i = done_.size(); i-- > 0;) {
    const Operator& op = done_[i].op;
    const int cause = released_by_[op.output];
    if (!live[op.output]) append(absorbed[cause], op.origins);
    for (const TensorId input : op.inputs) {
      if (live[op.output]) {
        live[input] = true;
      } else if (cause >= 0) {
        released_by_[input] = std::max(released_by_[input], cause);
      }
    }
  }

  std::unordered_set<graph::NodeId> placed;
  for (const Entry& entry : done_) {
    if (!absorbed.empty() && live[entry.op.output]) placed.insert(entry.op.origins.begin(), entry.op.origins.end());
  }
  for (auto& [change, nodes] : absorbed) {
    if (change >= 0) {
      append(graph_.history[change].nodes, nodes);
      sort_unique(graph_.history[change].nodes);
    }
    std::erase_if(nodes, [&](graph::NodeId node) { return placed.contains(node); });
    sort_unique(nodes);
    if (change < 0 && !nodes.empty()) graph_.history.push_back({pass_, "No output depends on the result.", nodes});
  }

  graph_.operators.reserve(done_.size());
  for (auto& [op, change] : done_) {
    if (!live[op.output]) continue;
    if (const auto inherited = absorbed.find(change); change >= 0 && inherited != absorbed.end()) {
      append(op.origins, inherited->second);
      sort_unique(op.origins);
    }
    graph_.operators.push_back(std::move(op));
  }
}

}  // namespace weft::passes
