#include "schedule/fused.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "fusion/view.h"
#include "ir/rewrite.h"
#include "ir/simplify.h"
#include "ir/statistic.h"
#include "schedule/links.h"
#include "schedule/pairs.h"
#include "schedule/ranges.h"
#include "schedule/statistics.h"

namespace weft::schedule {
namespace {

using graph::TensorId;
using ir::Expr;

bool is_trivial(const Expr& expr) { return expr->op == ir::Op::constant || expr->op == ir::Op::variable; }

/// How often each value is used, and which are evaluated whatever the selects choose.
struct Usage {
  std::unordered_map<Expr, int, ir::ExprHash> counts;
  std::unordered_set<Expr, ir::ExprHash> certain;

  void add(const Expr& expr, bool always) {
    if (is_trivial(expr)) return;
    const bool first = counts[expr]++ == 0;
    const bool newly_certain = always && certain.insert(expr).second;
    if (!first && !newly_certain) return;
    for (size_t i = 0; i < expr->args.size(); ++i) add(expr->args[i], always && (expr->op != ir::Op::select || i == 0));
  }
};

class Binder {
 public:
  Binder(const Expr& value, ir::Block& block) : block_(block) { usage_.add(value, true); }

  Expr bound(const Expr& expr) {
    if (is_trivial(expr)) return expr;
    if (const auto known = done_.find(expr); known != done_.end()) return known->second;
    std::vector<Expr> args;
    for (const Expr& arg : expr->args) args.push_back(bound(arg));
    const Expr result = ir::with_args(expr, std::move(args));
    // Index arithmetic stays where it is, so that it simplifies with the addresses around it.
    const bool worth_a_name = usage_.counts.at(expr) > 1 && usage_.certain.contains(expr) &&
                              expr->type != DType::index && expr->type != DType::boolean && expr->op != ir::Op::address;
    return done_[expr] = worth_a_name ? let("value", result) : result;
  }

  Expr let(const std::string& name, const Expr& value) {
    if (is_trivial(value)) return value;
    Expr variable = ir::variable(name, value->type, value->bounds);
    block_.push_back({ir::Let{variable, value}});
    return variable;
  }

