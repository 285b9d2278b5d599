#pragma once

#include <deque>

#include "graph/builder.h"

namespace weft::passes {

using graph::Graph;
using graph::Operator;
using graph::TensorId;

/// One sweep over a graph, producers first, in which a rule may replace each operator in turn.
///
/// A rule only ever adds operators, so it cannot harm other readers of what it matched. What nothing reads afterwards
/// is removed, and its nodes pass to the operators and the history entry of the replacement that caused that.
class Rewriter {
 public:
  using Rule = std::function<void(Rewriter&, const Operator&)>;
  static void sweep(Graph& graph, std::string pass, const Rule& rule);

  /// Valid until the next tensor is added.
  const graph::Tensor& operator[](TensorId id) const { return graph_[id]; }
  /// The graph, of which only the tensors may be read during a sweep.
  const Graph& tensors() const { return graph_; }
  /// As rewritten so far. Null for inputs, constants, and what the present rule has built.
  const Operator* producer(TensorId id) const;
  /// The producer, if it is of that kind.
  template <class Kind>
  const Operator* producer_as(TensorId id) const {
    const Operator* op = producer(id);
    return op != nullptr && op->as<Kind>() != nullptr ? op : nullptr;
  }
  /// The live operators that read it, plus the outputs that it is.
  int uses(TensorId id) const { return uses_[id]; }

  /// Adds operators before the present one, with its origins, and names their results after its own.
  graph::Builder& build();
  /// Turns what was built last into a constant, if it reads only constants and has a fixed shape.
  TensorId fold(TensorId id);

  /// The present operator's result is `result`. One that was built last takes over the old tensor, name and type.
  void replace(TensorId result, std::string description);
  /// Puts `op`, which has the same output, in the present operator's place. Without a description, it leaves no record.
  void redefine(Operator op, std::string description);

 private:
  struct Entry {
    Operator op;
    int change = -1;  ///< The history entry that made it.
  };

  Rewriter(Graph& graph, std::string pass);
  void visit(Operator op, const Rule& rule);
  void record(std::string description);
  void add_uses(std::vector<TensorId> tensors, int count);
  /// The nodes of dead operators, by the history entry that is the cause, or -1.
  using Absorbed = std::unordered_map<int, std::vector<graph::NodeId>>;
  Absorbed absorb_dead();
  void finish();

  Graph& graph_;  ///< During a sweep, its `operators` are only those that the present rule has built.
  std::string pass_;
  std::optional<graph::Builder> builder_;
  std::deque<Entry> done_;

  // For each tensor.
  std::vector<const Operator*> producers_;
  std::vector<int> uses_;
  std::vector<TensorId> aliases_;
  std::vector<int> released_by_;  ///< The history entry that last took a reader from it, or -1.

  const Operator* present_ = nullptr;
  bool building_ = false;
  bool replaced_ = false;
  int change_ = -1;
};

}  // namespace weft::passes
