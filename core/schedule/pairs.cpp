#include "schedule/pairs.h"

#include <span>

#include "ir/rewrite.h"
#include "ir/simplify.h"
#include "support/error.h"

namespace weft::schedule {
namespace {

using ir::Expr;

constexpr std::string_view pair_name = "pair";

void require(bool condition) {
  if (condition) return;
  fail(ErrorKind::unsupported,
       "the epilogue combines neighbouring columns, which this schedule does not finish together");
}

bool touches(const ir::Block& block, const ir::Buffer& output) {
  bool found = false;
  ir::visit_statements(block, [&](const ir::Statement& statement) {
    const auto* store = std::get_if<ir::Store>(&statement.node);
    const auto* perform = std::get_if<ir::Perform>(&statement.node);
    found = found || (store && store->buffer == output) ||
            (perform && perform->call->name != "prefetch_inputs" &&
             ir::any_of(perform->call, [&](const Expr& node) { return node->buffer == output; }));
  });
  return found;
}

/// Rewrites the body of one vector loop.
class LanePairs {
 public:
  LanePairs(const Expr& lane, const Expr& half_lane, ir::Buffer output)
      : output_(std::move(output)), variables_{lane}, even_{half_lane * 2}, odd_{half_lane * 2 + 1} {}

  ir::Block block(const ir::Block& statements) {
    ir::Block result;
    for (const ir::Statement& statement : statements) {
      if (const auto* let = std::get_if<ir::Let>(&statement.node)) {
        const auto [first, second] = both(let->value);
        variables_.push_back(let->variable);
        even_.push_back(first);
        odd_.push_back(second);
      } else {
        result.push_back(statement);
        std::visit([&](auto& node) { pair(node); }, result.back().node);
      }
    }
    return result;
  }

 private:
  std::pair<Expr, Expr> both(const Expr& expr) const {
    return {ir::simplify(ir::substitute(expr, variables_, even_)),
            ir::simplify(ir::substitute(expr, variables_, odd_))};
  }

  Expr values(const Expr& value) const {
    const auto [first, second] = both(value);
    return pair_of(first, second);
  }

  ir::Indices even_column(ir::Indices indices) const {
    for (Expr& index : indices) {
      const auto [first, second] = both(index);
      const bool column = &index == &indices.back();
      require(ir::provably_equal(first + (column ? 1 : 0), second) && (!column || ir::provably_multiple(first, 2)));
      index = first;
    }
    return indices;
  }

  void pair(ir::If& branch) {
    // Columns come in whole pairs, so an edge falls between two; the simplifier sees that as a condition on half lanes.
    const auto [first, second] = both(branch.condition);
    require(first == second);
    branch = {first, block(branch.then), block(branch.otherwise)};
  }

  void pair(ir::Store& store) const {
    require(store.buffer == output_);
    store = {output_, even_column(store.indices), values(store.value)};
  }

  /// `fetch_weights`, `fetch` or `finish`: the element, perhaps its value, and the slot.
  void pair(ir::Perform& perform) const {
    std::vector<Expr> args = perform.call->args;
    require(!args.empty() && args[0]->buffer == output_);
    args.front() = ir::address(output_, even_column(args.front()->args));
    args.back() = both(args.back()).first;
    if (args.size() > 2) args[1] = values(args[1]);
    perform.call = ir::with_args(perform.call, std::move(args));
  }

  template <class Other>
  static void pair(Other& /*statement*/) {
    require(false);
  }

  ir::Buffer output_;
  std::vector<Expr> variables_;
  std::vector<Expr> even_;
  std::vector<Expr> odd_;
};

}  // namespace

Expr pair_of(const Expr& first, const Expr& second) {
  return ir::call(std::string(pair_name), first->type, {first, second});
}

std::vector<Expr> parts_of(const Expr& value) {
  return value->op == ir::Op::call && value->name == pair_name ? value->args : std::vector{value};
}

void interleave_halves(fusion::Form& form) {
  // Of the operands after the rows, every matrix has the result's columns.
  for (fusion::FormOperand& operand : std::span(form.operands).subspan(1)) {
    if (operand.shape.size() < 2) continue;
    ir::Indices axes = ir::axes_of(operand.shape);
    axes.back() = axes.back() % 2 * (operand.shape.back() / 2) + axes.back() / 2;
    for (Expr& index : operand.place) index = ir::simplify(ir::at(index, axes));
  }
}

ir::Block pair_lanes(const ir::Block& block, const ir::Buffer& output) {
  ir::Block result = block;
  for (ir::Statement& statement : result) {
    if (!touches({statement}, output)) continue;
    auto* loop = std::get_if<ir::For>(&statement.node);
    if (auto* branch = std::get_if<ir::If>(&statement.node)) {
      *branch = {branch->condition, pair_lanes(branch->then, output), pair_lanes(branch->otherwise, output)};
    } else if (loop && loop->kind != ir::Loop::vector) {
      loop->body = pair_lanes(loop->body, output);
    } else {
      require(loop && ir::provably_multiple(ir::extent_of(loop->variable), 2));
      const Expr lane = ir::range_variable(loop->variable->name, ir::extent_of(loop->variable) / 2);
      *loop = {lane, ir::Loop::vector, LanePairs(loop->variable, lane, output).block(loop->body)};
    }
  }
  return result;
}

}  // namespace weft::schedule