 private:
  ir::Block& block_;
  Usage usage_;
  std::unordered_map<Expr, Expr, ir::ExprHash> done_;
};

using Reader = std::function<Expr(TensorId, const ir::Indices&)>;

Expr with_operands(const graph::Operator& op, const ir::Indices& indices, const Reader& element) {
  std::unordered_map<Expr, Expr, ir::ExprHash> done;
  return ir::rewrite(ir::at(op.body, indices), [&](const Expr& node) {
    if (node->op != ir::Op::operand) return node;
    Expr& value = done[node];
    if (!value.defined()) value = element(op.inputs[static_cast<size_t>(node->integer)], node->args);
    return value;
  });
}

/// What one element of the anchor's result has become in a tensor of the epilogue.
struct Element {
  ir::Indices indices;
  Expr value;
};
using Elements = std::map<TensorId, Element>;

/// Adds the element that `op` gives, if it reads one of `elements`.
void advance(const graph::Operator& op, const Reader& outside, Elements& elements, ir::Block& block) {
  const auto source =
      std::find_if(op.inputs.begin(), op.inputs.end(), [&](TensorId id) { return elements.contains(id); });
  if (source == op.inputs.end()) return;
  Element result = elements.at(*source);
  if (const auto* map = op.as<graph::IndexMap>(); map && map->inverse) {
    ir::Indices moved;
    for (const Expr& index : *map->inverse) moved.push_back(ir::at(index, result.indices));
    result.indices = ir::simplify(moved);
  } else {
    const auto element = [&](TensorId input, const ir::Indices& place) {
      return elements.contains(input) ? elements.at(input).value : outside(input, place);
    };
    result.value = named(op.label, with_operands(op, result.indices, element), block);
  }
  elements[op.output] = std::move(result);
}

}  // namespace

Expr named(const std::string& name, const Expr& value, ir::Block& block) {
  // Codes that are stored are then not rounded a second time.
  if (value->op == ir::Op::cast && value->args[0]->type == DType::e4m3) {
    return ir::cast(value->type, named(name, value->args[0], block));
  }
  Binder binder(value, block);
  return binder.let(name, binder.bound(value));
}

Fused::Fused(const Workload& workload) : workload_(workload) {
  const auto add = [&](const std::string& name, TensorId tensor) {
    buffers_[tensor] = ir::make_buffer(name, workload.graph[tensor].type, workload.graph[tensor].shape);
  };
  for (const graph::Port& port : workload.graph.inputs)
    add(workload.graph[port.tensor].constant ? "weight" : "input", port.tensor);
  const graph::Operator* statistic = statistic_of(workload);
  for (const graph::Port& port : workload.graph.outputs) {
    add(statistic != nullptr && port.tensor == statistic->output ? std::string(ir::statistic_name) : "output",
        port.tensor);
  }
  for (const graph::Operator& op : workload.graph.operators) producers_[op.output] = &op;
  const std::vector<graph::OperatorId> stages = stages_of(workload);
  for (const graph::OperatorId stage : stages | std::views::drop(1)) {
    const TensorId input = workload.graph.operators[static_cast<size_t>(stage)].inputs[0];
    links_[input] = ir::make_buffer("link", workload.graph[input].type, workload.graph[input].shape);
  }
  if (const TensorId kept = kept_output(workload); kept >= 0) links_[kept] = buffers_.at(kept);
}

Expr Fused::read(TensorId tensor, const ir::Indices& indices) const {
  const auto producer = producers_.find(tensor);
  if (producer == producers_.end() || links_.contains(tensor)) {
    const ir::Buffer& buffer = links_.contains(tensor) ? links_.at(tensor) : buffers_.at(tensor);
    return ir::cast(arithmetic_type(buffer->type), ir::load(buffer, indices));
  }
  return computed(*producer->second, indices);
}

Expr Fused::computed(const graph::Operator& op, const ir::Indices& indices) const {
  return with_operands(op, indices,
                       [&](TensorId input, const ir::Indices& place) { return read(input, ir::simplify(place)); });
}

std::vector<script::Pack> Fused::link_packs() const {
  std::vector<script::Pack> packs;
  packs.reserve(links_.size());
  for (const auto& [tensor, buffer] : links_) {
    const Expr element = computed(*producers_.at(tensor), ir::axes_of(buffer->shape));
    packs.push_back({buffer, ir::simplify(ir::cast(buffer->type, element))});
  }
  return packs;
}

bool Fused::is_constant(const Expr& value) const {
  return std::none_of(buffers_.begin(), buffers_.end(), [&](const auto& entry) {
    return !workload_.graph[entry.first].constant &&
           ir::any_of(value, [&](const Expr& node) { return node->buffer == entry.second; });
  });
}

bool Fused::takes_pairs() const {
  for (size_t i = 0; i < workload_.roles.size(); ++i) {
    const auto* map = workload_.graph.operators[i].as<graph::IndexMap>();
    if (workload_.roles[i] == fusion::Role::epilogue && map && !map->inverse) return true;
  }
  return false;
}

std::map<TensorId, Expr> Fused::write(const ir::Indices& indices, const Expr& value, ir::Block& block,
                                      const SideInput& side) const {
  // One set of elements for each part of `value`. What follows from both halves of a matmul is in the first.
  std::vector<Elements> parts;
  const TensorId result = workload_.anchor_op().output;
  for (const Expr& part : parts_of(value)) {
    ir::Indices place = indices;
    if (!parts.empty()) place.back() = place.back() + workload_.graph[result].shape.back() / 2;
    parts.push_back({{result, {place, named("result", part, block)}}});
  }

  const auto outside = [&](TensorId input, const ir::Indices& place) {
    return side ? side(read(input, place)) : read(input, place);
  };
  for (size_t i = 0; i < workload_.roles.size(); ++i) {
    if (workload_.roles[i] != fusion::Role::epilogue) continue;
    const graph::Operator& op = workload_.graph.operators[i];
    if (const auto half = fusion::half_taken(workload_.graph, op)) {
      parts[0][op.output] = {indices, parts.at(*half).at(op.inputs[0]).value};
    } else {
      for (Elements& elements : parts) advance(op, outside, elements, block);
    }
  }

  for (const graph::Operator& op : workload_.graph.operators) {
    for (const Elements& elements : parts) {
      if (op.as<graph::Append>() == nullptr || !elements.contains(op.output)) continue;
      const auto& [place, element] = elements.at(op.output);
      const ir::Buffer& cache = buffers_.at(op.inputs[1]);
      const ir::Indices token = graph::Append::place(workload_.graph, op, place, read(op.inputs[2], {place[0]}),
                                                     read(op.inputs[3], {place[0]}));
      block.push_back({ir::Store{cache, token, ir::cast(cache->type, element)}});
    }
  }
  if (const graph::Operator* range = range_of(workload_)) {
    for (const Elements& elements : parts) {
      if (elements.contains(range->inputs[0])) block.push_back(watch(elements.at(range->inputs[0]).value));
    }
  }
  for (const graph::Port& output : workload_.graph.outputs) {
    const ir::Buffer& buffer = buffers_.at(output.tensor);
    for (const Elements& elements : parts) {
      if (const auto found = elements.find(output.tensor); found != elements.end()) {
        block.push_back({ir::Store{buffer, found->second.indices, ir::cast(buffer->type, found->second.value)}});
      }
    }
  }
  std::map<TensorId, Expr> values;
  for (const auto& [tensor, element] : parts.front()) values[tensor] = element.value;
  return values;
}

}  // namespace weft::schedule
