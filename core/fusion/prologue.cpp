#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "fusion/draft.h"
#include "ir/rewrite.h"
#include "support/product.h"

namespace weft::fusion {
namespace {

using graph::Operator;
using graph::OperatorId;
using graph::TensorId;

// Limits on a kernel's text: how often one definition is written out, and how deeply definitions nest.
constexpr double most_copies = 32;
constexpr int deepest_prologue = 32;
/// Each may become a parameter, and CUDA allows a kernel 4 KB of those.
constexpr size_t most_operands = 256;
/// How many times over a costly element may be computed.
constexpr double most_repeats = 4;

/// What computing a tensor where it is read would mean.
struct Demand {
  std::set<OperatorId> kernels;  ///< By their anchors.
  double evaluations = 0;        ///< Of its elements, at the symbols' typical values.
  double copies = 0;             ///< Of its definition in the generated text.
  int depth = 0;
  std::vector<double> index_sizes;  ///< The most nodes in the index that it is read at, for each dimension.
};

/// How a definition reads one of its inputs, for one element of its output.
struct Reads {
  double elements = 0;
  double mentions = 0;
  std::vector<double> index_sizes;
};

void raise_to(std::vector<double>& sizes, const std::vector<double>& others) {
  sizes.resize(std::max(sizes.size(), others.size()));
  for (size_t i = 0; i < others.size(); ++i) sizes[i] = std::max(sizes[i], others[i]);
}

/// Sizes each input's indices, where the definition is itself read at indices of `axis_sizes` nodes.
void measure_indices(const ir::Expr& body, const std::vector<double>& axis_sizes, std::vector<Reads>& reads) {
  std::unordered_map<const ir::Node*, double> sizes;
  std::vector<ir::Expr> nodes;
  ir::visit(body, [&](const ir::Expr& node) {
    nodes.push_back(node);
    if (node->op == ir::Op::variable) {
      const std::optional<size_t> axis = ir::axis_position(node);
      sizes[node.get()] = axis && *axis < axis_sizes.size() ? axis_sizes[*axis] : 1;
      return;
    }
    std::vector<double> args;
    for (const ir::Expr& arg : node->args) args.push_back(sizes.at(arg.get()));
    sizes[node.get()] = std::accumulate(args.begin(), args.end(), 1.0);
    if (node->op == ir::Op::operand) raise_to(reads[static_cast<size_t>(node->integer)].index_sizes, args);
  });

  // A shared value gets a name, but a shared index is written out wherever it is used, with what it was read from.
  std::unordered_map<const ir::Node*, double> copies;
  for (const ir::Expr& node : std::views::reverse(nodes)) {
    const double own = std::max(copies[node.get()], 1.0);
    if (node->op == ir::Op::operand) {
      double& mentions = reads[static_cast<size_t>(node->integer)].mentions;
      mentions = std::max(mentions, own);
    }
    for (const ir::Expr& arg : node->args) {
      if (arg->type == DType::index || is_comparison(arg->op) || node->type == DType::index) copies[arg.get()] += own;
    }
  }
}

void count_reads(const ir::Expr& expr, double trips, std::unordered_set<ir::Expr, ir::ExprHash>& seen,
                 std::vector<Reads>& reads) {
  if (expr->op == ir::Op::variable) return;
  const bool first = seen.insert(expr).second;
  if (expr->op == ir::Op::operand) {
    Reads& input = reads[static_cast<size_t>(expr->integer)];
    input.mentions += 1;
    input.elements += first ? trips : 0;
  } else if (!first) {
    return;
  }
  if (expr->op == ir::Op::reduce) trips *= static_cast<double>(ir::value_of(ir::extent_of(expr->args[0])));
  for (const ir::Expr& arg : expr->args) count_reads(arg, trips, seen, reads);
}

std::vector<Reads> reads_of(const Operator& op, const Demand& demand) {
  if (op.traits().rereads) return std::vector<Reads>(op.inputs.size(), Reads{most_copies, 2 * most_copies});
  const bool holds_inputs = op.traits().normalises || op.traits().procedure;
  std::vector<Reads> reads(op.inputs.size(), holds_inputs ? Reads{1, 2} : Reads{});
  std::unordered_set<ir::Expr, ir::ExprHash> seen;
  if (holds_inputs) return reads;
  count_reads(op.body, 1, seen, reads);
  measure_indices(op.body, demand.index_sizes, reads);
  return reads;
}

double elements_of(const graph::Tensor& tensor) { return product_of<double>(ir::values_of(tensor.shape)); }

bool is_costly(const Operator& op) {
  return ir::any_of(op.body, [](const ir::Expr& node) {
    return node->op >= ir::Op::sqrt || node->op == ir::Op::pow || (node->op == ir::Op::div && is_float(node->type));
  });
}

/// `operands` is the most that one of the reading kernels has so far.
std::optional<Reason> reason_to_store(const Draft& draft, const Operator& op, const Demand& demand, size_t operands) {
  const std::string name = draft.quoted(op.output);
  if (demand.depth > deepest_prologue) {
    return Reason{fmt::format("{} would be nested under more than {} fused operators, which takes too long to compile.",
                              name, deepest_prologue)};
  }
  for (const Reads& input : reads_of(op, demand)) {
    if (std::accumulate(input.index_sizes.begin(), input.index_sizes.end(), 0.0) > largest_index) {
      return Reason{fmt::format("Fusing {} into its reader would need index arithmetic of over {} operations.", name,
                                largest_index)};
    }
  }
  // An operator of many inputs leaves room for their own prologues.
  if (op.inputs.size() > 1 && operands + 4 * op.inputs.size() > most_operands) {
    return Reason{fmt::format("Fusing {} into its reader would give that kernel too many parameters.", name)};
  }
  if (draft.is_free(op.output) && (op.traits().view || demand.copies <= most_copies)) return std::nullopt;
  if (demand.kernels.size() > 1 && !op.inputs.empty()) {
    return Reason{fmt::format("{} is read by {} kernels, so computing it in each costs more than storing it.", name,
                              demand.kernels.size()),
                  demand.copies <= most_copies};
  }
  if (demand.copies > most_copies) {
    return Reason{fmt::format("The code of the {} that gives {} would be repeated {} times in one kernel.", op.label,
                              name, demand.copies)};
  }
  const double repeats = demand.evaluations / std::max(elements_of(draft.graph[op.output]), 1.0);
  if (repeats > most_repeats && is_costly(op)) {
    return Reason{fmt::format("Each element of {} is read {:.0f} times, and its {} is too costly to repeat.", name,
                              repeats, op.label),
                  true};
  }
  return std::nullopt;
}

/// Whether storing a prologue might pay: only if it saves a reduction some arithmetic, or a broadcast from repeating
/// it.
bool is_open_to_storing(const Draft& draft, const Operator& op, const Demand& demand) {
  if (draft.tensor(op.output).stored || op.traits().view) return false;
  // A weight that is computed from its codes is meant to stay as those.
  if (std::ranges::all_of(op.inputs, [&](TensorId input) { return draft.graph[input].constant != nullptr; }))
    return false;
  return demand.evaluations > 2 * elements_of(draft.graph[op.output]) ||
         std::ranges::any_of(demand.kernels, [&](OperatorId anchor) { return !draft.op(anchor).injective(); });
}

}  // namespace

void place_producers(Draft& draft) {
  std::unordered_map<TensorId, Demand> demands;
  std::unordered_map<OperatorId, size_t> operands;  // Of each kernel, by its anchor.
  for (OperatorId id = draft.operator_count(); id-- > 0;) {
    const Operator& op = draft.op(id);
    OperatorDecisions& decisions = draft.decisions(id);
    Demand demand = std::move(demands[op.output]);
    demands.erase(op.output);
    if (decisions.in_place) continue;
    if (decisions.anchor < 0) {
      size_t most = 0;
      for (const OperatorId kernel : demand.kernels) most = std::max(most, operands[kernel]);
      if (auto reason = reason_to_store(draft, op, demand, most)) draft.store(op.output, std::move(*reason));
      if (is_open_to_storing(draft, op, demand) && !draft.chooser.choose(fuse_choice, draft.graph, op, true)) {
        draft.store(op.output, {"Tuning found it faster to store " + draft.quoted(op.output) + ".", true});
      }
      if (draft.tensor(op.output).stored) decisions.anchor = id;
    }
    if (decisions.anchor >= 0) demand = {{decisions.anchor}, elements_of(draft.graph[op.output]), 1, 0};

    for (const OperatorId kernel : demand.kernels) operands[kernel] += std::max<size_t>(op.inputs.size(), 1) - 1;
    const std::vector<Reads> reads = reads_of(op, demand);
    for (size_t i = 0; i < reads.size(); ++i) {
      Demand& input = demands[op.inputs[i]];
      input.kernels.insert(demand.kernels.begin(), demand.kernels.end());
      input.evaluations += demand.evaluations * reads[i].elements;
      input.copies += demand.copies * reads[i].mentions;
      input.depth = std::max(input.depth, demand.depth + 1);
      raise_to(input.index_sizes, reads[i].index_sizes);
    }
  }
}

}  // namespace weft::fusion
