#pragma once

#include <deque>
#include <span>

#include "script/template.h"
#include "script/value.h"

namespace weft::script {

/// Collects what is left of a script once all that can be known at compile time has been computed.
class Emitter {
 public:
  explicit Emitter(const Target& target) : target_(target) {}
  Emitter(const Emitter&) = delete;
  Emitter& operator=(const Emitter&) = delete;
  ~Emitter() = default;

  const Target& target() const { return target_; }
  const ir::Kernel& kernel() const { return instance_.kernel; }
  bool launched() const { return kernel().thread.defined(); }
  /// How many run-time conditions and loops surround the present statement.
  int run_time_depth() const { return run_time_depth_; }
  Instance finish(std::string name) &&;

  /// The line that new statements are said to come from.
  ir::SourceLine source;

  struct Launch {
    std::array<ir::Expr, 3> grid = {1, 1, 1};
    int64_t threads = 1;
    int64_t cluster = 1;
    int64_t min_blocks = 0;
  };
  /// Why the device cannot run it; empty if it can.
  std::string objection_to(const Launch& launch) const;
  void launch(const Launch& launch);
  /// Where the block lies in the grid that was launched.
  const std::array<ir::Expr, 3>& block_position() const { return position_; }

  /// From here on there are no statements, only the definitions of an operator's outputs.
  bool is_in_pack() const { return without_statements_ == in_a_pack; }
  void begin_formula() { without_statements_ = "in a formula"; }
  /// Checks that a compute definition depends on nothing of a running kernel's. Says whether it reads only constants.
  bool check_definition(const std::string& name, const ir::Expr& definition) const;

  const Tensor* add_operand(const Parameter& parameter, const Operand& operand);
  const Tensor* add_registers(const std::string& name, DType type, std::span<const Value> extents);
  const Tensor* add_shared(const std::string& name, DType type, std::span<const Value> extents, const Value& alignment);
  const Tensor* add_global(const std::string& name, DType type, std::span<const Value> extents);
  /// `body` gives the element at the coordinates that it is passed.
  const Tensor* add_pack(const std::string& name, DType type, std::span<const Value> extents,
                         const std::function<Value(const ir::Indices&)>& body);
  Value add_tensor_map(const Tensor& tensor, std::vector<int> box, int swizzle, std::optional<ir::Im2col> im2col);

  Value load(const Tensor& tensor, std::span<const Value> indices) const;
  Value address(const Tensor& tensor, std::span<const Value> indices) const;
  void store(const Tensor& tensor, std::span<const Value> indices, const Value& value);
  Value call(const ir::Intrinsic& intrinsic, std::span<const Value> arguments);

  /// The value in a form that may be used many times, and after later stores.
  Value bind(std::string_view name, const Value& value);
  /// How many statements the present block has.
  size_t position() const { return block_->size(); }
  /// A value that was computed at `position`, safe from the statements emitted since.
  Value bind_at(size_t position, const Value& value);
  /// Owns the elements that each `List` points to.
  std::deque<std::vector<Value>>& lists() { return lists_; }

  using Body = std::function<void()>;
  void branch(const ir::Expr& condition, const Body& then, const Body& otherwise);
  /// `condition ? if_true() : if_false()`, where only the chosen side loads or has effects.
  Value choose(const ir::Expr& condition, const std::function<Value()>& if_true,
               const std::function<Value()>& if_false);
  void loop(const ir::Expr& variable, ir::Loop kind, const Body& body);
  /// Lists the mapping in the instance, for the picture of who owns which task.
  void note(const ir::TaskMapping& mapping);
  /// Emits `body` for each task of `worker`, with the task's coordinates and its slot.
  void tasks(const ir::TaskMapping& mapping, const ir::Expr& worker,
             const std::function<void(const ir::Indices&, const ir::Expr&)>& body);

 private:
  static constexpr std::string_view before_launch = "before `launch`";
  static constexpr std::string_view in_a_pack = "in a pack";

  void require_statements() const;
  void emit(ir::Statement statement);
  ir::Block nested(const Body& body);
  ir::Expr let(std::string_view name, const ir::Expr& value);
  const Tensor* add_tensor(Tensor tensor) { return &tensors_.emplace_back(std::move(tensor)); }

  const Target& target_;
  Instance instance_;
  std::array<ir::Expr, 3> position_;
  std::deque<Tensor> tensors_;
  std::deque<std::vector<Value>> lists_;
  ir::Block* block_ = &instance_.kernel.body;
  /// Where we are, if no statement may stand here. Values are then substituted instead of bound.
  std::string_view without_statements_ = before_launch;
  bool in_vector_ = false;
  int run_time_depth_ = 0;
  int statements_ = 0;
};

}  // namespace weft::script
