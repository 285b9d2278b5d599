#pragma once

#include "onnx/model.h"

// The rules that a model must keep whatever its operators mean.

namespace weft::onnx {

/// Puts producers first, keeping the file's order where that allows, and returns the names that the body reads and
/// does not define. A cycle, or a name defined twice, is `invalid`.
std::vector<std::string> sort_nodes(Body& body);

/// Finds the local function that a node calls.
class Functions {
 public:
  explicit Functions(const Model& model);
  const Function* find(const Node& node) const;

 private:
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const Function*> by_name_;
};

/// Refuses recursion, and calls that nest too deeply or expand to too many nodes.
void check_calls(const Model& model);

/// The subgraphs among a node's attributes.
std::vector<const Body*> subgraphs_of(const Node& node);

}  // namespace weft::onnx
