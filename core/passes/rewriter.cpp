#include "passes/rewriter.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>
#include <utility>

#include "passes/definitions.h"
#include "support/cancellation.h"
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

/// A rule may build an operator once for several readers. It moves out to a region where all of them see it.
void widen_regions(Graph& graph) {
  const graph::Regions regions(graph.controls);
  std::vector<graph::BlockId> last_reader(graph.tensors.size());
  for (auto op = graph.operators.rbegin(); op != graph.operators.rend(); ++op) {
    while (!regions.sees(std::max(last_reader[op->output], op->block), op->block)) op->block = regions.of(op->block);
    for (const TensorId input : op->inputs) last_reader[input] = std::max(last_reader[input], op->block);
  }
  sort_by_block(graph);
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
  for (const graph::Port& port : graph.outputs) ++uses_[port.tensor];
  for (const graph::Control& control : graph.controls) {
    if (const TensorId* source = control.source()) ++uses_[*source];
  }
  for (size_t i = graph.operators.size(); i-- > 0;) {
    if (uses_[graph.operators[i].output] > 0) add_uses(graph.operators[i].inputs, 1);
  }
}

void Rewriter::sweep(Graph& graph, std::string pass, const Rule& rule) {
  Rewriter rewriter(graph, std::move(pass));
  for (Operator& op : std::exchange(graph.operators, {})) rewriter.visit(std::move(op), rule);
  for (graph::Port& port : graph.outputs) port.tensor = rewriter.aliases_[port.tensor];
  for (graph::Control& control : graph.controls) {
    if (TensorId* source = control.source()) *source = rewriter.aliases_[*source];
  }
  rewriter.finish();
  if (!graph.controls.empty()) widen_regions(graph);
}

const Operator* Rewriter::producer(TensorId id) const { return id < std::ssize(producers_) ? producers_[id] : nullptr; }

// An operator counts as a use of its inputs only while its own result has one.
void Rewriter::add_uses(std::vector<TensorId> tensors, int count) {
  sort_unique(tensors);
  std::vector<std::pair<TensorId, int>> pending;
  for (const TensorId id : tensors) pending.emplace_back(id, count);
  while (!pending.empty()) {
    const auto [id, step] = pending.back();
    pending.pop_back();
    const bool was_used = uses_[id] > 0;
    uses_[id] += step;
    if (was_used == (uses_[id] > 0) || producers_[id] == nullptr) continue;
    tensors = producers_[id]->inputs;
    sort_unique(tensors);
    for (const TensorId input : tensors) pending.emplace_back(input, was_used ? -1 : 1);
  }
}

void Rewriter::visit(Operator op, const Rule& rule) {
  check_cancellation();
  std::vector<TensorId> counted = op.inputs;
  for (TensorId& input : op.inputs) input = aliases_[input];
  const bool used = uses_[op.output] > 0;
  if (used && op.inputs != counted) {
    // Inputs that have become one tensor were each a use of it.
    sort_unique(counted);
    add_uses(op.inputs, 1);
    for (const TensorId input : counted) add_uses({aliases_[input]}, -1);
  }
  present_ = &op;
  building_ = replaced_ = false;
  change_ = -1;
  if (used) rule(*this, op);

  const size_t tensors = graph_.tensors.size();
  producers_.resize(tensors);
  uses_.resize(tensors);
  released_by_.resize(tensors, -1);
  const auto keep = [&](Operator& kept) {
    const Operator& placed = done_.emplace_back(Entry{std::move(kept), change_}).op;
    producers_[placed.output] = &placed;
  };
  for (Operator& built : graph_.operators) {
    if (uses_[built.output] > 0) add_uses(built.inputs, 1);
    keep(built);
  }
  graph_.operators.clear();
  if (!replaced_) return keep(op);
  if (aliases_[op.output] != op.output) add_uses({aliases_[op.output]}, uses_[op.output]);
  add_uses(op.inputs, -1);
  for (const TensorId input : op.inputs) released_by_[input] = change_;
}

graph::Builder& Rewriter::build() {
  if (!builder_) builder_.emplace(graph_);
  if (!std::exchange(building_, true)) {
    builder_->set_origin(present_->origins, graph_[present_->output].name);
    builder_->set_block(present_->block);
  }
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

Rewriter::Absorbed Rewriter::absorb_dead() {
  Absorbed absorbed;
  // A replacement that was itself replaced hands on what it absorbed.
  std::unordered_map<int, int> successors;
  for (size_t i = done_.size(); i-- > 0;) {
    const auto& [op, change] = done_[i];
    if (uses_[op.output] > 0) {
      successors.erase(change);
      continue;
    }
    int cause = released_by_[op.output];
    if (const auto successor = successors.find(cause); successor != successors.end()) cause = successor->second;
    if (change >= 0 && cause > change) successors.emplace(change, cause);
    append(absorbed[cause], op.origins);
    for (const TensorId input : op.inputs) released_by_[input] = std::max(released_by_[input], cause);
  }
  return absorbed;
}

void Rewriter::finish() {
  Absorbed absorbed = absorb_dead();
  std::unordered_set<graph::NodeId> placed;
  for (const Entry& entry : done_) {
    if (!absorbed.empty() && uses_[entry.op.output] > 0)
      placed.insert(entry.op.origins.begin(), entry.op.origins.end());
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
    if (uses_[op.output] == 0) continue;
    if (const auto inherited = absorbed.find(change); change >= 0 && inherited != absorbed.end()) {
      append(op.origins, inherited->second);
      sort_unique(op.origins);
    }
    graph_.operators.push_back(std::move(op));
  }
}

}  // namespace weft::passes
