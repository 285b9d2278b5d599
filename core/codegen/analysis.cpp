#include "codegen/analysis.h"

#include <algorithm>
#include <unordered_map>

#include "ir/rewrite.h"
#include "ir/simplify.h"
#include "support/error.h"

namespace weft::codegen {
namespace {

using ir::Expr;
using ir::Op;

void walk(const Expr& expr, const ExprPredicate& descend, ExprSet& seen) {
  if (!seen.insert(expr).second || !descend(expr) || expr->op == Op::variable) return;
  for (const Expr& argument : expr->args) walk(argument, descend, seen);
}

/// Finds the nodes that an expression is sure to evaluate.
class EagerNodes {
 public:
  explicit EagerNodes(const ExprPredicate& known) : known_(known) {}

  const ExprSet& of(const Expr& root) {
    if (const auto found = memo_.find(root); found != memo_.end()) return found->second;
    ExprSet eager;
    codegen::walk(root, [&](const Expr& node) {
      if (known_(node)) return false;
      eager.insert(node);
      if (node->op == Op::select) add_select(node, eager);
      return node->op != Op::select;
    });
    return memo_[root] = std::move(eager);
  }

 private:
  void add_select(const Expr& select, ExprSet& eager) {
    for (const Expr& node : of(select->args[0])) eager.insert(node);
    const ExprSet& otherwise = of(select->args[2]);
    for (const Expr& node : of(select->args[1])) {
      if (otherwise.contains(node)) eager.insert(node);
    }
  }

  const ExprPredicate& known_;
  std::unordered_map<Expr, ExprSet, ir::ExprHash> memo_;
};

int64_t lane_count(const Expr& lane) { return ir::value_of(ir::extent_of(lane)); }

Expr in_lane(const Expr& expr, const Expr& lane, int64_t number) {
  return ir::simplify(ir::substitute(expr, {lane}, {number}));
}

/// What is negative exactly where an inequality of indices holds, if that is affine in the lane.
std::optional<ir::Affine> margin_of(const Expr& condition, const Expr& lane) {
  const bool ordering = condition->op == Op::less || condition->op == Op::less_equal;
  if (!ordering || condition->args[0]->type != DType::index) return std::nullopt;
  const int64_t slack = condition->op == Op::less_equal ? 1 : 0;
  return ir::as_affine(ir::simplify(condition->args[0] - condition->args[1] - slack), {lane});
}

/// An edge that can fall only between two vectors is no edge for either.
Expr drop_aligned_edge(const Expr& node, const Expr& lane) {
  const std::optional<ir::Affine> margin = margin_of(node, lane);
  if (!margin) return node;
  const int64_t stride = margin->strides[0].as_integer().value_or(0);
  if (stride != 1 && stride != -1) return node;
  const Expr start = ir::simplify(stride == 1 ? margin->base : margin->base + 1);
  return ir::provably_multiple(start, lane_count(lane)) ? in_lane(node, lane, 0) : node;
}

class LaneExposure {
 public:
  LaneExposure(const Expr& variable, const Expr& position, Expr lane)
      : variables_{variable}, values_{position}, lane_(std::move(lane)) {}

  ir::Block block(const ir::Block& statements) {
    ir::Block result;
    for (const ir::Statement& statement : statements) {
      if (const auto* let = std::get_if<ir::Let>(&statement.node)) {
        bind(*let, result);
      } else if (const auto* store = std::get_if<ir::Store>(&statement.node)) {
        result.push_back({ir::Store{store->buffer, {expose(store->indices.at(0))}, expose(store->value)}});
      } else if (const auto* branch = std::get_if<ir::If>(&statement.node)) {
        result.push_back({ir::If{expose(branch->condition), block(branch->then), block(branch->otherwise)}});
      } else {
        fail(ErrorKind::internal, "a vector loop may hold only lets, stores and ifs");
      }
    }
    return result;
  }

 private:
  Expr expose(const Expr& expr) const {
    return ir::rewrite(ir::simplify(ir::substitute(expr, variables_, values_)),
                       [&](const Expr& node) { return drop_aligned_edge(node, lane_); });
  }

