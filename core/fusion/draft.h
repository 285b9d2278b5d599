#pragma once

#include "fusion/partition.h"

// What the steps of `partition` share.

namespace weft::fusion {

class Offers;

/// The most nodes that a fused kernel's index may have, written out as a tree. An operator that mentions an axis twice
/// doubles the index that it is read at, so a chain of them would take exponential time to compile.
inline constexpr uint32_t largest_index = 1000;

/// Why a tensor goes through memory.
struct Reason {
  std::string text;
  bool forcible = false;
};

struct TensorDecisions {
  std::optional<Reason> stored;
  bool channels_last = false;
  bool padded = false;                   ///< Its rows are padded for a strided loader.
  graph::OperatorId concatenation = -1;  ///< The one that it is written into.
};

struct OperatorDecisions {
  /// The anchor of the group that computes it once. It is -1 for a prologue, and for a concatenation in place.
  graph::OperatorId anchor = -1;
  std::string refusal;  ///< Why it is not in the epilogue of the anchor before it.
  bool in_place = false;
  bool is_early = false;  ///< It belongs to an earlier stage of a chain, whose last stage is `anchor`.
};

class Draft {
 public:
  Draft(const graph::Graph& graph, const Overrides& overrides);

  const graph::Graph& graph;
  const graph::Uses uses;
  const Overrides& overrides;
  graph::Chooser chooser;

  TensorDecisions& tensor(graph::TensorId id) { return tensors_[static_cast<size_t>(id)]; }
  const TensorDecisions& tensor(graph::TensorId id) const { return tensors_[static_cast<size_t>(id)]; }
  OperatorDecisions& decisions(graph::OperatorId id) { return operators_[static_cast<size_t>(id)]; }
  const OperatorDecisions& decisions(graph::OperatorId id) const { return operators_[static_cast<size_t>(id)]; }

  graph::OperatorId operator_count() const { return static_cast<graph::OperatorId>(operators_.size()); }
  const graph::Operator& op(graph::OperatorId id) const { return graph.operators[static_cast<size_t>(id)]; }
  graph::OperatorId producer(graph::TensorId id) const { return uses.producer[static_cast<size_t>(id)]; }
  const std::vector<graph::OperatorId>& readers(graph::TensorId id) const {
    return uses.readers[static_cast<size_t>(id)];
  }
  bool is_output(graph::TensorId id) const { return uses.is_output[static_cast<size_t>(id)]; }
  /// Whether Weft, and not the caller or the model, decides where the tensor lies.
  bool is_internal(graph::TensorId id) const { return producer(id) >= 0 && !is_output(id); }
  bool is_view(graph::TensorId id) const { return producer(id) >= 0 && op(producer(id)).traits().view; }
  /// Whether it is best computed by each kernel that reads it: a view, or dequantised codes.
  bool is_free(graph::TensorId id) const;

  /// Keeps the first reason that is binding. Returns false where the user or the tuner has overruled a forcible one.
  bool store(graph::TensorId id, Reason reason);

  /// "`name`", and "the matmul that gives `name`".
  std::string quoted(graph::TensorId id) const;
  std::string described(graph::OperatorId id) const;

 private:
  std::vector<TensorDecisions> tensors_;
  std::vector<OperatorDecisions> operators_;
};

// The steps, in order.

/// Keeps the activations around convolutions channels-last.
void choose_dimension_orders(Draft& draft);
/// Gives each anchor the consumers that can be computed from its result, element by element.
void grow_epilogues(Draft& draft, const Target& target);
/// Lets the producers of a concatenation write into its slices.
void place_concatenations(Draft& draft);
/// Stores what an anchor's best template cannot take as a prologue.
void serve_loaders(Draft& draft, const Target& target, Offers& offers);
/// Gives back the views that end an epilogue, and stores what leaves each group.
void close_epilogues(Draft& draft);
/// Computes each remaining operator where it is read, or makes it the anchor of a group.
void place_producers(Draft& draft);
/// Makes one group of those that can keep the tensor between them on the chip.
void join_chains(Draft& draft, const Target& target, Offers& offers);

/// The operand's tensor, then each that it is a view of, with the place at which a loader would read it.
std::vector<std::pair<graph::TensorId, ir::Indices>> views_of(const Draft& draft, const graph::FormOperand& operand);

/// Where a tensor lies if it is stored, by the decisions so far.
Layout layout_of(const Draft& draft, graph::TensorId tensor);

}  // namespace weft::fusion
