#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "graph/quantiser.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "passes/definitions.h"
#include "passes/passes.h"
#include "passes/wide_tensors.h"
#include "support/error.h"

// Definitions compute in f32 whatever the precision, so this only chooses how tensors are stored. The 16-bit type goes
// to what matmuls read, and to the activations that flow from matmuls and from tables of embeddings, unless a rule
// of wide_tensors.h objects. A 16-bit model at its own precision keeps its types, but for those same objections.

namespace weft::passes {
namespace {

using ir::Expr;
using ir::Op;

constexpr int64_t least_table_elements = 1 << 16;

bool is_adjustable(DType type) { return arithmetic_type(type) == DType::f32 && !is_code(type); }

/// These can cost nothing, but only between tensors of one type.
bool only_moves(const Operator& op) { return op.traits().only_moves; }

class Planner {
 public:
  /// With `own_types`, no tensor becomes narrower than it is.
  Planner(const Graph& graph, DType wanted, bool own_types, const std::set<std::string>& keep_in_float32)
      : graph_(graph),
        wanted_(wanted),
        own_types_(own_types),
        largest_(wanted == DType::f16 ? largest_f16 : 0x1.FEp127),
        rules_(is_half(wanted) ? find_wide_tensors(graph, wanted) : std::vector<WideTensor>(graph.tensors.size())),
        facts_(graph.tensors.size()) {
    for (size_t id = 0; id < facts_.size(); ++id) {
      facts_[id].type = graph.tensors[id].type;
      facts_[id].narrow = own_types ? facts_[id].type : wanted;
      facts_[id].fixed = graph.tensors[id].constant != nullptr || !is_adjustable(facts_[id].type);
      facts_[id].kept = keep_in_float32.contains(graph.tensors[id].name);
    }
    for (const graph::Port& port : graph.inputs) facts_[port.tensor].fixed = true;
    for (const graph::Port& port : graph.outputs) facts_[port.tensor].fixed = true;
    for (const TensorId id : controlled_tensors(graph)) facts_[id].fixed = true;
    for (const Operator& op : std::views::reverse(graph.operators)) keep_sources(op);
    for (const Operator& op : graph.operators) follow(op);
    for (const Operator& op : std::views::reverse(graph.operators)) demand(op);
  }

  DType type(TensorId id) const { return facts_[id].type; }

  /// The rule, if any, without which the tensor would have 16 bits.
  Hazard hazard(TensorId id) const {
    return facts_[id].spared && type(id) == DType::f32 ? rules_[id].hazard : Hazard::none;
  }
  bool has_wide_operands(const Operator& op) const { return rules_[op.output].wide_operands; }

  /// The type in which `op` should read its input of that number.
  DType input_type(const Operator& op, size_t number) const {
    const TensorId input = op.inputs[number];
    if (!is_adjustable(type(input))) return type(input);
    if (number < product_operands(op)) return runs_wide(op) ? DType::f32 : facts_[input].narrow;
    if (only_moves(op)) return type(op.output);
    return is_table(op, input) ? facts_[input].narrow : type(input);
  }

 private:
  struct Facts {
    DType type = DType::f32;
    DType narrow = DType::f32;  ///< Its type where nothing objects.
    bool fixed = false;         ///< Its type may not change.
    bool kept = false;          ///< The user wants it in f32.
    bool activation = false;    ///< It comes from a matmul or a table.
    bool spared = false;        ///< Only a rule keeps it from 16 bits.
    bool demanded = false;      ///< A matmul reads it, or a view of it, in the narrow type.
    int other_reads = 0;        ///< Those that are not known to want the narrow type.
    std::optional<bool> huge;
  };

  void keep_sources(const Operator& op) {
    if (!only_moves(op) || !facts_[op.output].kept) return;
    for (const TensorId input : op.inputs) facts_[input].kept = true;
  }

