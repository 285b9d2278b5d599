#include "compiler/recurrences.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "compiler/stages.h"
#include "graph/kinds/rounding_recurrence.h"
#include "ir/rewrite.h"
#include "ir/shape.h"

namespace weft::compiler {
namespace {

/// An estimate of how many microseconds longer a step takes in one kernel than in a loop.
double loss_of(const graph::Graph& graph, const graph::Operator& op, const Target& target) {
  const ir::Shape& shape = graph[op.inputs[1]].shape;
  const auto directions = static_cast<double>(ir::value_of(shape[0]));
  const auto weights = static_cast<double>(ir::value_of(shape[1] * shape[2]));
  const ir::Interval range = graph[op.output].shape[1]->bounds;
  const double batch = std::sqrt(std::max(static_cast<double>(range.min), 1.0) * static_cast<double>(range.max));
  const auto processors = static_cast<double>(target.processors);
  if (!target.is_gpu()) {
    // One thread takes a whole sequence, where a loop shares out each step, and waits for its threads twice.
    constexpr double weights_in_microsecond = 3e4;
    // A quantised layer's loop multiplies bytes, which stay in the cache.
    if (graph::rounds_its_state(op)) return weights / weights_in_microsecond;
    const double idle = std::max(1 - directions * batch / processors, 0.0);
    return idle * weights / weights_in_microsecond - 4;
  }
  const double blocks =
      target.capability < 90 ? 1 : static_cast<double>(target.max_cluster > 0 ? target.max_cluster : 8);
  // Rounding needs all sequences in one cluster, with a lane for each of them and each unit.
  const auto parts = static_cast<int64_t>(std::bit_floor(std::min<uint64_t>(static_cast<uint64_t>(blocks), 8)));
  if (graph::rounds_its_state(op) && ir::value_of(ir::ceil_div(shape[2], parts)) *
                                             static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(range.max))) >
                                         target.max_threads) {
    return std::numeric_limits<double>::infinity();
  }
  const double on_chip = blocks * (static_cast<double>(target.shared_bytes) / 4 + 3e4);
  const double streaming = std::max(weights - on_chip, 0.0) / blocks / 2.5e4;
  const double clusters = std::min(processors / blocks, directions * batch);
  const double arithmetic = directions * batch * weights / (clusters * blocks) / 1.5e5;
  return 0.6 + streaming + arithmetic - 5;
}

}  // namespace

ImportPtr suited_to(const Target& target, ImportPtr import, const script::Registry& plugins) {
  double loss = 0;
  for (const graph::Operator& op : import->onnx.graph.operators) {
    if (op.as<graph::Recurrence>() != nullptr) loss += loss_of(import->onnx.graph, op, target);
  }
  const std::optional<onnx::ImportOptions>& given = import->remembered->options;
  if (loss <= 0 || !given) return import;
  return import->remembered->loops.get(true, [&] {
    onnx::ImportOptions options = *given;
    options.recurrent_loops = true;
    options.plugins = &plugins;
    onnx::Imported imported = onnx::import_model(import->model->onnx, options);
    onnx::require_supported(imported);
    return std::make_shared<const Import>(Import{import->model, std::move(imported)});
  });
}

}  // namespace weft::compiler
