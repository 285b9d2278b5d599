#include "graph/control.h"

#include <algorithm>
#include <utility>

#include "graph/graph.h"
#include "graph/moves.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "support/error.h"

namespace weft::graph {

const TensorId* Control::source() const {
  if (const auto* read = as<Read>()) return &read->tensor;
  const auto* move = as<Move>();
  return move != nullptr ? &move->from : nullptr;
}

TensorId* Control::source() { return const_cast<TensorId*>(std::as_const(*this).source()); }

std::vector<ir::Expr> Control::symbols() const {
  if (const auto* read = as<Read>()) return read->symbols;
  if (const auto* assign = as<Assign>()) return assign->symbols;
  if (const auto* loop = as<Loop>()) return {loop->count, loop->step};
  return {};
}

Regions::Regions(const std::vector<Control>& controls) : regions_{-1}, loops_{-1}, ends_(controls.size(), -1) {
  for (int32_t number = 0; number < std::ssize(controls); ++number) {
    const Control& control = controls[number];
    int32_t region = regions_.back();
    int32_t loop = loops_.back();
    if (control.as<Else>() || control.as<EndIf>() || control.as<EndLoop>()) {
      const bool matches = region >= 0 && (control.as<Else>()    ? controls[region].as<If>() != nullptr
                                           : control.as<EndIf>() ? controls[region].as<Else>() != nullptr
                                                                 : controls[region].as<Loop>() != nullptr);
      ensure(matches, "control {} ends a region that is not open", number);
      ends_[region] = number;
      // Both sides of a branch lie in what surrounds the `If`.
      const int32_t before = control.as<EndIf>() ? of(region) : region;
      loop = loop_of(before);
      region = of(before);
    }
    if (control.as<If>() || control.as<Else>() || control.as<Loop>()) region = number;
    regions_.push_back(region);
    loops_.push_back(control.as<Loop>() ? number : loop);
  }
  ensure(regions_.back() < 0, "the region of control {} does not end", regions_.back());
}

const ir::Expr& random_symbol() {
  static const ir::Expr symbol = ir::symbol("@random", {0, (int64_t{1} << 62) - 1}, 0);
  return symbol;
}

std::vector<TensorId> controlled_tensors(const Graph& graph) {
  std::vector<TensorId> tensors;
  for (const Control& control : graph.controls) {
    if (const TensorId* source = control.source()) tensors.push_back(*source);
    if (const auto* move = control.as<Move>()) tensors.push_back(move->to);
  }
  return tensors;
}

bool is_found(const Graph& graph, const ir::Expr& expr) {
  const auto found = [&](const ir::Expr& node) { return ir::is_symbol(node) && graph.found.contains(node->name); };
  return !graph.found.empty() && std::ranges::any_of(ir::free_variables(expr), found);
}

std::vector<bool> visible_at_end(const Graph& graph) {
  const Regions regions(graph.controls);
  std::vector<bool> visible(graph.tensors.size(), true);
  for (const Operator& op : graph.operators) visible[op.output] = regions.of(op.block) < 0;
  std::vector<bool> written(graph.tensors.size());
  for (BlockId block = 0; block < std::ssize(graph.controls); ++block) {
    const auto* move = graph.controls[block].as<Move>();
    if (move == nullptr) continue;
    int32_t region = regions.of(block);
    const bool is_result = move->role == Move::Role::result;
    // The second side of a branch defines its results around the `If`, as a body does what it stacks.
    if (is_result && written[move->to]) region = regions.of(regions.of(region));
    if (move->role == Move::Role::append && !extends(graph, *move)) region = regions.of(region);
    visible[move->to] = region < 0 && move->role != Move::Role::enter;
    written[move->to] = true;
  }
  return visible;
}

void sort_by_block(Graph& graph) { std::ranges::stable_sort(graph.operators, {}, &Operator::block); }

std::string to_string(const Graph& graph, const Control& control) {
  const std::string symbols = ir::to_string(control.symbols());
  if (const auto* read = control.as<Read>()) return fmt::format("read {} from {}", symbols, graph[read->tensor].name);
  if (const auto* assign = control.as<Assign>())
    return fmt::format("set {} to {}", symbols, ir::to_string(assign->values));
  if (const auto* move = control.as<Move>()) {
    const char* verb = move->role == Move::Role::append ? "append" : "move";
    return fmt::format("{} {} to {}", verb, graph[move->from].name, graph[move->to].name);
  }
  if (const auto* branch = control.as<If>()) return "if " + ir::to_string(branch->condition);
  if (const auto* loop = control.as<Loop>()) {
    const std::string condition = loop->condition.as_integer() == 1 ? "" : " while " + ir::to_string(loop->condition);
    return fmt::format("for {} below {}{}", loop->step->name, ir::to_string(loop->trips), condition);
  }
  return control.as<Else>() ? "else" : "end";
}

}  // namespace weft::graph