  void follow(const Operator& op) {
    Facts& result = facts_[op.output];
    const auto any_input = [&](const auto& test) { return std::ranges::any_of(op.inputs, test); };
    result.kept = result.kept || (only_moves(op) && any_input([&](TensorId id) { return facts_[id].kept; }));
    result.huge = may_be_huge(op);
    result.activation =
        product_operands(op) > 0 || (is_adjustable(result.type) && !is_statistic(graph_, op) &&
                                     any_input([&](TensorId id) { return facts_[id].activation || is_table(op, id); }));
    // An accumulator of codes is far beyond 16 bits until it is scaled.
    if (graph::multiplies_codes(graph_, op)) result.fixed = true;
    result.activation = result.activation || scales_codes(graph_, op);
    for (const TensorId input : op.inputs) ++facts_[input].other_reads;
    if (result.fixed) return;
    if (result.activation) result.type = result.narrow;
    if (needs_range(op.output) || wanted_ == DType::f32) {
      result.type = DType::f32;
    } else if (rules_[op.output].hazard != Hazard::none) {
      result.spared = is_half(result.type);
      result.type = DType::f32;
    }
  }

  void demand(const Operator& op) {
    const bool passes_on = only_moves(op) && facts_[op.output].demanded;
    if (!passes_on && runs_wide(op)) return;
    for (const TensorId id : std::span(op.inputs).first(passes_on ? op.inputs.size() : product_operands(op))) {
      Facts& input = facts_[id];
      --input.other_reads;
      // Where another reader needs the wide values, the matmul gets a copy.
      if (input.fixed || needs_range(id) || (rules_[id].hazard != Hazard::none && input.other_reads > 0)) continue;
      input.demanded = true;
      input.type = input.narrow;
    }
  }

  bool needs_range(TensorId id) const { return facts_[id].kept || facts_[id].huge.value_or(false); }

  bool runs_wide(const Operator& op) const {
    const auto operands = std::span(op.inputs).first(product_operands(op));
    return has_wide_operands(op) || std::ranges::any_of(operands, [&](TensorId id) { return needs_range(id); });
  }

  int64_t elements(TensorId id) const { return ir::value_of(ir::element_count(graph_[id].shape)); }

  bool is_table(const Operator& op, TensorId id) const {
    return op.as<graph::Gather>() != nullptr && op.inputs.size() > 1 && graph_[id].constant != nullptr &&
           is_adjustable(type(id)) && !facts_[id].kept && elements(id) >= least_table_elements;
  }

  bool is_huge(double value) const { return std::isfinite(value) && std::abs(value) > largest_; }

  bool holds_huge(TensorId id) {
    std::optional<bool>& huge = facts_[id].huge;
    if (huge || graph_[id].constant == nullptr) return huge.value_or(false);
    const graph::Array values = graph::materialize(*graph_[id].constant);
    huge = false;
    for (int64_t i = 0; i < values.size() && !*huge; ++i) huge = is_huge(values.real_at(i));
    return *huge;
  }

  /// Whether a huge finite constant, such as a mask's -3.4e38, may reach the result.
  bool may_be_huge(const Operator& op) {
    if (own_types_ || !is_half(wanted_) || op.as<graph::Softmax>() != nullptr || op.as<graph::Norm>() != nullptr)
      return false;
    // Weights and tables are too large to look through here. They saturate instead.
    if (op.as<graph::Attention>() != nullptr) return facts_[op.inputs[2]].huge.value_or(false);
    if (product_operands(op) > 0) {
      return std::ranges::any_of(op.inputs, [&](TensorId id) { return facts_[id].huge.value_or(false); });
    }
    std::unordered_map<const ir::Node*, bool> huge;
    ir::visit(op.body, [&](const Expr& node) {
      const auto passes = [&](const Expr& argument) { return huge[argument.get()] && lets_through(node, argument); };
      bool& result = huge[node.get()];
      if (!is_float(node->type)) return;
      if (node->op == Op::constant) {
        result = is_huge(node->value.real);
      } else if (node->op == Op::operand) {
        result = !is_table(op, input_of(op, node)) && holds_huge(input_of(op, node));
      } else {
        result = std::ranges::any_of(node->args, passes);
      }
    });
    return huge[op.body.get()];
  }

  /// False where a huge argument does not make a huge result: a bound of a clip, a divisor, a saturating function.
  static bool lets_through(const Expr& node, const Expr& argument) {
    switch (node->op) {
      case Op::min: return argument.as_real().value_or(-1) < 0;
      case Op::max: return argument.as_real().value_or(1) > 0;
      case Op::div: return argument.get() == node->args[0].get();
      default: return node->op < Op::exp;
    }
  }

