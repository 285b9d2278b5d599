#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <unordered_map>
#include <utility>

#include "fusion/draft.h"
#include "fusion/view.h"
#include "graph/quantiser.h"
#include "graph/ranges.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"

namespace weft::fusion {
namespace {

using graph::Operator;
using graph::OperatorId;
using graph::TensorId;

/// Beyond this, compiling a kernel takes longer than it is worth.
constexpr int longest_epilogue = 48;

/// The last anchor that a tensor waits for: the one with the longest chain of anchors behind it. An operator may join
/// only that one's group, so groups form no cycle, and a short branch stays free to run beside a long one.
struct Level {
  int depth = 0;
  OperatorId anchor = -1;
  auto operator<=>(const Level&) const = default;
};

class Epilogues {
 public:
  Epilogues(Draft& draft, bool gpu) : draft_(draft), gpu_(gpu), levels_(draft.graph.tensors.size()) {}

  void add(OperatorId id) {
    const Operator& op = draft_.op(id);
    Level last;
    for (const TensorId input : op.inputs) {
      // The host acts between blocks, so no kernel spans two.
      const OperatorId anchor = level(input).anchor;
      if (anchor >= 0 && draft_.op(anchor).block == op.block) last = std::max(last, level(input));
    }
    if (const OperatorId source = yielder_of(id); source >= 0) {
      level(op.output) = level(draft_.op(source).output);
      draft_.decisions(id).anchor = source;
      return;
    }
    if (!op.injective()) {
      level(op.output) = {last.depth + 1, id};
      draft_.decisions(id).anchor = id;
      places_[op.output] = ir::simplify(ir::axes_of(draft_.graph[op.output].shape));
      return;
    }
    level(op.output) = last;
    if (last.anchor >= 0) draft_.decisions(id).refusal = join(id, last.anchor);
  }

 private:
  Level& level(TensorId tensor) { return levels_[static_cast<size_t>(tensor)]; }

  /// Whether `tensor`, or what it is a view of, has a use besides the one that leads to its range.
  bool has_other_use(TensorId tensor) const {
    for (; draft_.readers(tensor).size() == 1; tensor = draft_.op(draft_.producer(tensor)).inputs[0]) {
      if (!draft_.is_view(tensor)) return false;
    }
    return true;
  }

  /// The anchor whose kernel takes this step from a tensor of its epilogue to a scale and a zero point, or -1. On a GPU
  /// any kernel can, since it only has to watch the values that pass.
  OperatorId range_finder_of(OperatorId id) {
    const Operator& op = draft_.op(id);
    const TensorId input = op.inputs[0];
    const OperatorId anchor = level(input).anchor;
    if (!gpu_ || anchor < 0 || draft_.op(anchor).block != op.block || is_split(input)) return -1;
    const auto begins = [&] {
      const std::vector<OperatorId>& readers = draft_.readers(op.output);
      return places_.contains(input) && has_other_use(input) && !draft_.op(anchor).traits().procedure &&
             !draft_.tensor(op.output).stored && readers.size() == 1 &&
             graph::is_range_parameters(draft_.op(readers[0])) && !yielders_.contains(anchor) &&
             draft_.chooser.choose(fuse_choice, draft_.graph, op, true);
    };
    const bool continues = range_steps_.contains(input) && op.inputs.size() == 1 &&
                           (graph::is_range_parameters(op) || graph::is_quantiser(draft_.graph, op));
    if (graph::is_partial_range(op) ? !begins() : !continues) return -1;
    yielders_.insert(anchor);
    range_steps_.insert(op.output);
    return anchor;
  }

