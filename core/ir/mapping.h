#pragma once

#include "ir/expr.h"

namespace weft::ir {

/// Says which worker does which tasks of a grid of tasks, and in what order. Every task has exactly one worker.
class TaskMapping {
 public:
  /// One task for each of as many workers.
  static TaskMapping spatial(std::vector<int64_t> shape);
  /// All tasks for one worker.
  static TaskMapping repeat(std::vector<int64_t> shape);
  /// Worker `w` is outer worker `w / inner.workers()` and inner worker `w % inner.workers()`, and its tasks are
  /// `outer_task * inner.shape() + inner_task`. Both have one rank.
  friend TaskMapping operator*(TaskMapping outer, const TaskMapping& inner);

  size_t rank() const { return factors_.front().shape.size(); }
  std::vector<int64_t> shape() const;
  int64_t workers() const;
  /// How many tasks each worker has.
  int64_t slots() const;

  /// The extents of the loops in which a worker runs through its tasks, outermost first. None is 1.
  std::vector<int64_t> loops() const;
  /// The task of `worker` when those loops stand at `counters`.
  Indices task(const Expr& worker, const Indices& counters) const;
  /// The worker of each task, row-major.
  std::vector<int32_t> owners() const;

  /// As "repeat(2, 1) * spatial(4, 32)".
  std::string to_string() const;

 private:
  struct Factor {
    bool spatial = false;
    std::vector<int64_t> shape;
  };

  explicit TaskMapping(Factor factor);
  int64_t count(bool spatial) const;

  std::vector<Factor> factors_;  ///< Outermost first.
};

}  // namespace weft::ir
