#pragma once

#include <unordered_map>

#include "ir/kernel.h"
#include "target/target.h"

namespace weft::schedule {

/// The elements that one thread computes side by side.
struct Lanes {
  ir::Expr variable;  ///< A range variable.
  ir::Expr inside;    ///< Whether a lane is within the tensor.
};

/// Turns an expression with reductions into loops. Each reduction goes as far out as the variables that it uses allow.
class LoopWriter {
 public:
  LoopWriter(Lanes lanes, const Target& target, ir::Block& block);

  /// Writes a loop, and within it whatever `body` writes.
  void loop(const ir::Expr& variable, ir::Loop kind, const std::function<void()>& body);
  /// Writes the reductions of `value`, and then what `use` makes of it in each lane.
  void evaluate(const ir::Expr& value, const std::function<void(const ir::Expr&, ir::Block&)>& use);

 private:
  struct Scope {
    ir::Block* block = nullptr;
    ir::Expr variable;  ///< Undefined for a branch, which nothing leaves, since its condition may guard a load.
    std::unordered_map<ir::Expr, ir::Expr, ir::ExprHash> results;
  };

  ir::Block within(const ir::Expr& variable, const std::function<void()>& body);
  ir::Block& block() { return *scopes_.back().block; }
  std::optional<ir::Expr> known(const ir::Expr& expr) const;
  bool needs_loops(const ir::Expr& expr) const;
  ir::Expr without_reductions(const ir::Expr& expr, std::unordered_map<const ir::Node*, ir::Expr>& done);
  ir::Expr reduction(const ir::Expr& expr);
  std::optional<ir::Expr> spread(const ir::Expr& expr);
  ir::Expr branches(const ir::Expr& condition, const ir::Expr& expr);
  ir::Expr temporary(const std::string& name, const ir::Expr& like);
  void accumulate(const ir::Expr& total, const ir::Expr& expr, int64_t trips);
  void assign(const ir::Expr& place, const ir::Expr& value);
  void write(const ir::Expr& value, bool for_each_lane, const std::function<void(const ir::Expr&, ir::Block&)>& use);
  ir::Expr with_early_loads(const ir::Expr& value, ir::Block& out) const;

  Lanes lanes_;
  bool gpu_;
  int64_t vector_lanes_;
  int open_reductions_ = 0;
  std::vector<Scope> scopes_;
};

/// Whether the CPU gives a reduction, the innermost of its nest, lanes of its own where the kernel's do not vary it.
bool can_spread(const ir::Expr& reduction);

/// Whether `axis` may be spread over lanes: no reduction is guarded by a condition that differs along it.
bool can_vectorize(const ir::Expr& value, const ir::Expr& axis);

}  // namespace weft::schedule
