#include <algorithm>

#include "plan/assembler.h"
#include "plan/build.h"
#include "plan/entries.h"
#include "support/error.h"

namespace weft::plan {
namespace {

/// Copies the tables of one build into an assembler, and renumbers what refers to them.
class Renumbering {
 public:
  Renumbering(const Build& build, Assembler& assembler) {
    for (runtime::Expression expression : build.plan.expressions) {
      if (expression.operation > runtime::Operation::symbol) renumber(expression.arguments);
      expressions_.push_back(assembler.expressions.add(expression));
    }
    for (size_t i = 0; i < build.sources.size(); ++i) {
      kernels_.push_back(assembler.add_kernel(build.plan.kernels[i], build.sources[i]));
    }
    std::map<int64_t, runtime::BufferId> weights;
    for (const auto& [offset, constant, looked_up] : build.weights) {
      weights[offset] = assembler.add_weight(constant, looked_up);
    }
    for (const auto& [space, base, offset, bytes] : build.plan.buffers) {
      buffers_.push_back(space == runtime::Space::weights
                             ? weights.at(base)
                             : assembler.add_buffer({space, base, expressions_[offset], expressions_[bytes]}));
    }
  }

  void renumber(std::span<runtime::ExprId> ids) const {
    for (runtime::ExprId& id : ids) id = expressions_[id];
  }

  void renumber(runtime::Launch& launch) const {
    launch.kernel = kernels_[launch.kernel];
    renumber(launch.grid);
    renumber(launch.symbols);
    for (runtime::BufferId& buffer : launch.buffers) buffer = buffers_[buffer];
    for (runtime::TensorMap& map : launch.tensor_maps) {
      map.source = buffers_[map.source];
      map.offset = expressions_[map.offset];
      renumber(map.extents);
      renumber(map.strides);
    }
  }

  void renumber(runtime::Step& step) const {
    step.condition = expressions_[step.condition];
    renumber(step.values);
    if (step.action == runtime::Action::read || step.action == runtime::Action::copy) step.from = buffers_[step.from];
    if (step.action == runtime::Action::copy) step.to = buffers_[step.to];
  }

 private:
  std::vector<runtime::ExprId> expressions_;
  std::vector<int32_t> kernels_;
  std::vector<runtime::BufferId> buffers_;
};

bool same_interface(const runtime::Plan& left, const runtime::Plan& right) {
  const auto same_ports = [](const runtime::Port& one, const runtime::Port& other) {
    return one.name == other.name && one.type == other.type && one.shape.size() == other.shape.size();
  };
  const auto same_symbols = [](const runtime::Symbol& one, const runtime::Symbol& other) {
    return one.name == other.name && one.min == other.min && one.max == other.max;
  };
  // Only some variants may need an extension of the architecture.
  const bool same_family =
      left.architecture.starts_with(right.architecture) || right.architecture.starts_with(left.architecture);
  return left.device == right.device && same_family && std::ranges::equal(left.symbols, right.symbols, same_symbols) &&
         std::ranges::equal(left.inputs, right.inputs, same_ports) &&
         std::ranges::equal(left.outputs, right.outputs, same_ports);
}

}  // namespace

Build merge(const std::vector<Build>& builds) {
  ensure(!builds.empty(), "there are no builds to merge");
  // The first build's tables go in first, and so keep the numbers that its ports and requirements use.
  runtime::Plan merged = builds[0].plan;
  merged.variants.clear();
  Assembler assembler{ExpressionTable(merged.symbols)};
  for (const Build& build : builds) {
    ensure(same_interface(merged, build.plan), "the builds to merge are not of one model, target and set of ranges");
    const Renumbering renumbering(build, assembler);
    for (runtime::Variant variant : build.plan.variants) {
      for (runtime::Launch& launch : variant.launches) renumbering.renumber(launch);
      for (runtime::Step& step : variant.steps) renumbering.renumber(step);
      merged.variants.push_back(std::move(variant));
    }
    merged.arena_bytes = std::max(merged.arena_bytes, build.plan.arena_bytes);
    merged.growing_count = std::max(merged.growing_count, build.plan.growing_count);
  }
  return std::move(assembler).finish(std::move(merged));
}

Build join_entries(std::vector<EntryBuild> entries, std::vector<runtime::State> caches) {
  ensure(!entries.empty(), "there are no entries to join");
  runtime::Plan joined{.device = entries[0].build.plan.device,
                       .architecture = entries[0].build.plan.architecture,
                       .states = std::move(caches)};
  const int64_t most = std::ranges::max_element(entries, {}, &EntryBuild::most)->most;
  Assembler assembler{ExpressionTable(std::vector<runtime::Symbol>{{"tokens", 1, most}})};
  for (EntryBuild& entry : entries) {
    runtime::Plan& plan = entry.build.plan;
    ensure(plan.symbols.size() <= 1 && plan.variants.size() == 1 && plan.variants[0].steps.empty(),
           "the entry '{}' is no flat plan of one symbol", entry.name);
    // Even a port that no kernel reads, such as the slot of the only sequence, is written by the host.
    for (const auto* ports : {&plan.inputs, &plan.outputs}) {
      for (const runtime::Port& port : *ports) {
        auto state = std::ranges::find(joined.states, port.name, &runtime::State::name);
        if (state == joined.states.end()) state = joined.states.insert(state, {port.name});
        state->bytes = std::max(state->bytes, port.max_bytes);
      }
    }
    for (runtime::Buffer& buffer : plan.buffers) {
      if (buffer.space != runtime::Space::input && buffer.space != runtime::Space::output) continue;
      const runtime::Port& port = (buffer.space == runtime::Space::input ? plan.inputs : plan.outputs)[buffer.base];
      buffer.space = runtime::Space::state;
      buffer.base = std::ranges::find(joined.states, port.name, &runtime::State::name) - joined.states.begin();
    }
    const Renumbering renumbering(entry.build, assembler);
    runtime::Variant& variant = joined.variants.emplace_back(std::move(plan.variants[0]));
    for (runtime::Launch& launch : variant.launches) renumbering.renumber(launch);
    if (variant.point.empty()) variant.point = {entry.most};
    variant.entry = entry.name;
    variant.least = {entry.least};
    variant.most = {entry.most};
    joined.arena_bytes = std::max(joined.arena_bytes, plan.arena_bytes);
  }
  return std::move(assembler).finish(std::move(joined));
}

}  // namespace weft::plan
