#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"

// A choice point is a place where a stage could go either way, both ways are right, and only a measurement can say
// which is faster. The stage makes its own guess, which the tuner or the user may overrule.

namespace weft::graph {

struct ChoicePoint {
  std::string kind;    ///< What is done if it is on, such as "merge_siblings" or "fuse".
  std::string tensor;  ///< Where. With `kind`, it identifies the point.
  bool on = false;
  std::string work;           ///< The operator and its shape, which repeats of a layer have in common.
  std::vector<NodeId> nodes;  ///< The model's nodes that it bears on.
};

/// Whether points are on or off, by their kind and then by their tensor.
using ChoiceMap = std::map<std::string, std::map<std::string, bool>>;

/// Answers a stage's questions, and records them.
class Chooser {
 public:
  explicit Chooser(ChoiceMap overrides = {}) : overrides_(std::move(overrides)) {}

  /// Whether to do `kind` at the result of `op`: `by_default`, unless that is overruled. Ask only where both answers
  /// give the right result. A point that is asked about again keeps its first answer.
  bool choose(const std::string& kind, const Graph& graph, const Operator& op, bool by_default);

  const std::vector<ChoicePoint>& points() const { return points_; }

 private:
  ChoiceMap overrides_;
  ChoiceMap answers_;
  std::vector<ChoicePoint> points_;
};

/// What `choices` says of a point, if anything.
std::optional<bool> find_choice(const ChoiceMap& choices, const std::string& kind, const std::string& tensor);

}  // namespace weft::graph
