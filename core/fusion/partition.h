#pragma once

#include <set>

#include "graph/choices.h"
#include "script/registry.h"

namespace weft::fusion {

using GroupId = int32_t;

enum class Role : uint8_t {
  prologue,   ///< Computed where it is read.
  anchor,     ///< Decides the schedule. In a group without reductions, it is the last operator.
  epilogue,   ///< Computed from the anchor's result before that is stored.
  statistic,  ///< A reduction that the anchor's templates make anyway. It is stored beside the result.
};

struct Member {
  graph::OperatorId op = -1;
  Role role = Role::prologue;
};

/// Operators that run as one kernel. A cheap prologue may be a member of several groups.
struct Group {
  std::string name;             ///< From what it computes: "matmul_add_gelu". An identifier, and not unique.
  std::vector<Member> members;  ///< Producers first.
  graph::OperatorId anchor = -1;
  std::vector<graph::TensorId> inputs;  ///< Stored tensors and constants.
  std::vector<graph::TensorId> outputs;
};

/// A tensor that goes through memory from one group to others.
struct Boundary {
  graph::TensorId tensor = -1;
  std::string reason;     ///< A sentence with the facts.
  bool forcible = false;  ///< Fusing is legal, and was judged unprofitable.
  std::vector<GroupId> writers;
  std::vector<GroupId> readers;
};

/// Where a stored tensor lies, in elements. The graph's inputs and outputs are row-major, each its own storage.
struct Layout {
  graph::TensorId storage = -1;  ///< Itself, or the concatenation that it is a slice of.
  ir::Expr offset = 0;           ///< A multiple of 16 bytes.
  std::vector<ir::Expr> strides;
  ir::Expr span;  ///< From its first element to past its last, padding included.
};

/// The kind of choice point at which a tensor is computed where it is read, or else stored.
inline constexpr const char* fuse_choice = "fuse";

/// The user's decisions, by tensor name.
struct Overrides {
  std::set<std::string> split;  ///< Store these.
  std::set<std::string> fuse;   ///< Do not store these, where that is legal.
  bool split_all = false;       ///< Give every operator but a view a kernel of its own.
  /// Lays out tensors between 1-D convolutions as the first release did, which gives its kernels' keys again.
  bool row_major_signals = false;
  graph::ChoiceMap choices;  ///< `split` and `fuse` outrank these.
};

struct Partition {
  std::vector<Group> groups;  ///< In an order that can run.
  std::vector<Boundary> boundaries;
  std::map<graph::TensorId, Layout> layouts;  ///< Of the inputs and every stored tensor; not of constants.
  std::vector<graph::OperatorId> in_place;    ///< Concatenations whose producers write into them; in no group.
  std::vector<graph::ChoicePoint> choice_points;
};

/// Takes a graph that `passes::run` returned.
Partition partition(const graph::Graph& graph, const Target& target, const script::Registry& registry,
                    const Overrides& overrides = {});

}  // namespace weft::fusion
