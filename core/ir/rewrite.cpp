#include "ir/rewrite.h"

#include <algorithm>
#include <array>
#include <memory_resource>
#include <unordered_map>
#include <unordered_set>

#include "ir/print.h"
#include "support/error.h"

namespace weft::ir {
namespace {

bool is_leaf(const Expr& expr) { return expr->op == Op::variable || expr->args.empty(); }

/// The nodes that a walk has met. Most expressions have few, for which a hash table would cost more than the walk.
class Seen {
 public:
  /// Whether it is new.
  bool insert(const Node* node) {
    if (std::find(first_.begin(), first_.begin() + count_, node) != first_.begin() + count_) return false;
    if (count_ == std::ssize(first_)) return others_.insert(node).second;
    first_[count_++] = node;
    return true;
  }

 private:
  std::array<const Node*, 32> first_ = {};
  ptrdiff_t count_ = 0;
  std::unordered_set<const Node*> others_;
};

bool search(const Expr& expr, const std::function<bool(const Expr&)>& found, Seen& seen) {
  if (!seen.insert(expr.get())) return false;
  if (!is_leaf(expr)) {
    for (const Expr& arg : expr->args) {
      if (search(arg, found, seen)) return true;
    }
  }
  return found(expr);
}

Expr rebuild(const Expr& expr, const std::function<Expr(const Expr&)>& rule,
             std::pmr::unordered_map<const Node*, Expr>& done) {
  if (const auto known = done.find(expr.get()); known != done.end()) return known->second;
  Expr result = expr;
  if (!is_leaf(expr)) {
    std::vector<Expr> args;
    args.reserve(expr->args.size());
    bool changed = false;
    for (const Expr& arg : expr->args) {
      args.push_back(rebuild(arg, rule, done));
      changed = changed || args.back().get() != arg.get();
    }
    if (changed) result = with_args(expr, std::move(args));
    // A constructor that folds gives back one of the arguments, which the rule has already seen.
    const auto is_result = [&](const Expr& arg) { return done.at(arg.get()).get() == result.get(); };
    if (changed && (result->op != expr->op || std::any_of(expr->args.begin(), expr->args.end(), is_result))) {
      return done[expr.get()] = result;
    }
  }
  return done[expr.get()] = rule(result);
}

}  // namespace

void visit(const Expr& expr, const std::function<void(const Expr&)>& visitor) {
  any_of(expr, [&](const Expr& node) {
    visitor(node);
    return false;
  });
}

bool any_of(const Expr& expr, const std::function<bool(const Expr&)>& predicate) {
  if (is_leaf(expr)) return predicate(expr);
  Seen seen;
  return search(expr, predicate, seen);
}

bool uses(const Expr& expr, const Expr& variable) {
  return any_of(expr, [&](const Expr& node) { return node == variable; });
}

Expr rewrite(const Expr& expr, const std::function<Expr(const Expr&)>& rule) {
  if (is_leaf(expr)) return rule(expr);
  std::array<std::byte, 1024> room;
  std::pmr::monotonic_buffer_resource memory(room.data(), room.size());
  std::pmr::unordered_map<const Node*, Expr> done(&memory);
  return rebuild(expr, rule, done);
}

Expr substitute(const Expr& expr, const std::vector<Expr>& variables, const std::vector<Expr>& values) {
  return rewrite(expr, [&](const Expr& node) {
    if (node->op != Op::variable) return node;
    const auto found = std::find(variables.begin(), variables.end(), node);
    return found == variables.end() ? node : values[static_cast<size_t>(found - variables.begin())];
  });
}

Expr at(const Expr& body, const Indices& indices) {
  return rewrite(body, [&](const Expr& node) {
    const auto position = axis_position(node);
    return position ? indices.at(*position) : node;
  });
}

std::vector<Expr> free_variables(const Expr& expr) {
  std::vector<Expr> variables;
  std::array<std::byte, 512> room;
  std::pmr::monotonic_buffer_resource memory(room.data(), room.size());
  std::pmr::unordered_set<Expr, ExprHash> seen(&memory);
  std::pmr::unordered_set<Expr, ExprHash> bound(&memory);
  const std::function<void(const Expr&)> note = [&](const Expr& node) {
    if (node->op == Op::variable && seen.insert(node).second) variables.push_back(node);
    if (node->op != Op::reduce) return;
    bound.insert(node->args[0]);
    visit(extent_of(node->args[0]), note);
  };
  visit(expr, note);
  std::erase_if(variables, [&](const Expr& variable) { return bound.contains(variable); });
  return variables;
}

int64_t value_of(const Expr& expr, const SymbolValues& values) {
  const Expr result = rewrite(expr, [&](const Expr& node) {
    if (!is_symbol(node)) return node;
    const auto given = values.find(node->name);
    return Expr(given == values.end() ? node->value.integer : given->second);
  });
  if (const auto value = result.as_integer()) return *value;
  fail(ErrorKind::internal, "`{}` depends on more than symbols", to_string(expr));
}

std::vector<int64_t> values_of(const Shape& shape, const SymbolValues& values) {
  std::vector<int64_t> extents;
  for (const Expr& extent : shape) extents.push_back(value_of(extent, values));
  return extents;
}

}  // namespace weft::ir