  /// The anchor whose templates compute this operator on their way, or -1. Either the operator follows it directly and
  /// shares an input with it, or it reads a tensor of its epilogue that has the order of its result.
  OperatorId yielder_of(OperatorId id) {
    const Operator& op = draft_.op(id);
    if (id == 0 || op.inputs.empty() || draft_.overrides.split_all) return -1;
    if (const OperatorId finder = range_finder_of(id); finder >= 0 || op.injective()) return finder;
    const auto yields = [&](OperatorId anchor) {
      return draft_.op(anchor).block == op.block && graph::yield(draft_.graph, draft_.op(anchor), op) &&
             yielders_.insert(anchor).second;
    };
    const TensorId input = op.inputs[0];
    if (std::ranges::count(draft_.op(id - 1).inputs, input) > 0 && yields(id - 1)) return id - 1;
    const auto place = places_.find(input);
    if (place == places_.end() || is_split(input)) return -1;
    const OperatorId anchor = level(input).anchor;
    const ir::Shape& result = draft_.graph[draft_.op(anchor).output].shape;
    const auto keeps_order = [&] {
      return ir::provably_equal(ir::element_count(draft_.graph[input].shape), ir::element_count(result)) &&
             ir::provably_equal(ir::flatten(place->second, draft_.graph[input].shape),
                                ir::flatten(ir::axes_of(result), result));
    };
    if (gated_.contains(anchor) || !graph::yield(draft_.graph, draft_.op(anchor), op) || !keeps_order() ||
        !yields(anchor))
      return -1;
    summed_.insert(anchor);
    if (draft_.readers(input).size() == 1) {
      draft_.store(input, {draft_.quoted(input) + " is stored, because only some schedules sum it on their way."});
    }
    return anchor;
  }

  /// Returns why not, if the operator cannot join.
  std::string join(OperatorId id, OperatorId anchor) {
    const Operator& op = draft_.op(id);
    const auto* map = op.as<graph::IndexMap>();
    if (!summed_.contains(anchor) && takes_gated_half(op, anchor)) {
      gated_.insert(anchor);
      places_[op.output] = ir::simplify(ir::axes_of(draft_.graph[op.output].shape));
      draft_.decisions(id).anchor = anchor;
      return "";
    }
    if (map ? !map->inverse : !op.traits().elementwise)
      return "it is neither elementwise nor a one-to-one rearrangement";
    if (lengths_[anchor] >= longest_epilogue)
      return fmt::format("the epilogue already has {} operators", longest_epilogue);

    std::optional<ir::Indices> place;
    for (const TensorId input : op.inputs) {
      if (level(input).anchor != anchor) continue;
      const auto found = places_.find(input);
      if (found == places_.end() || is_split(input)) {
        return fmt::format("it needs {}, which is ready only after that kernel", draft_.quoted(input));
      }
      const ir::Shape& shape = draft_.graph[input].shape;
      if (!map && !ir::provably_equal(shape, draft_.graph[op.output].shape)) {
        return fmt::format("it broadcasts {} from {} to {}", draft_.quoted(input), ir::to_string(shape),
                           ir::to_string(draft_.graph[op.output].shape));
      }
      if (place && *place != found->second) return "it combines elements from different places of the result";
      place = found->second;
    }
    ir::Indices result = place.value_or(ir::Indices{});
    if (map && map->inverse) {
      const ir::Indices source = std::exchange(result, {});
      for (const ir::Expr& index : *map->inverse) result.push_back(ir::simplify(ir::at(index, source)));
      if (std::ranges::any_of(result, [](const ir::Expr& index) { return index->size > largest_index / 4; })) {
        return "its index arithmetic would be too long";
      }
    }
    places_[op.output] = std::move(result);
    draft_.decisions(id).anchor = anchor;
    ++lengths_[anchor];
    return "";
  }

  /// Whether `op` takes one half of a matmul's columns, and arithmetic follows on both halves and on nothing else.
  /// A GPU thread can hold a column of each, if packing the weights puts them side by side.
  bool takes_gated_half(const Operator& op, OperatorId anchor) const {
    const Operator& product = draft_.op(anchor);
    if (!gpu_ || !product.traits().permutes_columns || !draft_.graph[product.inputs[1]].constant ||
        !half_taken(draft_.graph, op))
      return false;
    const TensorId whole = op.inputs[0];
    const std::vector<OperatorId>& halves = draft_.readers(whole);
    const auto is_gated = [&](OperatorId id) {
      const std::vector<OperatorId>& readers = draft_.readers(draft_.op(id).output);
      return half_taken(draft_.graph, draft_.op(id)) && !readers.empty() &&
             draft_.op(readers.front()).traits().elementwise;
    };
    const auto place = places_.find(whole);
    return place != places_.end() && place->second == places_.at(product.output) && !draft_.tensor(whole).stored &&
           ir::provably_equal(draft_.graph[whole].shape, draft_.graph[product.output].shape) && halves.size() == 2 &&
           std::all_of(halves.begin(), halves.end(), is_gated);
  }

