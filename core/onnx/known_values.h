#pragma once

#include <map>
#include <set>

#include "graph/graph.h"

namespace weft::onnx {

/// What a tensor's values follow from. Each includes those before it.
enum class Dependence : uint8_t { constants, shapes, data };

/// Finds the values of tensors while their graph is being built, from the operators' compute definitions. So every
/// operator can take part in arithmetic on shapes, and none needs a second meaning for it.
class KnownValues {
 public:
  KnownValues(graph::Graph& graph, const std::map<std::string, graph::Array>& data) : graph_(graph), data_(data) {}

  Dependence dependence(graph::TensorId tensor);
  /// Says that a constant was read from a shape.
  void mark_as_shape(graph::TensorId tensor);
  /// The elements of a short tensor as expressions of symbols, if they can be found. Inputs that they depend on are
  /// bound to their data. If data is all that is lacking, this throws `ErrorKind::unsupported` and asks for it.
  std::optional<std::vector<ir::Expr>> elements(graph::TensorId tensor);

 private:
  struct Fact {
    Dependence dependence = Dependence::constants;
    graph::OperatorId producer = -1;
    bool examined = false;
    graph::ConstantPtr recipe;                      ///< If no symbol takes part.
    std::optional<std::vector<ir::Expr>> elements;  ///< If one does.
    std::set<std::string> lacking;                  ///< The inputs whose data would give its values, if any would.
  };

  void catch_up();
  void examine(graph::TensorId tensor);
  void bind(graph::TensorId input);
  void derive(const graph::Operator& op);
  std::optional<ir::Expr> element(graph::TensorId tensor, const ir::Indices& indices);

  graph::Graph& graph_;
  const std::map<std::string, graph::Array>& data_;
  std::vector<Fact> facts_;
  size_t operators_seen_ = 0;
};

/// An integer as `index` arithmetic on symbols, if it is such.
std::optional<ir::Expr> as_extent(const ir::Expr& value);

}  // namespace weft::onnx
