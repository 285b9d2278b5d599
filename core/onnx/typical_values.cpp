#include "onnx/typical_values.h"

#include <algorithm>

#include "ir/rewrite.h"

namespace weft::onnx {
namespace {

using ir::Expr;

/// Each symbol is tried at the values up to this, and at those of the arithmetic around it.
constexpr int64_t largest_tried = 512;

class Solver {
 public:
  Solver(const graph::Graph& graph, const std::map<std::string, Extent>& dimensions) {
    const auto is_set = [&](const Expr& symbol) {
      const auto given = dimensions.find(symbol->name);
      return given != dimensions.end() && given->second.typical;
    };
    std::map<std::string, int> assignments;
    for (const graph::Control& control : graph.controls) {
      for (const Expr& symbol : control.symbols()) ++assignments[symbol->name];
    }
    for (const graph::Control& control : graph.controls) {
      const auto* assign = control.as<graph::Assign>();
      const ir::Shape symbols = control.symbols();
      for (size_t i = 0; i < symbols.size() && !control.as<graph::Loop>(); ++i) {
        if (assign == nullptr || assignments[symbols[i]->name] > 1) {
          if (!is_set(symbols[i])) free_.emplace(symbols[i]->name, symbols[i]);
        } else if (is_set(symbols[i])) {
          conditions_.push_back(ir::equal(expanded(assign->values[i]), ir::value_of(symbols[i])));
        } else {
          definitions_.emplace(symbols[i]->name, expanded(assign->values[i]));
        }
      }
    }
    for (const graph::Requirement& requirement : graph.requirements) {
      if (is_found(graph, requirement.condition)) conditions_.push_back(expanded(requirement.condition));
    }
  }

  /// Mends the conditions in order, and never breaks an earlier one.
  std::map<std::string, Extent> solve() {
    for (const Expr& condition : conditions_) {
      if (holds(condition) || mend(condition)) held_.push_back(condition);
    }
    std::map<std::string, Extent> extents;
    for (const auto& [name, value] : values_) {
      const Expr& symbol = free_.at(name);
      extents[name] = {symbol->bounds.min, symbol->bounds.max, value};
    }
    return extents;
  }

 private:
  Expr expanded(const Expr& expr) const {
    return ir::rewrite(expr, [&](const Expr& node) {
      const auto found = ir::is_symbol(node) ? definitions_.find(node->name) : definitions_.end();
      return found != definitions_.end() ? found->second : node;
    });
  }

  bool holds(const Expr& condition) const { return ir::value_of(condition, values_) != 0; }

  bool try_values(const Expr& condition, const Expr& symbol) {
    std::vector<int64_t> candidates;
    ir::visit(condition, [&](const Expr& node) { candidates.push_back(ir::value_of(node, values_)); });
    std::ranges::sort(candidates, std::greater());
    for (int64_t value = 1; value <= largest_tried; ++value) candidates.push_back(value);
    const ir::SymbolValues before = values_;
    for (const int64_t value : candidates) {
      if (value < std::max<int64_t>(symbol->bounds.min, 0) || value > symbol->bounds.max) continue;
      values_[symbol->name] = value;
      if (holds(condition) && std::ranges::all_of(held_, [&](const Expr& other) { return holds(other); })) return true;
    }
    values_ = before;
    return false;
  }

  bool mend(const Expr& condition) {
    ir::Shape symbols = ir::free_variables(condition);
    std::erase_if(symbols, [&](const Expr& symbol) { return !free_.contains(symbol->name); });
    const auto mends = [&](const Expr& symbol) { return try_values(condition, symbol); };
    if (std::any_of(symbols.rbegin(), symbols.rend(), mends)) return true;
    // Several factors of one product.
    const ir::SymbolValues before = values_;
    for (const Expr& symbol : symbols)
      values_[symbol->name] = std::clamp<int64_t>(1, symbol->bounds.min, symbol->bounds.max);
    if (std::any_of(symbols.rbegin(), symbols.rend(), mends)) return true;
    values_ = before;
    return false;
  }

  std::map<std::string, Expr> free_;
  std::map<std::string, Expr> definitions_;
  std::vector<Expr> conditions_;
  std::vector<Expr> held_;
  ir::SymbolValues values_;
};

}  // namespace

std::optional<std::map<std::string, Extent>> mend_typical_values(const graph::Graph& graph,
                                                                 std::map<std::string, Extent> dimensions) {
  if (graph.found.empty()) return std::nullopt;
  const std::map<std::string, Extent> mended = Solver(graph, dimensions).solve();
  for (const auto& [name, extent] : mended) dimensions[name] = extent;
  return mended.empty() ? std::nullopt : std::optional(std::move(dimensions));
}

}  // namespace weft::onnx
