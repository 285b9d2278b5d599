#include <algorithm>
#include <cmath>
#include <map>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "passes/definitions.h"
#include "passes/passes.h"
#include "support/error.h"

// Definitions compute in f32 whatever the precision, so this only chooses how tensors are stored. The 16-bit type goes
// to what products read, and to the activations that flow from products and from tables of embeddings. Masks, angles,
// statistics and small constants gain nothing from it, and are where it would hurt.

namespace weft::passes {
namespace {

using ir::Expr;
using ir::Op;

constexpr int64_t least_table_elements = 1 << 16;
/// A sum of this many terms for each result is a statistic.
constexpr int64_t least_statistic_terms = 64;

bool is_adjustable(DType type) { return arithmetic_type(type) == DType::f32; }

/// How many leading inputs go to tensor cores.
size_t product_operands(const Operator& op) {
  if (op.body->type != DType::f32) return 0;
  return op.traits().matmul_operands;
}

/// These can cost nothing, but only between tensors of one type.
bool only_moves(const Operator& op) { return op.traits().only_moves; }

class Planner {
 public:
  Planner(const Graph& graph, DType wanted, const std::set<std::string>& keep_in_float32)
      : graph_(graph),
        wanted_(wanted),
        largest_(wanted == DType::f16 ? 65504 : 0x1.FEp127),
        facts_(graph.tensors.size()) {
    for (size_t id = 0; id < facts_.size(); ++id) {
      facts_[id].type = graph.tensors[id].type;
      facts_[id].fixed = graph.tensors[id].constant != nullptr || !is_adjustable(facts_[id].type);
      facts_[id].kept = keep_in_float32.contains(graph.tensors[id].name);
    }
    for (const graph::Port& port : graph.inputs) facts_[port.tensor].fixed = true;
    for (const graph::Port& port : graph.outputs) facts_[port.tensor].fixed = true;
    std::for_each(graph.operators.rbegin(), graph.operators.rend(), [&](const Operator& op) { keep_sources(op); });
    for (const Operator& op : graph.operators) follow(op);
    std::for_each(graph.operators.rbegin(), graph.operators.rend(), [&](const Operator& op) { demand(op); });
  }

  DType type(TensorId id) const { return facts_[id].type; }

  /// The type in which `op` should read its input of that number.
  DType input_type(const Operator& op, size_t number) const {
    const TensorId input = op.inputs[number];
    if (!is_adjustable(type(input))) return type(input);
    if (number < product_operands(op)) return operand_type(op);
    if (only_moves(op)) return type(op.output);
    return is_table(op, input) ? wanted_ : type(input);
  }

 private:
  struct Facts {
    DType type = DType::f32;
    bool fixed = false;       ///< Its type may not change.
    bool kept = false;        ///< The user wants it in f32.
    bool activation = false;  ///< It comes from a product or a table.
    bool demanded = false;    ///< A product reads it, or a view of it, in the wanted type.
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
        product_operands(op) > 0 || (is_adjustable(result.type) && !is_statistic(op) &&
                                     any_input([&](TensorId id) { return facts_[id].activation || is_table(op, id); }));
    if (result.fixed) return;
    if (needs_range(op.output) || wanted_ == DType::f32) {
      result.type = DType::f32;
    } else if (result.activation) {
      result.type = wanted_;
    }
  }

  void demand(const Operator& op) {
    const bool passes_on = only_moves(op) && facts_[op.output].demanded;
    const size_t count = passes_on ? op.inputs.size() : product_operands(op);
    if (!passes_on && operand_type(op) != wanted_) return;
    for (size_t i = 0; i < count; ++i) {
      Facts& input = facts_[op.inputs[i]];
      if (input.fixed || needs_range(op.inputs[i])) continue;
      input.demanded = true;
      input.type = wanted_;
    }
  }

  bool needs_range(TensorId id) const { return facts_[id].kept || facts_[id].huge.value_or(false); }

  DType operand_type(const Operator& op) const {
    const auto operands = std::span(op.inputs).first(product_operands(op));
    return std::ranges::any_of(operands, [&](TensorId id) { return needs_range(id); }) ? DType::f32 : wanted_;
  }

  int64_t elements(TensorId id) const { return ir::value_of(ir::element_count(graph_[id].shape)); }

  bool is_table(const Operator& op, TensorId id) const {
    return op.as<graph::Gather>() != nullptr && op.inputs.size() > 1 && graph_[id].constant != nullptr &&
           is_adjustable(type(id)) && !facts_[id].kept && elements(id) >= least_table_elements;
  }

  bool is_statistic(const Operator& op) const {
    const auto accumulates = [](const Expr& node) {
      return node->op == Op::reduce &&
             (static_cast<Op>(node->integer) == Op::add || static_cast<Op>(node->integer) == Op::mul);
    };
    return op.as<graph::Reduce>() != nullptr && !op.inputs.empty() && ir::any_of(op.body, accumulates) &&
           elements(op.inputs[0]) >= least_statistic_terms * elements(op.output);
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
    if (!is_half(wanted_) || op.as<graph::Softmax>() != nullptr || op.as<graph::Norm>() != nullptr) return false;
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
  double largest_;
  std::vector<Facts> facts_;
};

DType type_of(Precision precision) {
  if (precision == Precision::fp16) return DType::f16;
  return precision == Precision::bf16 ? DType::bf16 : DType::f32;
}

}  // namespace

void assign_precision(Graph& graph, Precision precision, const std::set<std::string>& keep_in_float32) {
  if (precision == Precision::model) return;
  const DType wanted = type_of(precision);
  const Planner plan(graph, wanted, keep_in_float32);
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
  change.description = fmt::format("{} operators read or write {}.", changed, name_of(wanted));
  graph.history.push_back(std::move(change));
}

}  // namespace weft::passes