  void bind(const ir::Let& let, ir::Block& result) {
    Expr value = expose(let.value);
    if ((value->type != DType::index && value->type != DType::boolean) || !is_pure(value)) {
      const Expr variable = ir::variable(let.variable->name, value->type, value->bounds);
      result.push_back({ir::Let{variable, value}});
      value = variable;
    }
    // Both sides of an `if` may bind the same variable.
    if (const auto found = std::ranges::find(variables_, let.variable); found != variables_.end()) {
      values_[found - variables_.begin()] = value;
    } else {
      variables_.push_back(let.variable);
      values_.push_back(value);
    }
  }

  std::vector<Expr> variables_;
  std::vector<Expr> values_;
  Expr lane_;
};

}  // namespace

void walk(const Expr& expr, const ExprPredicate& descend) {
  ExprSet seen;
  walk(expr, descend, seen);
}

std::vector<Expr> common_subexpressions(const Expr& expr, const ExprPredicate& known) {
  std::unordered_map<Expr, int, ir::ExprHash> uses;
  std::vector<Expr> common;
  walk(expr, [&](const Expr& node) {
    if (node->op == Op::variable || known(node)) return false;
    for (const Expr& argument : node->args) {
      const bool leaf = argument->op == Op::variable || argument->op == Op::constant;
      if (!leaf && argument->op != Op::address && ++uses[argument] == 2) common.push_back(argument);
    }
    return true;
  });
  if (common.empty()) return common;

  EagerNodes nodes(known);
  const ExprSet& eager = nodes.of(expr);
  std::erase_if(common, [&](const Expr& node) { return !eager.contains(node); });
  std::ranges::stable_sort(common, {}, [](const Expr& node) { return node->size; });
  return common;
}

bool is_pure(const Expr& expr) {
  return !ir::any_of(expr, [](const Expr& node) { return node->op == Op::load || node->op == Op::call; });
}

bool is_always_inside(const ir::Buffer& buffer, const Expr& index) {
  return is_pure(index) && index->bounds.min >= 0 && ir::provably(index < buffer->shape.at(0));
}

std::vector<Expr> conjuncts(const Expr& condition) {
  if (condition->op != Op::logical_and) return {condition};
  std::vector<Expr> terms = conjuncts(condition->args[0]);
  for (const Expr& term : conjuncts(condition->args[1])) terms.push_back(term);
  return terms;
}

Expr conjunction(const std::vector<Expr>& terms) {
  Expr all;
  for (const Expr& term : terms) all = all.defined() ? all && term : term;
  return all.defined() ? all : ir::boolean(true);
}

ir::Block expose_lanes(const ir::For& loop, const Expr& position, const Expr& lane) {
  return LaneExposure(loop.variable, position, lane).block(loop.body);
}

std::optional<Expr> run_start(const Expr& index, const Expr& lane) {
  const std::optional<ir::Affine> affine = ir::as_affine(index, {lane});
  if (!affine || affine->strides[0].as_integer() != 1) return std::nullopt;
  return affine->base;
}

std::optional<Expr> in_every_lane(const Expr& edge, const Expr& lane) {
  if (!ir::uses(edge, lane)) return edge;
  const bool negated = edge->op == Op::logical_not;
  const std::optional<ir::Affine> margin = margin_of(negated ? edge->args[0] : edge, lane);
  if (!margin) return std::nullopt;
  const Expr first = in_lane(edge, lane, 0);
  const Expr last = in_lane(edge, lane, lane_count(lane) - 1);
  const std::optional<int64_t> stride = margin->strides[0].as_integer();
  if (!stride) return first && last;
  return (*stride > 0) != negated ? last : first;
}

bool rounds_to_byte(const Expr& node) {
  return node->op == Op::cast && is_code(node->type) && is_integer(node->type) && node->args[0]->op == Op::round &&
         node->args[0]->type == DType::f32;
}

}  // namespace weft::codegen
