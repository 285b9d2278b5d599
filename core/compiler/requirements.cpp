// A search over intervals: one is dropped whole as soon as its bounds show that a requirement fails in all of it.

#include "compiler/requirements.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "support/error.h"

namespace weft::compiler {
namespace {

constexpr int64_t most_steps = 200'000;

/// Whether the bounds of its terms show that a condition never holds.
bool always_fails(const ir::Expr& condition) {
  if (condition->op == ir::Op::logical_and) return std::ranges::any_of(condition->args, always_fails);
  if (condition->op == ir::Op::logical_or) return std::ranges::all_of(condition->args, always_fails);
  if (condition->args.size() != 2) return condition->bounds.max == 0;
  const ir::Interval left = condition->args[0]->bounds;
  const ir::Interval right = condition->args[1]->bounds;
  switch (condition->op) {
    case ir::Op::equal: return left.min > right.max || right.min > left.max;
    case ir::Op::less: return left.min >= right.max;
    case ir::Op::less_equal: return left.min > right.max;
    default: return false;
  }
}

/// Of `a == b || a == 1 || b == 1`, the first: callers seldom mean one dimension to stretch to the other.
std::optional<ir::Expr> without_stretching(const ir::Expr& condition, const std::set<std::string>& ones) {
  if (condition->op != ir::Op::logical_or) return std::nullopt;
  for (const ir::Expr& alternative : condition->args) {
    if (auto found = without_stretching(alternative, ones)) return found;
    const std::vector<ir::Expr> symbols = ir::free_variables(alternative);
    const auto is_one = [&](const ir::Expr& symbol) { return ones.contains(symbol->name); };
    if (alternative->op == ir::Op::equal && symbols.size() > 1 && std::ranges::none_of(symbols, is_one)) {
      return alternative;
    }
  }
  return std::nullopt;
}

class Search {
 public:
  Search(const graph::Graph& graph, std::vector<graph::Requirement> requirements, const ir::SymbolValues& wanted,
         const std::vector<std::string>& order)
      : requirements_(std::move(requirements)), wanted_(wanted) {
    // A branch or a loop need not run, so what it requires does not rule a point out.
    const graph::Regions regions(graph.controls);
    std::erase_if(requirements_, [&](const graph::Requirement& rule) { return regions.of(rule.block) >= 0; });
    for (const std::string& name : order) {
      for (const ir::Expr& symbol : graph.symbols) {
        const auto constrains = [&](const graph::Requirement& rule) { return ir::uses(rule.condition, symbol); };
        if (symbol->name == name && std::ranges::any_of(requirements_, constrains)) symbols_.push_back(symbol);
      }
    }
    values_ = symbols_;
  }

  std::string refusal() const {
    return fmt::format("{} sizes in the ranges suit the model: {}", steps_ < most_steps ? "no" : "none of the tried",
                       obstacle_->message);
  }

  std::optional<ir::SymbolValues> run() {
    if (!choose(0)) return std::nullopt;
    ir::SymbolValues found = wanted_;
    for (size_t i = 0; i < symbols_.size(); ++i) found[symbols_[i]->name] = values_[i]->value.integer;
    return found;
  }

 private:
  bool may_hold() {
    ++steps_;
    return std::ranges::all_of(requirements_, [&](const graph::Requirement& rule) {
      if (!always_fails(ir::substitute(rule.condition, symbols_, values_))) return true;
      obstacle_ = &rule;
      return false;
    });
  }

  /// Finds values for the symbols from `next` on.
  bool choose(size_t next) {
    if (next == symbols_.size()) return true;
    const int64_t goal = wanted_.at(symbols_[next]->name);
    std::multimap<int64_t, ir::Interval> by_distance;
    const auto add = [&](int64_t min, int64_t max) {
      if (min <= max) by_distance.emplace(std::abs(std::clamp(goal, min, max) - goal), ir::Interval{min, max});
    };
    const ir::Interval range = symbols_[next]->bounds;
    add(goal, goal);
    add(goal + 1, range.max);
    add(range.min, goal - 1);
    while (!by_distance.empty() && steps_ < most_steps) {
      const auto [min, max] = by_distance.extract(by_distance.begin()).mapped();
      values_[next] = min == max ? ir::Expr(min) : ir::variable("part", DType::index, {min, max});
      if (!may_hold()) continue;
      if (min < max) {
        const int64_t middle = min + (max - min) / 2;
        add(middle + 1, max);
        add(min, middle);
      } else if (choose(next + 1)) {
        return true;
      }
    }
    values_[next] = symbols_[next];
    return false;
  }

  std::vector<graph::Requirement> requirements_;
  const ir::SymbolValues& wanted_;
  std::vector<ir::Expr> symbols_;  ///< Those that a requirement names.
  std::vector<ir::Expr> values_;   ///< For each: a number, a variable over part of its range, or itself.
  const graph::Requirement* obstacle_ = nullptr;
  int64_t steps_ = 0;
};

}  // namespace

ir::SymbolValues nearest_allowed(const graph::Graph& graph, const ir::SymbolValues& wanted,
                                 const std::vector<std::string>& order, const std::set<std::string>& ones) {
  std::vector<graph::Requirement> stricter = graph.requirements;
  for (graph::Requirement& rule : stricter) {
    rule.condition = without_stretching(rule.condition, ones).value_or(rule.condition);
  }
  if (auto found = Search(graph, std::move(stricter), wanted, order).run()) return *found;
  Search search(graph, graph.requirements, wanted, order);
  if (auto found = search.run()) return *found;
  fail(ErrorKind::invalid, "{}", search.refusal());
}

}  // namespace weft::compiler