  bool is_split(TensorId tensor) const {
    return draft_.overrides.split_all || draft_.overrides.split.contains(draft_.graph[tensor].name);
  }

  Draft& draft_;
  bool gpu_;
  std::vector<Level> levels_;
  /// Of each tensor in an epilogue: the element that an element of the anchor's result becomes.
  std::unordered_map<TensorId, ir::Indices> places_;
  std::unordered_map<OperatorId, int> lengths_;
  /// Gating permutes a matmul's columns, so no anchor is both gated and has its epilogue summed.
  std::set<OperatorId> gated_;
  std::set<OperatorId> summed_;
  std::set<OperatorId> yielders_;  ///< A group has one statistic at most.
  std::set<TensorId> range_steps_;
};

/// Why `reader` is not in the group of `anchor`, whose result it reads.
std::string separation(const Draft& draft, OperatorId anchor, OperatorId reader) {
  // A view costs nothing, so the cause lies with what reads it.
  for (TensorId result = draft.op(reader).output; draft.is_view(result) && !draft.tensor(result).stored;
       result = draft.op(reader).output) {
    const OperatorId next = draft.readers(result).front();
    if (draft.op(next).injective() && !draft.is_view(draft.op(next).output) && !draft.decisions(reader).refusal.empty())
      break;
    reader = next;
  }
  const OperatorDecisions& decisions = draft.decisions(reader);
  if (decisions.anchor == reader) {
    return fmt::format("{} reduces over it, and so cannot be an epilogue of that kernel", draft.described(reader));
  }
  if (decisions.anchor >= 0 && decisions.anchor != anchor) {
    return fmt::format("{} reads it, and is fused into {}, which finishes later", draft.described(reader),
                       draft.described(decisions.anchor));
  }
  return fmt::format("{} reads it, and cannot be fused into that kernel: {}", draft.described(reader),
                     decisions.refusal.empty() ? "it runs in a later kernel" : decisions.refusal);
}

}  // namespace

void grow_epilogues(Draft& draft, const Target& target) {
  Epilogues epilogues(draft, target.is_gpu());
  for (OperatorId id = 0; id < draft.operator_count(); ++id) epilogues.add(id);
  for (OperatorId id = 0; id < draft.operator_count(); ++id) {
    // Inputs and integer sums are the same under every schedule, so a check can compute what follows from them again.
    const OperatorId anchor = draft.decisions(id).anchor;
    const auto is_given = [&](TensorId input) { return draft.producer(input) < 0; };
    const bool exact = anchor >= 0 ? draft.op(anchor).body->type == DType::i32
                                   : draft.graph.controls.empty() && std::ranges::all_of(draft.op(id).inputs, is_given);
    if (exact || !graph::is_quantiser(draft.graph, draft.op(id))) continue;
    const TensorId codes = draft.op(id).output;
    draft.store(codes, {draft.quoted(codes) + " is quantised, so it is stored: verification needs to see how values "
                                              "halfway between two codes were rounded."});
  }
}

void close_epilogues(Draft& draft) {
  for (OperatorId id = draft.operator_count(); id-- > 0;) {
    const OperatorId anchor = draft.decisions(id).anchor;
    if (anchor < 0) continue;
    const TensorId result = draft.op(id).output;
    const std::vector<OperatorId>& readers = draft.readers(result);
    const auto inside = [&](OperatorId reader) { return draft.decisions(reader).anchor == anchor; };
    if (draft.is_free(result) && !draft.tensor(result).stored && std::none_of(readers.begin(), readers.end(), inside)) {
      draft.decisions(id).anchor = -1;
    } else if (const auto outside = std::find_if_not(readers.begin(), readers.end(), inside);
               outside != readers.end()) {
      draft.store(result, {fmt::format("{} is stored by the {}'s kernel, because {}.", draft.quoted(result),
                                       draft.op(anchor).label, separation(draft, anchor, *outside))});
    }
  }
}

}  // namespace weft::fusion
