#pragma once

#include <functional>
#include <map>
#include <set>

#include "graph/builder.h"
#include "onnx/import.h"

namespace weft::onnx {

/// What a tensor's values follow from. Each includes those before it.
enum class Dependence : uint8_t { constants, shapes, data };

/// Finds the values of tensors while their graph is being built, from the operators' compute definitions. So every
/// operator can take part in arithmetic on shapes, and none needs a second meaning for it.
class KnownValues {
 public:
  KnownValues(graph::Graph& graph, const ImportOptions& options) : graph_(graph), options_(options) {}

  Dependence dependence(graph::TensorId tensor);
  /// Says that a constant was read from a shape.
  void mark_as_shape(graph::TensorId tensor);
  /// The elements of a short tensor as expressions of symbols, if they can be found. Inputs that they depend on are
  /// bound to their data. If data is all that is lacking, this throws `ErrorKind::unsupported` and asks for it.
  std::optional<std::vector<ir::Expr>> elements(graph::TensorId tensor);
  /// Whether the import should find its values: it follows from constants, shapes, and short arithmetic on inputs that
  /// have data. With `strictly`, the user must have bound those inputs.
  bool is_known(graph::TensorId tensor, bool strictly = false);

  /// Gives the elements of a tensor as new symbols.
  using Reader = std::function<ir::Shape(graph::TensorId)>;
  /// The elements of a short tensor of integers as extents. What is not known is integer arithmetic on what `read`
  /// gives for the earliest tensors that will do, so that extents with one source are seen to be related.
  ir::Shape extents(graph::TensorId tensor, const Reader& read);
  /// Forgets what the graph has lost in a `roll_back`.
  void roll_back(const graph::Builder::Checkpoint& checkpoint);

 private:
  struct Fact {
    Dependence dependence = Dependence::constants;
    graph::OperatorId producer = -1;
    bool examined = false;
    graph::ConstantPtr recipe;                      ///< If no symbol takes part.
    std::optional<std::vector<ir::Expr>> elements;  ///< If one does.
    bool has_data = true;                           ///< As `is_known`, and the next strictly.
    bool is_bound = true;
    std::set<std::string> lacking;  ///< The inputs whose data would give its values, if any would.
  };

  void catch_up();
  void examine(graph::TensorId tensor);
  void bind(graph::TensorId input);
  void derive(const graph::Operator& op);
  using Found = std::map<graph::TensorId, ir::Shape>;
  const ir::Shape& extents(graph::TensorId tensor, const Reader& read, Found& found, int depth);
  std::optional<ir::Shape> through(const graph::Operator& op, const Reader& read, Found& found, int depth);
  std::optional<ir::Expr> element(graph::TensorId tensor, const ir::Indices& indices);

  graph::Graph& graph_;
  const ImportOptions& options_;
  std::vector<Fact> facts_;
  size_t operators_seen_ = 0;
};

/// An integer as `index` arithmetic on symbols, if it is such.
std::optional<ir::Expr> as_extent(const ir::Expr& value);

}  // namespace weft::onnx
