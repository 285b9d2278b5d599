#pragma once

#include "runtime/plan.h"

namespace weft::runtime {

enum class Memory : uint8_t { host, device };

/// A caller's row-major buffer. It owns nothing.
struct TensorRef {
  void* data = nullptr;
  DType type = DType::f32;
  std::span<const int64_t> shape;
  Memory memory = Memory::host;
};

/// "'batch' is 33, outside its range 1..32".
std::string outside_range(const Symbol& symbol, int64_t value);

/// The values of a plan's expressions at one point of its symbols' ranges. Moving to another allocates nothing.
class Shapes {
 public:
  /// Starts at that variant's point. The plan must outlive it.
  explicit Shapes(const Plan& plan, size_t variant = 0);

  /// Each of these throws, naming the input or the symbol, for what the plan does not allow.
  void set_inputs(std::span<const TensorRef> inputs);
  void set_symbols(std::span<const int64_t> symbols);
  void check_outputs(std::span<const TensorRef> outputs) const;
  /// Likewise of one output. `check_outputs` leaves the shapes that are found during the run to this.
  void check_output(size_t number, const TensorRef& tensor) const;
  /// Throws `message`, with the symbols that decide it, unless the condition holds.
  void require(ExprId condition, const std::string& message) const;

  /// Changes one symbol, unchecked. The first call allocates.
  void assign(int32_t symbol, int64_t value);

  int64_t operator[](ExprId id) const { return values_[static_cast<size_t>(id)]; }
  const std::vector<int64_t>& symbols() const { return symbols_; }
  std::vector<int64_t> shape(const Port& port) const;
  int64_t bytes(const Port& port) const;
  /// As "[batch, 128]", with "?" for an extent that is arithmetic on symbols.
  std::string describe(const Port& port) const;
  /// The variant of the smallest point where the caller's symbols have at least their product here; else the largest.
  size_t variant() const;

 private:
  void evaluate();
  void evaluate(size_t id);
  void check_extents(const char* side, const Port& port, const TensorRef& tensor) const;

  const Plan* plan_;
  std::vector<int64_t> symbols_;
  std::vector<int64_t> given_;  ///< The symbols as the inputs have them, before they are checked.
  std::vector<int64_t> values_;
  std::vector<std::vector<ExprId>> dependents_;  ///< Of each symbol, in order.
};

}  // namespace weft::runtime
