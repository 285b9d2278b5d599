#pragma once

#include <map>
#include <optional>

#include "plan/arena.h"
#include "plan/assembler.h"

namespace weft::plan {

/// A group's program. Groups with one key share their kernels.
struct Lowered {
  std::shared_ptr<const std::vector<EmittedKernel>> kernels;
  std::vector<schedule::BufferSource> bindings;
};

/// Turns the groups, in order, into launches, and the controls between them into steps. Until `finish`, an arena
/// buffer's base is the number of its storage.
class Planner {
 public:
  Planner(const graph::Graph& graph, const fusion::Partition& partition, const Target& target);

  void add_group(fusion::GroupId group, const schedule::Workload& workload, const Lowered& program);
  Build finish() &&;

 private:
  /// Memory that holds a tensor and its slices.
  struct Home {
    runtime::Space space = runtime::Space::arena;
    int64_t base = 0;
    size_t storage = 0;   ///< A port's has no bytes, and only lists its writers.
    ir::Expr offset = 0;  ///< In bytes. In a loop, it may follow the iteration.
  };

  struct Place {
    runtime::BufferId buffer = 0;
    std::optional<size_t> storage;  ///< None for a weight.
    graph::TensorId slice = -1;     ///< The tensor, if it is only a part of that storage.
  };

  /// A loop or a side of a branch whose end is still to come.
  struct Open {
    size_t step = 0;    ///< The one that will jump to its end.
    int32_t start = 0;  ///< In the order.
  };

  // Memory and launches: planner.cpp.
  ir::Expr span_bytes(graph::TensorId tensor) const;
  size_t add_storage(const ir::Expr& bytes);
  Home new_home(const ir::Expr& bytes);
  void add_ports(const std::vector<graph::Port>& ports, runtime::Space space, std::vector<runtime::Port>& described);
  const Home& home_of(graph::TensorId root);
  Place place_at(const Home& home, const ir::Expr& offset, const ir::Expr& bytes);
  Place locate(const schedule::BufferSource& binding, const schedule::Workload& workload);
  std::vector<Resident> residents() const;
  void record_use(const Place& place, bool written, int32_t user, std::vector<int32_t>& dependencies);

  // Control flow: control.cpp.
  void place_moves();
  Home destination_of(graph::BlockId block);
  void advance_to(graph::BlockId block);
  void end_launches();
  int32_t add_step(runtime::Step step);
  void add_control(graph::BlockId block);
  void add_move(graph::BlockId block);
  void open_loop(graph::BlockId block);
  void close_loop();
  Place whole(graph::TensorId tensor);
  std::vector<int32_t> numbers_of(const std::vector<ir::Expr>& symbols) const;

  const graph::Graph& graph_;
  const fusion::Partition& partition_;
  Assembler assembler_;
  runtime::Plan plan_;
  runtime::Variant variant_;
  Order order_;
  std::vector<Storage> storages_;
  std::vector<int32_t> group_ends_;  ///< Where each group ends in the order.
  std::map<graph::TensorId, Home> homes_;
  std::map<graph::TensorId, std::vector<int32_t>> slice_writers_;

  graph::Regions regions_;
  graph::BlockId block_ = 0;
  std::multimap<graph::BlockId, const graph::Requirement*> requirements_;
  std::set<graph::BlockId> in_place_;  ///< The moves whose source is computed where they would copy it.
  std::vector<Open> open_;
  int32_t stepped_ = 0;  ///< The launches that steps cover.
  int32_t start_ = 0;    ///< Where the others begin in the order.
  std::string title_;    ///< Of the last control.
};

}  // namespace weft::plan
