#pragma once

#include <map>
#include <unordered_map>

#include "plan/build.h"

namespace weft::plan {

/// Lays out constants, equal ones once. It compares stored values and recipes, and runs no recipe.
class WeightTable {
 public:
  /// The constant's offset in bytes.
  int64_t add(const graph::ConstantPtr& constant, bool looked_up = false);

  const std::vector<Weight>& weights() const { return weights_; }
  int64_t bytes() const { return bytes_; }

 private:
  /// The first constant seen that equals this one.
  const graph::Constant* representative(const graph::ConstantPtr& constant);
  bool equal(const graph::Constant& left, const graph::Constant& right);

  std::map<graph::ConstantPtr, const graph::Constant*> representatives_;
  std::unordered_map<size_t, std::vector<const graph::Constant*>> by_hash_;
  std::map<const graph::Constant*, size_t> places_;  ///< Among `weights_`.
  std::vector<Weight> weights_;
  int64_t bytes_ = 0;
};

/// The bindings of a program that was lowered for `from`, with its weights made from the constants of `to`, which has
/// the same key. Nothing if a weight is not a recipe over the constants of `from` alone.
std::optional<std::vector<schedule::BufferSource>> transfer(std::vector<schedule::BufferSource> bindings,
                                                            const schedule::Workload& from,
                                                            const schedule::Workload& to);

}  // namespace weft::plan
