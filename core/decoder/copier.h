#pragma once

#include <map>
#include <unordered_map>

#include "graph/builder.h"

namespace weft::decoder {

/// Copies operators from one graph to another, with other extents in place of some symbols.
class Copier {
 public:
  Copier(graph::Builder& builder, const graph::Graph& from, std::map<std::string, ir::Expr> symbols)
      : builder_(builder), from_(from), symbols_(std::move(symbols)) {}

  bool has(graph::TensorId tensor) const { return copies_.contains(tensor) || from_[tensor].constant; }
  /// The copy of a constant, or of a tensor that was bound or copied.
  graph::TensorId operator[](graph::TensorId tensor);
  void bind(graph::TensorId tensor, graph::TensorId copy) { copies_[tensor] = copy; }
  void copy(const graph::Operator& op);
  ir::Shape shape_of(graph::TensorId tensor);

 private:
  ir::Expr convert(const ir::Expr& expr);

  graph::Builder& builder_;
  const graph::Graph& from_;
  std::map<std::string, ir::Expr> symbols_;
  std::unordered_map<graph::TensorId, graph::TensorId> copies_;
  std::unordered_map<ir::Expr, ir::Expr, ir::ExprHash> variables_;
};

}  // namespace weft::decoder
