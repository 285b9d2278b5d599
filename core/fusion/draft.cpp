#include "fusion/draft.h"

#include <fmt/core.h>

#include <algorithm>

#include "graph/quantiser.h"
#include "ir/rewrite.h"

namespace weft::fusion {
namespace {

graph::ChoiceMap choices_of(const Overrides& overrides) {
  graph::ChoiceMap choices = overrides.choices;
  for (const std::string& tensor : overrides.fuse) choices[fuse_choice][tensor] = true;
  return choices;
}

}  // namespace

Draft::Draft(const graph::Graph& graph, const Overrides& overrides)
    : graph(graph),
      uses(graph),
      overrides(overrides),
      chooser(choices_of(overrides)),
      tensors_(graph.tensors.size()),
      operators_(graph.operators.size()) {
  for (const graph::Control& control : graph.controls) {
    const graph::TensorId* source = control.source();
    if (source == nullptr || producer(*source) < 0) continue;
    const char* use = control.as<graph::Read>() ? "a shape or a condition" : "a carried value or a result";
    store(*source, {fmt::format("{} is stored, because {} takes it as {}.", quoted(*source), control.title, use)});
  }
  const graph::Regions regions(graph.controls);
  for (const graph::Operator& op : graph.operators) {
    const auto in_another_loop = [&](graph::OperatorId reader) {
      return regions.loop_of(this->op(reader).block) != regions.loop_of(op.block);
    };
    if (is_output(op.output)) {
      store(op.output, {quoted(op.output) + " is an output of the model, so it is stored."});
    } else if (op.as<graph::Append>() != nullptr) {
      store(op.output, {quoted(op.output) + " is written to the key-value cache."});
    } else if (overrides.split.contains(graph[op.output].name)) {
      store(op.output, {"You split the group at " + quoted(op.output) + "."});
    } else if (overrides.split_all && !is_view(op.output)) {
      store(op.output, {"Fusion is turned off, so " + quoted(op.output) + " is stored."});
    } else if (!is_view(op.output) && std::ranges::any_of(readers(op.output), in_another_loop)) {
      store(op.output, {quoted(op.output) + " is read in a loop, so it is computed once before that, and stored."});
    }
  }
}

bool Draft::store(graph::TensorId id, Reason reason) {
  std::optional<Reason>& stored = tensor(id).stored;
  if (reason.forcible && !stored && chooser.choose(fuse_choice, graph, op(producer(id)), false)) return false;
  if (!stored || (stored->forcible && !reason.forcible)) stored = std::move(reason);
  return true;
}

bool Draft::is_free(graph::TensorId id) const {
  return is_view(id) || (producer(id) >= 0 && graph::is_dequantiser(graph, op(producer(id))));
}

std::string Draft::quoted(graph::TensorId id) const { return "`" + graph[id].name + "`"; }

std::string Draft::described(graph::OperatorId id) const {
  return fmt::format("the {} that gives {}", op(id).label, quoted(op(id).output));
}

std::vector<std::pair<graph::TensorId, ir::Indices>> views_of(const Draft& draft, const graph::FormOperand& operand) {
  std::vector<std::pair<graph::TensorId, ir::Indices>> views = {{operand.tensor, operand.place}};
  while (draft.is_view(views.back().first) && !draft.tensor(views.back().first).stored) {
    const graph::Operator& view = draft.op(draft.producer(views.back().first));
    if (view.body->op != ir::Op::operand) break;
    const ir::Expr element = ir::at(view.body, views.back().second);
    if (element->size > 8 * largest_index) break;
    views.emplace_back(view.inputs[0], element->args);
  }
  return views;
}

}  // namespace weft::fusion
