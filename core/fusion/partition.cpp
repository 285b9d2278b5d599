#include "fusion/partition.h"

#include <algorithm>
#include <queue>

#include "fusion/draft.h"
#include "fusion/offers.h"
#include "support/error.h"

namespace weft::fusion {
namespace {

using graph::OperatorId;
using graph::TensorId;

/// The anchor and its epilogue; or, without a reduction, what leads up to the anchor. Views go unnamed.
/// The earlier stages of a chain come first.
std::string name_of(const Draft& draft, const Group& group) {
  constexpr size_t most_words = 4;
  const bool injective = draft.op(group.anchor).injective();
  std::string stages;
  std::vector<std::string> words;
  for (const Member& member : group.members) {
    const graph::Operator& op = draft.op(member.op);
    if (member.role == Role::prologue && !op.injective()) stages += op.label + "_";
    if (op.traits().view || member.role == Role::statistic || (member.role == Role::prologue && !injective)) continue;
    if (words.size() < most_words && (words.empty() || words.back() != op.label)) words.push_back(op.label);
  }
  std::string name = words.empty() ? draft.op(group.anchor).label : words[0];
  for (size_t i = 1; i < words.size(); ++i) name += "_" + words[i];
  return stages + name;
}

/// Completes a group from the operators that it alone computes.
Group gather(const Draft& draft, OperatorId anchor, const std::vector<OperatorId>& own) {
  Group group{.anchor = anchor};
  std::set<OperatorId> members(own.begin(), own.end());
  const auto is_own = [&](OperatorId id) { return id >= 0 && draft.decisions(id).anchor == anchor; };
  const auto is_read = [&](TensorId id) { return draft.producer(id) < 0 || draft.tensor(id).stored; };
  for (std::vector<OperatorId> open = own; !open.empty();) {
    const graph::Operator& op = draft.op(open.back());
    open.pop_back();
    for (const TensorId input : op.inputs) {
      if (!is_read(input) && members.insert(draft.producer(input)).second) open.push_back(draft.producer(input));
    }
  }
  std::set<TensorId> statistics;
  for (const OperatorId id : members) {
    const graph::Operator& op = draft.op(id);
    const bool is_late = is_own(id) && !draft.decisions(id).is_early;
    const bool is_statistic = id != anchor && is_late && (!op.injective() || statistics.contains(op.inputs[0]));
    if (is_statistic) statistics.insert(op.output);
    const Role own_role = id == anchor ? Role::anchor : is_statistic ? Role::statistic : Role::epilogue;
    group.members.push_back({id, is_late ? own_role : Role::prologue});
    for (const TensorId input : op.inputs) {
      const bool listed = std::find(group.inputs.begin(), group.inputs.end(), input) != group.inputs.end();
      if (is_read(input) && !is_own(draft.producer(input)) && !listed) group.inputs.push_back(input);
    }
    if (is_own(id) && draft.tensor(op.output).stored) group.outputs.push_back(op.output);
  }
  group.name = name_of(draft, group);
  return group;
}

/// The anchors of the groups that write a stored tensor, or its parts.
std::vector<OperatorId> writers_of(const Draft& draft, TensorId tensor) {
  std::vector<OperatorId> writers;
  for (std::vector<TensorId> open = {tensor}; !open.empty();) {
    const OperatorId producer = draft.producer(open.back());
    open.pop_back();
    if (producer < 0) continue;
    if (draft.decisions(producer).in_place) {
      open.insert(open.end(), draft.op(producer).inputs.rbegin(), draft.op(producer).inputs.rend());
    } else {
      writers.push_back(draft.decisions(producer).anchor);
    }
  }
  return writers;
}

/// Writers before readers, and otherwise in the model's order.
std::vector<Group> ordered_groups(const Draft& draft) {
  struct Pending {
    std::vector<OperatorId> own;
    Group group;
    std::vector<OperatorId> readers;
    int waiting = 0;
  };
  std::map<OperatorId, Pending> pending;
  for (OperatorId id = 0; id < draft.operator_count(); ++id) {
    if (draft.decisions(id).anchor >= 0) pending[draft.decisions(id).anchor].own.push_back(id);
  }
  std::priority_queue<OperatorId, std::vector<OperatorId>, std::greater<>> ready;
  for (auto& [anchor, entry] : pending) {
    entry.group = gather(draft, anchor, entry.own);
    for (const TensorId input : entry.group.inputs) {
      for (const OperatorId writer : writers_of(draft, input)) {
        pending.at(writer).readers.push_back(anchor);
        ++entry.waiting;
      }
    }
    if (entry.waiting == 0) ready.push(anchor);
  }
  std::vector<Group> groups;
  while (!ready.empty()) {
    Pending& next = pending.at(ready.top());
    ready.pop();
    groups.push_back(std::move(next.group));
    for (const OperatorId reader : next.readers) {
      if (--pending.at(reader).waiting == 0) ready.push(reader);
    }
  }
  ensure(groups.size() == pending.size(), "the fusion groups form a cycle");
  return groups;
}

std::vector<Boundary> boundaries_of(const Draft& draft, const std::vector<Group>& groups) {
  std::map<OperatorId, GroupId> by_anchor;
  std::map<TensorId, size_t> listed;
  std::vector<Boundary> boundaries;
  const auto boundary_at = [&](TensorId tensor) -> Boundary* {
    const std::optional<Reason>& reason = draft.tensor(tensor).stored;
    if (!reason) return nullptr;
    const auto [entry, added] = listed.emplace(tensor, boundaries.size());
    if (added) {
      boundaries.push_back({tensor, reason->text, reason->forcible});
      for (const OperatorId writer : writers_of(draft, tensor))
        boundaries.back().writers.push_back(by_anchor.at(writer));
    }
    return &boundaries[entry->second];
  };
  for (const Group& group : groups) {
    const auto id = static_cast<GroupId>(by_anchor.size());
    by_anchor[group.anchor] = id;
    for (const TensorId input : group.inputs) {
      if (Boundary* boundary = boundary_at(input)) boundary->readers.push_back(id);
    }
  }
  // What only the host reads has no group among its readers.
  for (const graph::Control& control : draft.graph.controls) {
    if (const TensorId* source = control.source()) boundary_at(*source);
  }
  return boundaries;
}

}  // namespace

Partition partition(const graph::Graph& graph, const Target& target, const script::Registry& registry,
                    const Overrides& overrides) {
  Draft draft(graph, overrides);
  Offers offers(graph, target, registry);
  choose_dimension_orders(draft);
  grow_epilogues(draft, target);
  place_concatenations(draft);
  serve_loaders(draft, target, offers);
  close_epilogues(draft);
  place_producers(draft);
  join_chains(draft, target, offers);

  Partition result;
  result.choice_points = draft.chooser.points();
  result.groups = ordered_groups(draft);
  result.boundaries = boundaries_of(draft, result.groups);
  for (const graph::Port& input : graph.inputs) result.layouts[input.tensor] = layout_of(draft, input.tensor);
  for (const graph::Control& control : graph.controls) {
    if (const auto* move = control.as<graph::Move>()) result.layouts[move->to] = layout_of(draft, move->to);
  }
  for (OperatorId id = 0; id < draft.operator_count(); ++id) {
    const TensorId output = draft.op(id).output;
    if (draft.tensor(output).stored) result.layouts[output] = layout_of(draft, output);
    if (draft.decisions(id).in_place) result.in_place.push_back(id);
  }
  return result;
}

}  // namespace weft::fusion