  const Graph& graph_;
  DType wanted_;
  bool own_types_;
  double largest_;
  std::vector<WideTensor> rules_;
  std::vector<Facts> facts_;
};

/// Under the model's own precision, the 16-bit type of the least range that it has; or f32.
DType wanted_type(const Graph& graph, Precision precision) {
  const auto is_wanted = [&](DType type, Precision named) {
    const auto writes = [&](const Operator& op) { return graph[op.output].type == type; };
    return precision == named || (precision == Precision::model && std::ranges::any_of(graph.operators, writes));
  };
  if (is_wanted(DType::f16, Precision::fp16)) return DType::f16;
  return is_wanted(DType::bf16, Precision::bf16) ? DType::bf16 : DType::f32;
}

/// A sentence for each rule that had an effect.
std::vector<graph::Change> describe_rules(const Graph& graph, const Planner& plan) {
  std::map<std::string, std::vector<const Operator*>> by_reason;
  for (const Operator& op : graph.operators) {
    if (const Hazard hazard = plan.hazard(op.output); hazard != Hazard::none) {
      by_reason[fmt::format("Kept in float32, because the values {}", describe(hazard))].push_back(&op);
    }
    if (plan.has_wide_operands(op)) {
      by_reason["Computed from float32 operands, because those are coordinates or do not fit in 16 bits"].push_back(
          &op);
    }
  }
  std::vector<graph::Change> changes;
  for (const auto& [reason, operators] : by_reason) {
    const std::string others = operators.size() > 1 ? fmt::format(" and {} more", operators.size() - 1) : "";
    graph::Change& change = changes.emplace_back(graph::Change{
        "assign_precision", fmt::format("{}: `{}`{}.", reason, graph[operators[0]->output].name, others)});
    for (const Operator* op : operators)
      change.nodes.insert(change.nodes.end(), op->origins.begin(), op->origins.end());
  }
  return changes;
}

}  // namespace

void assign_precision(Graph& graph, Precision precision, const std::set<std::string>& keep_in_float32) {
  const DType wanted = wanted_type(graph, precision);
  const bool own_types = precision == Precision::model;
  if (own_types && wanted == DType::f32) return;
  const Planner plan(graph, wanted, own_types, keep_in_float32);
  const std::vector<graph::Change> reasons = describe_rules(graph, plan);
  graph::Change change{"assign_precision"};
  int64_t changed = 0;
  std::map<std::pair<TensorId, DType>, TensorId> converted;
  Rewriter::sweep(graph, change.pass, [&](Rewriter& rewriter, const Operator& original) {
    Operator op = original;
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      const TensorId input = original.inputs[i];
      const DType type = plan.input_type(original, i);
      if (type == plan.type(input)) continue;
      const auto [entry, added] = converted.try_emplace({input, type});
      if (added) {
        rewriter.build().set_origin(op.origins, fmt::format("{}_{}", graph[input].name, name_of(type)));
        entry->second = rewriter.fold(rewriter.build().cast(input, type));
      }
      op.inputs[i] = entry->second;
    }
    DType& type = graph.tensors[op.output].type;
    if (op.inputs == original.inputs && type == plan.type(op.output)) return;
    type = plan.type(op.output);
    ++changed;
    change.nodes.insert(change.nodes.end(), op.origins.begin(), op.origins.end());
    rewriter.redefine(std::move(op), "");
  });
  for (Operator& op : graph.operators) {
    const auto is_kept = [&](TensorId input) { return keep_in_float32.contains(graph[input].name); };
    op.tf32 = precision == Precision::tf32 && product_operands(op) > 0 && std::ranges::none_of(op.inputs, is_kept);
  }
  if (changed == 0) return;
  change.description = fmt::format("{} operators read or write {}.", changed, name_of(own_types ? DType::f32 : wanted));
  graph.history.push_back(std::move(change));
  graph.history.insert(graph.history.end(), reasons.begin(), reasons.end());
}

}  // namespace weft::passes
