// Decides which groups join into chains (chain.h).

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "fusion/chain.h"
#include "fusion/draft.h"
#include "fusion/offers.h"
#include "fusion/view.h"
#include "ir/rewrite.h"
#include "ir/shape.h"

namespace weft::fusion {
namespace {

using graph::OperatorId;
using graph::TensorId;
using Stages = std::vector<OperatorId>;

/// The estimates are fitted to this generation. Elsewhere, only tuning turns a chain on.
constexpr int64_t measured_capability = 90;
/// A chain is the default if it is estimated at less than this share of its stages' own kernels.
constexpr double safe_share = 0.85;
/// It must also save this many microseconds. Estimates of the smallest kernels err by nearly as much.
constexpr double safe_gain = 0.8;
/// If the first stage alone would move fewer bytes, the estimates have not been checked against times.
constexpr double fewest_bytes = 128 << 10;
/// The templates of a single stage estimate about this much more than an H100 takes.
constexpr double stage_excess = 0.4;
/// In microseconds, beside the time for its bytes.
constexpr double least_kernel_time = 1;
// Bytes for each multiprocessor and microsecond.
constexpr double memory_rate = 22e3;
constexpr double cache_rate = 45e3;

constexpr double never = std::numeric_limits<double>::infinity();

/// What one kernel for some stages would take, or why there is none.
struct Estimate {
  double time = never;
  std::string obstacle;
};

/// With fixed extents, unless `sizes` is empty.
Form at_sizes(Form form, const ir::SymbolValues& sizes) {
  if (sizes.empty()) return form;
  for (FormOperand& operand : form.operands) {
    for (ir::Expr& extent : operand.shape) extent = std::max<int64_t>(ir::value_of(extent, sizes), 1);
  }
  return form;
}

/// The two ends of the graph's ranges. All points of a range share their weights, so they must agree on its chains.
std::vector<ir::SymbolValues> ends_of_ranges(const graph::Graph& graph) {
  constexpr int64_t large = 1024;
  std::vector<ir::SymbolValues> ends(2);
  for (const ir::Expr& symbol : graph.symbols) {
    ends[0][symbol->name] = std::max<int64_t>(symbol->bounds.min, 1);
    ends[1][symbol->name] = std::max(ends[0][symbol->name], std::min(symbol->bounds.max, large));
  }
  return ends;
}

class Chaining {
 public:
  Chaining(Draft& draft, const Target& target, Offers& offers) : draft_(draft), target_(target), offers_(offers) {
    for (OperatorId id = 0; id < draft.operator_count(); ++id) {
      const OperatorId anchor = draft.decisions(id).anchor;
      if (anchor >= 0) members_[anchor].push_back(id);
      if (anchor != id) continue;
      if (const std::optional<StageKind> kind = stage_kind(draft.graph, draft.op(id))) kinds_[id] = *kind;
    }
    for (const auto& [stage, kind] : kinds_) find_link_before(stage);
  }

  /// Stages that could form a chain, each in one list at most. A depthwise stage gains most, so it picks first.
  std::vector<Stages> candidates() const {
    std::vector<Stages> found;
    std::set<OperatorId> taken;
    for (const bool depthwise : {true, false}) {
      for (const auto& [stage, kind] : kinds_) {
        if ((kind == StageKind::depthwise) != depthwise || taken.contains(stage)) continue;
        Stages stages = {stage};
        if (depthwise && before_.contains(stage) && !taken.contains(before_.at(stage)))
          stages.insert(stages.begin(), before_.at(stage));
        if (after_.contains(stage) && !taken.contains(after_.at(stage))) stages.push_back(after_.at(stage));
        if (stages.size() < 2) continue;
        // A stage that ends one chain may gain more by starting the next, as in a stack of bottlenecks.
        const OperatorId last = stages.back();
        if (!depthwise && kept_.contains(last) && !taken.contains(after_.at(last))) stages.push_back(after_.at(last));
        taken.insert(stages.begin(), stages.end());
        found.push_back(std::move(stages));
      }
    }
    return found;
  }

  /// A way to run the stages is a number, with a bit for each link that is chained.
  void decide(const Stages& stages) {
    const size_t links = stages.size() - 1;
    const std::vector<Estimate> ways = ways_of(stages, {});
    const size_t best = target_.capability == measured_capability ? default_way(stages, ways) : 0;

    size_t chosen = 0;
    size_t asked = 0;  // By the user or the tuner.
    for (size_t link = 0; link < links; ++link) {
      const size_t bit = size_t{1} << link;
      if (ways[bit].time == never && ways.back().time == never) continue;
      const graph::Operator& producer = draft_.op(draft_.producer(between_.at(stages[link])));
      if (draft_.chooser.choose(chain_choice, draft_.graph, producer, (best & bit) != 0)) chosen |= bit;
      if (graph::find_choice(draft_.overrides.choices, chain_choice, draft_.graph[producer.output].name)) asked |= bit;
    }
    // Two links may each fit alone, and not together.
    if (ways[chosen].time == never) chosen &= asked;
    while (chosen != 0 && ways[chosen].time == never) chosen &= chosen - 1;

    for (size_t link = 0; link < links; ++link) {
      const size_t bit = size_t{1} << link;
      if ((chosen & bit) != 0) {
        join(stages[link], stages[link + 1]);
      } else if (std::optional<Reason>& stored = draft_.tensor(between_.at(stages[link])).stored) {
        stored->text += " " + why_apart(ways[chosen], ways[chosen | bit], (best & bit) != 0);
      }
    }
  }

