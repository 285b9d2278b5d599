#pragma once

#include <functional>
#include <map>

#include "ir/expr.h"

// Walks over expressions. Each visits a shared node once, and treats a variable as a leaf.

namespace weft::ir {

/// Calls `visitor` on each node, children first.
void visit(const Expr& expr, const std::function<void(const Expr&)>& visitor);
bool any_of(const Expr& expr, const std::function<bool(const Expr&)>& predicate);
bool uses(const Expr& expr, const Expr& variable);

/// Rebuilds from the leaves up: `rule` sees each node after its children, and returns it or a replacement.
Expr rewrite(const Expr& expr, const std::function<Expr(const Expr&)>& rule);
/// Replaces all `variables` at once.
Expr substitute(const Expr& expr, const std::vector<Expr>& variables, const std::vector<Expr>& values);
/// A compute definition's body at `indices`.
Expr at(const Expr& body, const Indices& indices);

/// Variables that no reduction inside `expr` binds, in order of appearance. Symbols count.
std::vector<Expr> free_variables(const Expr& expr);

using SymbolValues = std::map<std::string, int64_t>;

/// The value of an expression of symbols. A symbol that `values` lacks has its typical value.
int64_t value_of(const Expr& expr, const SymbolValues& values = {});
std::vector<int64_t> values_of(const Shape& shape, const SymbolValues& values = {});

}  // namespace weft::ir
