#include "ir/kernel.h"

#include "ir/rewrite.h"

namespace weft::ir {

void visit_statements(const Block& block, const std::function<void(const Statement&)>& visitor) {
  for (const Statement& statement : block) {
    visitor(statement);
    if (const auto* loop = std::get_if<For>(&statement.node)) visit_statements(loop->body, visitor);
    if (const auto* branch = std::get_if<If>(&statement.node)) {
      visit_statements(branch->then, visitor);
      visit_statements(branch->otherwise, visitor);
    }
  }
}

void visit_expressions(const Block& block, const std::function<void(const Expr&)>& visitor) {
  visit_statements(block, [&](const Statement& statement) {
    if (const auto* let = std::get_if<Let>(&statement.node)) visitor(let->value);
    if (const auto* loop = std::get_if<For>(&statement.node)) visitor(extent_of(loop->variable));
    if (const auto* branch = std::get_if<If>(&statement.node)) visitor(branch->condition);
    if (const auto* perform = std::get_if<Perform>(&statement.node)) visitor(perform->call);
    if (const auto* store = std::get_if<Store>(&statement.node)) {
      for (const Expr& index : store->indices) visitor(index);
      visitor(store->value);
    }
  });
}

bool calls(const Block& block, std::string_view intrinsic) {
  bool found = false;
  visit_expressions(block, [&](const Expr& expr) {
    found = found || any_of(expr, [&](const Expr& node) { return node->op == Op::call && node->name == intrinsic; });
  });
  return found;
}

}  // namespace weft::ir