 private:
  std::vector<TensorId> outputs_of(OperatorId anchor) const {
    std::vector<TensorId> outputs;
    for (const OperatorId id : members_.at(anchor)) {
      if (draft_.tensor(draft_.op(id).output).stored) outputs.push_back(draft_.op(id).output);
    }
    return outputs;
  }

  /// What the stage's epilogue takes from outside its group.
  std::vector<TensorId> side_inputs_of(OperatorId stage) const {
    std::vector<TensorId> inputs;
    for (const OperatorId id : members_.at(stage)) {
      for (const TensorId input : draft_.op(id).inputs) {
        const OperatorId producer = draft_.producer(input);
        const bool is_own = producer >= 0 && std::ranges::count(members_.at(stage), producer) > 0;
        if (!is_own && !draft_.graph[input].constant && (id != stage || input != draft_.op(id).inputs[0]))
          inputs.push_back(input);
      }
    }
    return inputs;
  }

  /// Records the stage before, if that stores nothing but what this one reads.
  void find_link_before(OperatorId stage) {
    const auto views = views_of(draft_, graph::form(draft_.graph, draft_.op(stage)).value_or(Form{}).operands.at(0));
    const TensorId tensor = views.back().first;
    const OperatorId before = draft_.producer(tensor) < 0 ? -1 : draft_.decisions(draft_.producer(tensor)).anchor;
    if (!kinds_.contains(before) || after_.contains(before) || draft_.op(before).block != draft_.op(stage).block ||
        draft_.overrides.split.contains(draft_.graph[tensor].name) || outputs_of(before) != std::vector{tensor})
      return;
    const auto has_one_reader = [&](const auto& view) { return draft_.readers(view.first).size() == 1; };
    const bool is_kept = draft_.is_output(tensor) || !std::ranges::all_of(views, has_one_reader);
    // Another input of the later stage could itself wait for the tensor.
    if (is_kept && !side_inputs_of(stage).empty()) return;
    if (!chain_of(draft_.graph, draft_.uses, {before, stage}, is_kept ? tensor : -1)) return;
    before_[stage] = before;
    after_[before] = stage;
    between_[before] = tensor;
    if (is_kept) kept_.insert(before);
  }

  TensorId kept_by(const Stages& stages) const {
    const auto found = std::ranges::find_if(stages, [&](OperatorId stage) { return kept_.contains(stage); });
    return found < stages.end() - 1 ? between_.at(*found) : -1;
  }

  /// Of all that one kernel for the stages would read and store, but for its weights.
  double bytes_moved(const Stages& stages, const ir::SymbolValues& sizes) const {
    const auto bytes_of = [&](TensorId tensor) {
      double bytes = size_of(draft_.graph[tensor].type);
      for (const int64_t extent : ir::values_of(draft_.graph[tensor].shape, sizes))
        bytes *= static_cast<double>(std::max<int64_t>(extent, 1));
      return bytes;
    };
    double bytes = bytes_of(draft_.op(stages.front()).inputs[0]);
    for (const TensorId output : outputs_of(stages.back())) bytes += bytes_of(output);
    for (const OperatorId stage : stages) {
      for (const TensorId input : side_inputs_of(stage)) bytes += bytes_of(input);
    }
    return kept_by(stages) < 0 ? bytes : bytes + bytes_of(kept_by(stages));
  }

  std::string obstacle_to(const Stages& stages, const Form& form) const {
    for (const OperatorId id : members_.at(stages.back())) {
      const graph::Operator& op = draft_.op(id);
      if (half_taken(draft_.graph, op)) return "the later one is gated";
      if (id != stages.back() && !op.injective() && op.as<graph::RowSums>() == nullptr)
        return "the later one has a statistic to store";
    }
    for (const size_t number : strided_chain_operands) {
      const FormOperand& operand = form.operands[number];
      if (operand.tensor < 0) continue;
      const auto [source, place] = views_of(draft_, operand).back();
      const DType type = draft_.graph[operand.tensor].type;
      const bool is_stored = draft_.producer(source) < 0 || draft_.tensor(source).stored;
      if (!is_stored || draft_.graph[source].type != type ||
          !strided_view(ir::offset_of(place, layout_of(draft_, source).strides), operand.shape, type))
        return fmt::format("{} does not lie in memory with its channels together and aligned", draft_.quoted(source));
    }
    return "";
  }

