#pragma once

#include "schedule/workload.h"

namespace weft::schedule {

/// A workload's prologue as expressions, and its epilogue as statements. Both address a buffer for each input and
/// output, which has the tensor's own dimensions.
class Fused {
 public:
  explicit Fused(const Workload& workload);

  const std::map<graph::TensorId, ir::Buffer>& buffers() const { return buffers_; }

  /// An element of an input, of a prologue or of the anchor's result, in its arithmetic type.
  ir::Expr read(graph::TensorId tensor, const ir::Indices& indices) const;

  /// What each later stage of a chain reads, in order, and how to compute it. `read` loads these, so a kernel that
  /// needs them must run after their packs. One that the group also stores has its buffer among `buffers`.
  std::vector<script::Pack> link_packs() const;

  /// Whether all that `value` loads from global memory is a weight.
  bool is_constant(const ir::Expr& value) const;

  /// Whether the epilogue takes a pair of the anchor's elements (pairs.h), at the indices of the first.
  bool takes_pairs() const;

  /// Sees each value that the epilogue takes from outside, in a fixed order, and returns what to use for it.
  using SideInput = std::function<ir::Expr(const ir::Expr& value)>;
  /// Appends what takes `value`, the anchor's result at `indices`, through the epilogue and into memory. Returns
  /// what that has become in each of the epilogue's tensors.
  std::map<graph::TensorId, ir::Expr> write(const ir::Indices& indices, const ir::Expr& value, ir::Block& block,
                                            const SideInput& side = {}) const;

 private:
  ir::Expr computed(const graph::Operator& op, const ir::Indices& indices) const;

  const Workload& workload_;
  std::map<graph::TensorId, ir::Buffer> buffers_;
  std::map<graph::TensorId, ir::Buffer> links_;
  std::map<graph::TensorId, const graph::Operator*> producers_;
};

/// `value` as one variable, after lets for it and for its parts that are used twice.
ir::Expr named(const std::string& name, const ir::Expr& value, ir::Block& block);

}  // namespace weft::schedule
