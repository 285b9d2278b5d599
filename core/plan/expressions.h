#pragma once

#include <map>
#include <unordered_map>

#include "ir/rewrite.h"
#include "runtime/plan.h"

namespace weft::plan {

/// Collects a plan's expressions, each once.
class ExpressionTable {
 public:
  /// Over these symbols, in this order.
  explicit ExpressionTable(std::vector<runtime::Symbol> symbols);
  /// With no symbols: each stands for its value here, or else for its typical one.
  explicit ExpressionTable(ir::SymbolValues fixed);

  runtime::ExprId add(const runtime::Expression& expression);
  /// Throws `ErrorKind::unsupported` unless it is integer arithmetic on the symbols.
  runtime::ExprId add(const ir::Expr& expr);
  std::vector<runtime::ExprId> add_all(const std::vector<ir::Expr>& exprs);
  /// No less than any value that the expression has.
  int64_t upper_bound(const ir::Expr& expr) const;

  /// Whether that is under 1, which it also tells of an expression without a bound.
  bool never_positive(const ir::Expr& expr) const;
  /// The place of a symbol among `symbols()`.
  int32_t number_of(const ir::Expr& symbol) const;

  const std::vector<runtime::Symbol>& symbols() const { return symbols_; }
  const std::vector<runtime::Expression>& expressions() const { return expressions_; }

 private:
  runtime::ExprId translate(const ir::Expr& expr);

  std::vector<runtime::Symbol> symbols_;
  std::optional<ir::SymbolValues> fixed_;
  std::vector<runtime::Expression> expressions_;
  std::map<runtime::Expression, runtime::ExprId> ids_;
  std::unordered_map<ir::Expr, runtime::ExprId, ir::ExprHash> translated_;
};

}  // namespace weft::plan
