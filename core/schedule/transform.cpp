#include "schedule/transform.h"

#include "ir/rewrite.h"

namespace weft::schedule {
namespace {

class Transformer {
 public:
  explicit Transformer(const Transform& transform) : transform_(transform) {}

  ir::Block block(const ir::Block& statements) {
    ir::Block result;
    for (const ir::Statement& statement : statements) {
      const size_t first = result.size();
      std::visit([&](const auto& node) { add(node, result); }, statement.node);
      for (size_t i = first; i < result.size(); ++i) {
        if (result[i].source.line == 0) result[i].source = statement.source;
      }
    }
    return result;
  }

 private:
  ir::Expr expression(const ir::Expr& expr) const {
    return transform_.expression(before_.empty() ? expr : ir::substitute(expr, before_, after_));
  }

  void add(const ir::Let& let, ir::Block& out) { out.push_back({ir::Let{let.variable, expression(let.value)}}); }
  void add(const ir::Declare& declare, ir::Block& out) {
    out.push_back({ir::Declare{transform_.buffer(declare.buffer)}});
  }
  void add(const ir::Perform& perform, ir::Block& out) {
    transform_.effect({ir::Perform{expression(perform.call)}}, out);
  }

  void add(ir::Store store, ir::Block& out) {
    for (ir::Expr& index : store.indices) index = expression(index);
    store.value = expression(store.value);
    transform_.effect({std::move(store)}, out);
  }

  void add(const ir::For& loop, ir::Block& out) {
    // A variable holds its extent, so another extent means another variable.
    ir::Expr variable = loop.variable;
    if (const ir::Expr extent = expression(ir::extent_of(variable)); extent != ir::extent_of(variable)) {
      before_.push_back(variable);
      variable = after_.emplace_back(ir::range_variable(variable->name, extent));
    }
    ir::Block body = block(loop.body);
    if (variable != loop.variable) {
      before_.pop_back();
      after_.pop_back();
    }
    if (!body.empty()) out.push_back({ir::For{variable, loop.kind, std::move(body)}});
  }

  void add(const ir::If& branch, ir::Block& out) {
    const ir::Expr condition = expression(branch.condition);
    if (const auto known = condition.as_integer()) {
      for (ir::Statement& statement : block(*known != 0 ? branch.then : branch.otherwise))
        out.push_back(std::move(statement));
    } else if (ir::If result{condition, block(branch.then), block(branch.otherwise)};
               !result.then.empty() || !result.otherwise.empty()) {
      out.push_back({std::move(result)});
    }
  }

  const Transform& transform_;
  std::vector<ir::Expr> before_;
  std::vector<ir::Expr> after_;
};

}  // namespace

ir::Block transformed(const ir::Block& block, const Transform& transform) {
  return Transformer(transform).block(block);
}

}  // namespace weft::schedule