  Estimate estimate_of(const Stages& stages, const ir::SymbolValues& sizes) {
    std::optional<Form> form = graph::form(draft_.graph, draft_.op(stages[0]));
    Estimate estimate;
    if (stages.size() > 1) {
      const std::optional<Chain> chain = chain_of(draft_.graph, draft_.uses, stages, kept_by(stages));
      if (!chain) return {never, "one of them is in another chain, and no kernel runs all three"};
      if (std::string obstacle = obstacle_to(stages, chain->form); !obstacle.empty())
        return {never, std::move(obstacle)};
      form = chain->form;
      estimate.obstacle = "no template runs chains";
    }
    for (const Offer& offer : offers_.of(at_sizes(form.value_or(Form{}), sizes))) {
      estimate.time = std::min(estimate.time, offer.cost);
      estimate.obstacle = offer.rejection;
    }
    // A stage alone always has the rule-based kernel.
    if (stages.size() == 1) estimate.time = estimate.time == never ? 0 : estimate.time - stage_excess;
    const double bytes = bytes_moved(stages, sizes);
    const double rate = 1.5 * bytes < static_cast<double>(target_.l2_bytes) ? cache_rate : memory_rate;
    const double moving = bytes / (rate * static_cast<double>(target_.processors));
    estimate.time = std::max(estimate.time, least_kernel_time + moving);
    return estimate;
  }

  std::vector<Estimate> ways_of(const Stages& stages, const ir::SymbolValues& sizes) {
    std::vector<Estimate> ways(size_t{1} << (stages.size() - 1), Estimate{0});
    for (size_t way = 0; way < ways.size(); ++way) {
      Stages kernel;
      for (size_t i = 0; i < stages.size() && ways[way].time != never; ++i) {
        kernel.push_back(stages[i]);
        if ((way >> i & 1) != 0) continue;
        const Estimate own = estimate_of(std::exchange(kernel, {}), sizes);
        ways[way] = {ways[way].time + own.time, own.obstacle};
      }
    }
    return ways;
  }

  /// The one that gains most where it gains least, if that is enough to be safe.
  size_t default_way(const Stages& stages, const std::vector<Estimate>& ways) {
    std::vector<double> shares(ways.size());
    for (const ir::SymbolValues& sizes : ends_of_ranges(draft_.graph)) {
      if (bytes_moved({stages.front()}, sizes) < fewest_bytes) return 0;
      const std::vector<Estimate> there = sizes.empty() ? ways : ways_of(stages, sizes);
      for (size_t way = 0; way < ways.size(); ++way) {
        const bool gains = ways[way].time != never && there[way].time + safe_gain < there[0].time;
        shares[way] = gains ? std::max(shares[way], there[way].time / there[0].time) : never;
      }
    }
    const auto best = std::ranges::min_element(shares);
    return *best < safe_share ? static_cast<size_t>(best - shares.begin()) : 0;
  }

  std::string why_apart(const Estimate& apart, const Estimate& chained, bool is_default) const {
    if (chained.time == never) return fmt::format("Nor can the two be chained: {}.", chained.obstacle);
    if (is_default) return "Chaining the two is turned off, by a choice or by a pin.";
    if (target_.capability != measured_capability) return "On this GPU, only tuning or a choice chains the two.";
    return fmt::format("Chaining the two is no safe gain: the estimate is {:.1f} µs with it, and {:.1f} without.",
                       chained.time, apart.time);
  }

  /// Its group becomes part of the next stage's prologue.
  void join(OperatorId stage, OperatorId next) {
    for (const OperatorId id : members_.at(stage)) {
      draft_.decisions(id).anchor = next;
      draft_.decisions(id).is_early = true;
      members_.at(next).push_back(id);
    }
    const TensorId tensor = between_.at(stage);
    std::optional<Reason>& stored = draft_.tensor(tensor).stored;
    if (!kept_.contains(stage)) {
      stored.reset();
    } else if (!draft_.is_output(tensor) && draft_.tensor(tensor).concatenation < 0) {
      stored = {draft_.quoted(tensor) + " is stored as well as chained, because other kernels read it too."};
    }
  }

  Draft& draft_;
  const Target& target_;
  Offers& offers_;
  // By an anchor.
  std::map<OperatorId, std::vector<OperatorId>> members_;  ///< Itself, its epilogue and its statistic.
  std::map<OperatorId, StageKind> kinds_;
  std::map<OperatorId, OperatorId> before_;
  std::map<OperatorId, OperatorId> after_;
  std::map<OperatorId, TensorId> between_;  ///< What the stage after it reads.
  std::set<OperatorId> kept_;               ///< Those whose tensor is needed in memory anyway.
};

}  // namespace

void join_chains(Draft& draft, const Target& target, Offers& offers) {
  // A language model's step takes the same weights as its prompt, and they must be stored once.
  const auto has_cache = [](const graph::Operator& op) { return op.as<graph::CachedAttention>() != nullptr; };
  if (!target.is_gpu() || draft.overrides.split_all || std::ranges::any_of(draft.graph.operators, has_cache)) return;
  Chaining chaining(draft, target, offers);
  for (const Stages& stages : chaining.candidates()) chaining.decide(stages);
}

}  // namespace weft::fusion
