#pragma once

#include "codegen/analysis.h"
#include "codegen/emitter.h"

namespace weft::codegen {

/// Writes one vector's worth of a `Loop::vector`.
///
/// A condition on which the lanes agree stays a branch. Any other becomes a guard: arithmetic still runs once, in all
/// lanes, and only the accesses under it choose between a whole vector and going lane by lane. What a dialect has no
/// vector form for goes lane by lane too.
class VectorLoop {
 public:
  VectorLoop(Emitter& emitter, int lanes);
  VectorLoop(const VectorLoop&) = delete;
  VectorLoop& operator=(const VectorLoop&) = delete;
  virtual ~VectorLoop() = default;

  /// Writes the iterations of `loop` from `first` on.
  void emit(const ir::For& loop, const ir::Expr& first);

 protected:
  /// The conditions that hold in the lanes that are active.
  using Guard = std::vector<ir::Expr>;

  /// A variable that can be subscripted by the lane, without its semicolon.
  virtual std::string declaration(const ir::Expr& value, std::string_view name) = 0;
  /// Whether a mask, or else a `bool`, holds a lane's condition.
  virtual bool has_masks() const = 0;
  /// Whether a node is better computed for all lanes at once than in its user's loop over them.
  virtual bool is_vector_operation(const ir::Expr& node) const = 0;
  /// One expression for all lanes of `value`, if the dialect has one.
  virtual std::optional<Text> as_expression(const ir::Expr& /*value*/, const Guard& /*guard*/) { return std::nullopt; }
  /// Computes `value` into `name` by statements of the dialect's own, if it has any for a root that needs no control.
  virtual bool as_statements(const std::string& /*name*/, const ir::Expr& /*value*/, const Guard& /*guard*/) {
    return false;
  }
  /// Whether the dialect has vector accesses for the run of elements from `start`.
  virtual bool moves_run(const ir::Buffer& buffer, const ir::Expr& start) const = 0;
  virtual void store_run(const ir::Buffer& buffer, const ir::Expr& start, const ir::Expr& value) = 0;

  Emitter& emitter() const { return emitter_; }
  int lanes() const { return lanes_; }
  const ir::Expr& lane() const { return lane_; }

  /// Whether one scalar, which may be computed whatever the guard says, serves all lanes.
  bool is_uniform(const ir::Expr& expr, const Guard& guard) const;
  /// Whether the node's root is a load that needs the guard, or a select that guards a load.
  bool needs_control(const ir::Expr& node, const Guard& guard) const;
  /// Where an access starts, if it can be a vector access.
  std::optional<ir::Expr> vector_start(const ir::Buffer& buffer, const ir::Expr& index) const;
  /// The variable that holds `value` in the active lanes. It is computed if there is none yet.
  std::string named(const ir::Expr& value, const Guard& guard, std::string_view hint = "t");
  /// `as_expression`, after computing what `value` uses twice.
  std::optional<Text> expression(const ir::Expr& value, const Guard& guard);

 private:
  void block(const ir::Block& statements, const Guard& guard);
  void let(const ir::Let& let, const Guard& guard);
  void store(const ir::Store& store, const Guard& guard);
  void choose(const ir::If& choice, const Guard& guard);

  void compute(const std::string& name, const ir::Expr& value, const Guard& guard);
  void guarded_load(const std::string& name, const ir::Expr& load, const Guard& guard);
  void guarded_select(const std::string& name, const ir::Expr& select, const Guard& guard);
  void prepare(const ir::Expr& root, const Guard& guard);
  void fill(const std::string& name, const ir::Expr& value, const Guard& guard);
  void for_each_lane(const Guard& guard, const Emitter::Action& body);

  void bind_lanes(const ir::Expr& expr, const std::string& name);
  ir::Expr settle(const ir::Expr& value, const Guard& guard);
  Guard narrowed(const Guard& guard, const ir::Expr& condition);
  std::optional<ir::Expr> all_active(const Guard& guard) const;
  std::pair<Guard, Guard> split_uniform(const ir::Expr& condition, const Guard& guard) const;
  bool uses_lane_values(const ir::Expr& expr) const;
  bool has_pending_load(const ir::Expr& expr, bool even_if_safe) const;

  Emitter& emitter_;
  int lanes_;
  ir::Expr lane_;
};

}  // namespace weft::codegen
