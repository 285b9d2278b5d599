#include "tuner/client/trial.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "graph/evaluate.h"
#include "graph/kinds/rounding_recurrence.h"
#include "graph/quantiser.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "protocol/data.h"
#include "schedule/statistics.h"
#include "support/hash.h"
#include "support/progress.h"

namespace weft::client {
namespace {

using graph::Graph;
using graph::TensorId;
using ir::Op;

constexpr size_t most_samples = 128;
constexpr double sampling_seconds = 0.1;  // After this, no further samples are begun.

/// Calls `visitor` with each operand of `op` that `expr` reads.
void visit_operands(const graph::Operator& op, const ir::Expr& expr, const std::function<void(TensorId)>& visitor) {
  ir::visit(expr, [&](const ir::Expr& node) {
    if (node->op == Op::operand) visitor(op.inputs[node->integer]);
  });
}

/// The tensors that `tensor` is copied or computed from, element by element, itself included.
std::set<TensorId> sources_of(const Graph& graph, TensorId tensor) {
  std::set<TensorId> sources = {tensor};
  for (auto op = graph.operators.rbegin(); op != graph.operators.rend(); ++op) {
    if (op->injective() && sources.contains(op->output)) sources.insert(op->inputs.begin(), op->inputs.end());
  }
  return sources;
}

/// The argument that must be positive, or away from zero, for a finite and well-conditioned result.
std::optional<ir::Expr> sensitive_argument(const ir::Expr& node) {
  if (!is_float(node->type)) return std::nullopt;
  switch (node->op) {
    case Op::sqrt:
    case Op::log:
    case Op::log1p:
    case Op::pow: return node->args[0];
    case Op::div:
    case Op::rem: return node->args[1];
    default: return std::nullopt;
  }
}

/// Which inputs need other values than the usual ones around zero.
struct Needs {
  std::set<TensorId> positive;
  std::set<TensorId> positions;  ///< They say where another tensor is read.
  std::set<TensorId> zeros;      ///< A hint, and what it describes: random values would disagree.
  std::map<TensorId, double> scales;
  std::set<TensorId> slots;            ///< Of a cache: each row has its own.
  std::map<TensorId, int64_t> counts;  ///< Of the tokens in those slots, or of a quantiser's steps.
};

void add_cache(const Graph& graph, const graph::Operator& op, Needs& needs) {
  const auto* attention = op.as<graph::CachedAttention>();
  if (attention == nullptr && op.as<graph::Append>() == nullptr) return;
  needs.slots.merge(sources_of(graph, op.inputs[2]));
  for (const TensorId source : sources_of(graph, op.inputs[3])) {
    needs.counts.try_emplace(source, attention != nullptr ? attention->typical_count(graph, op)
                                                          : ir::value_of(graph[op.inputs[1]].shape[1]));
  }
}

/// The constants by which a tensor of i32 is multiplied, once it is a float.
std::vector<TensorId> accumulator_scales(const Graph& graph) {
  std::vector<TensorId> scales;
  for (const graph::Operator& op : graph.operators) {
    const auto add_constant = [&](const ir::Expr& node) {
      if (node->op == ir::Op::operand && graph[op.inputs[node->integer]].constant)
        scales.push_back(op.inputs[node->integer]);
    };
    ir::visit(op.body, [&](const ir::Expr& node) {
      if (node->op != ir::Op::mul || !is_float(node->type) || node->args[0]->op != ir::Op::cast) return;
      const ir::Expr& sum = node->args[0]->args[0];
      if (sum->op == ir::Op::operand && sum->type == DType::i32) ir::visit(node->args[1], add_constant);
    });
  }
  return scales;
}

/// Scales one operand of each sum of products by its length, so that the sums stay near 1.
void add_scales(const Graph& graph, const graph::Operator& op, Needs& needs) {
  const auto scale_sources = [&](TensorId operand, double scale) {
    for (const TensorId source : sources_of(graph, operand)) needs.scales[source] = scale;
  };
  const auto over_root = [](const ir::Expr& length) {
    return 1 / std::sqrt(std::max<int64_t>(1, ir::value_of(length)));
  };
  if (const auto terms = summed_terms(graph, op)) {
    scale_sources(op.inputs[1], over_root(*terms));
    // Sums of codes are large, and must be scaled down for the codes of the result not to be all at their limit.
    for (const TensorId scale : op.body->type == DType::i32 ? accumulator_scales(graph) : std::vector<TensorId>()) {
      needs.scales[scale] = over_root(*terms) / 200;
    }
  } else if (op.as<graph::Recurrence>() != nullptr) {
    // Larger weights would amplify each step's rounding.
    scale_sources(op.inputs[1], over_root(graph[op.inputs[1]].shape.back() * 4));
  } else if (const auto* attention = op.as<graph::Attention>(); attention != nullptr && attention->scale != 0) {
    // Queries and keys may be slices of one tensor, so each takes half of the correction.
    const double scale = std::sqrt(over_root(graph[op.inputs[0]].shape.back()) / std::abs(attention->scale));
    scale_sources(op.inputs[0], scale);
    scale_sources(op.inputs[1], scale);
  } else if (const auto* cached = op.as<graph::CachedAttention>(); cached != nullptr && cached->scale != 0) {
    scale_sources(op.inputs[1], over_root(graph[op.inputs[0]].shape.back()) / std::abs(cached->scale));
  }
}

Needs find_needs(const Graph& graph) {
  Needs needs;
  for (const graph::Operator& op : graph.operators) {
    add_scales(graph, op, needs);
    add_cache(graph, op, needs);
    if (graph::rounds_its_state(op)) needs.counts[op.inputs[graph::levels_input]] = 255;
    const graph::Form form = graph::form(graph, op).value_or(graph::Form{});
    for (size_t i = 1; i < form.operands.size(); ++i) {
      if (!form.operands[i].is_hint || form.operands[i].tensor < 0) continue;
      for (const size_t number : {i - 1, i}) needs.zeros.merge(sources_of(graph, form.operands[number].tensor));
    }
    // These divide by sums of their own making, and their inputs should have both signs.
    if (op.traits().normalises) continue;
    ir::visit(op.body, [&](const ir::Expr& node) {
      if (const std::optional<ir::Expr> argument = sensitive_argument(node)) {
        // A sigmoid's divisor is safe whatever it reads.
        if (ir::any_of(*argument, [](const ir::Expr& part) { return part->op == Op::exp; })) return;
        visit_operands(op, *argument, [&](TensorId tensor) { needs.positive.merge(sources_of(graph, tensor)); });
      } else if (node->op == Op::operand) {
        for (const ir::Expr& index : node->args) {
          visit_operands(op, index, [&](TensorId tensor) { needs.positions.merge(sources_of(graph, tensor)); });
        }
      }
    });
  }
  return needs;
}

std::vector<int64_t> strides_of(const schedule::Workload& workload, TensorId tensor) {
  const auto layout = workload.layouts.find(tensor);
  return ir::values_of(layout != workload.layouts.end() ? layout->second.strides
                                                        : ir::contiguous_strides(workload.graph[tensor].shape));
}

std::vector<Fill> choose_inputs(const schedule::Workload& workload) {
  const Needs needs = find_needs(workload.graph);
  std::vector<Fill> fills;
  for (const graph::Port& port : workload.graph.inputs) {
    const graph::Tensor& tensor = workload.graph[port.tensor];
    Fill fill = {tensor.type, ir::values_of(tensor.shape), strides_of(workload, port.tensor)};
    fill.seed = hash64(fmt::format("{} {}", workload.key, fills.size()));
    if (is_integer(tensor.type) && is_code(tensor.type)) {
      fill.scale = 255;
      if (tensor.constant) fill.distribution = Distribution::positive;  // Uniform, so that sums which saturate show.
    }
    if (tensor.type == DType::u32 && tensor.constant) fill.scale = 0xFFFFFFFF;  // Words of codes.
    if (is_integer(tensor.type) && needs.positions.contains(port.tensor)) fill.scale = 100;
    if (is_float(tensor.type) && needs.scales.contains(port.tensor)) fill.scale = needs.scales.at(port.tensor);
    if (needs.positive.contains(port.tensor)) fill.distribution = Distribution::positive;
    if (needs.zeros.contains(port.tensor)) fill.scale = 0;
    if (is_integer(tensor.type) && needs.slots.contains(port.tensor)) fill.distribution = Distribution::counting;
    if (is_integer(tensor.type) && needs.counts.contains(port.tensor)) {
      fill.distribution = Distribution::constant;
      fill.scale = static_cast<double>(needs.counts.at(port.tensor));
    }
    fills.push_back(std::move(fill));
  }
  return fills;
}

/// Whether a value that was summed, and so depends on the order of the sum, can decide a jump in the result.
bool has_discontinuity(const Graph& graph) {
  const auto jumps = [](const ir::Expr& node) {
    if (node->op == Op::floor || node->op == Op::ceil || node->op == Op::round) return true;
    const bool decides =
        node->op == Op::less || node->op == Op::less_equal || (node->op == Op::cast && !is_float(node->type));
    return (decides || node->op == Op::rem) && is_float(node->args[0]->type);
  };
  bool summed = false;
  for (const graph::Operator& op : graph.operators) {
    if (summed && op.injective() && ir::any_of(op.body, jumps)) return true;
    summed = summed || !op.injective();
  }
  return false;
}

Tolerance tolerance_of(const Graph& graph) {
  Tolerance tolerance = {.error = 1e-4, .strays = has_discontinuity(graph) ? 0.01 : 0};
  const auto consider = [&](TensorId tensor) {
    if (graph[tensor].type == DType::f16) tolerance.error = std::max(tolerance.error, 3e-3);
    if (graph[tensor].type == DType::bf16 || graph[tensor].type == DType::e4m3)
      tolerance.error = std::max(tolerance.error, 2e-2);
  };
  for (const graph::Port& port : graph.inputs) consider(port.tensor);
  for (const graph::Operator& op : graph.operators) {
    consider(op.output);
    if (graph::rounds_in_blocks(op) || graph::rounds_its_state(op)) tolerance.error = std::max(tolerance.error, 2e-2);
    if (op.tf32) tolerance.error = std::max(tolerance.error, 3e-3);
  }
  return tolerance;
}

/// Evaluates an output at its first and last elements, and then at others, whose indices favour the edges.
Samples sample_output(const schedule::Workload& workload, const std::vector<graph::ConstantPtr>& inputs,
                      TensorId output) {
  const std::vector<int64_t> shape = ir::values_of(workload.graph[output].shape);
  const std::vector<int64_t> strides = strides_of(workload, output);
  Samples samples;
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return samples;
  // One sample of a range would take all of the anchor's work.
  if (schedule::range_of(workload) != nullptr && schedule::is_statistic(workload, output)) return samples;
  std::mt19937_64 random(hash64(workload.key));
  const auto choose_index = [&](int64_t extent) -> int64_t {
    const uint64_t kind = samples.offsets.size() < 2 ? samples.offsets.size() : random() % 5;
    if (kind < 2) return kind == 0 ? 0 : extent - 1;
    return static_cast<int64_t>(random() % extent);
  };
  const Stopwatch watch;
  for (size_t count = 8; count <= most_samples && (samples.values.empty() || watch.seconds() < sampling_seconds);
       count *= 2) {
    std::vector<int64_t> positions;
    while (samples.offsets.size() < count) {
      int64_t position = 0;
      int64_t offset = 0;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        const int64_t index = choose_index(shape[axis]);
        position = position * shape[axis] + index;
        offset += index * strides[axis];
      }
      positions.push_back(position);
      samples.offsets.push_back(offset);
    }
    const std::vector<double> values = graph::evaluate_recipes_at(workload.graph, inputs, output, positions);
    samples.values.insert(samples.values.end(), values.begin(), values.end());
  }
  return samples;
}

}  // namespace

Module module_of(const plan::Build& build) {
  return {.plan = runtime::serialize(build.plan), .sources = build.sources};
}

Module make_chain(const schedule::Workload& workload, const schedule::Candidate& candidate, const Target& target,
                  const script::Registry& registry, const plan::Chain& chain) {
  const schedule::Program program =
      schedule::lower(workload, candidate, target, registry, schedule::Weights::on_device);
  return module_of(plan::build_alone(workload, program, target, chain));
}

Problem make_problem(const schedule::Workload& workload, const Target& target, const script::Registry& registry) {
  Problem problem = {.key = workload.key, .inputs = choose_inputs(workload), .tolerance = tolerance_of(workload.graph)};
  problem.reference = make_chain(workload, schedule::reference_candidate(workload, target), target, registry, {});
  std::vector<graph::ConstantPtr> inputs;
  inputs.reserve(problem.inputs.size());
  for (const Fill& fill : problem.inputs) inputs.push_back(make_recipe(fill));
  for (const graph::Port& port : workload.graph.outputs)
    problem.outputs.push_back(sample_output(workload, inputs, port.tensor));
  return problem;
}

int64_t weight_bytes(const schedule::Workload& workload) {
  int64_t bytes = 0;
  for (const graph::Port& port : workload.graph.inputs) {
    const graph::Tensor& tensor = workload.graph[port.tensor];
    if (tensor.constant) bytes += ir::value_of(ir::element_count(tensor.shape)) * size_of(tensor.type);
  }
  return bytes;
}

double rough_time(const schedule::Workload& workload, const Target& target) {
  // For each processor and microsecond, about what good kernels reach.
  const double flops = target.is_gpu() ? 4e6 : 6e4;
  const double bytes = target.is_gpu() ? 2e4 : 1e4;
  const double busy = std::max(schedule::flops(workload) / flops, schedule::bytes(workload) / bytes);
  return 2 + busy / static_cast<double>(target.processors);
}

plan::Chain chain_for(const schedule::Workload& workload, const Target& target, int64_t model_weight_bytes) {
  if (target.backend == Backend::sim) return {};
  constexpr int64_t cpu_cache_bytes = int64_t{32}
                                      << 20;  // The share of a last-level cache that a process can hope for.
  constexpr int64_t most_copied_bytes = int64_t{1} << 30;
  const int64_t cache = target.is_gpu() ? target.l2_bytes : cpu_cache_bytes;
  const int64_t own = weight_bytes(workload);
  const double time = rough_time(workload, target);
  // A GPU's chain is long enough to hide the launch of its graph, and has neighbours to overlap with.
  const auto length =
      static_cast<int64_t>(target.is_gpu() ? std::clamp(300 / time, 3.0, 96.0) : std::clamp(8000 / time, 1.0, 32.0));
  // The model's activations take their part of the cache too.
  if (own == 0 || 2 * model_weight_bytes < cache) return {.length = target.is_gpu() ? static_cast<int>(length) : 1};
  const int64_t copies = std::min({length, (2 * cache + own - 1) / own, std::max<int64_t>(1, most_copied_bytes / own)});
  return {static_cast<int>(target.is_gpu() ? length : copies), static_cast<int>(copies)};
}

Effort search_effort(const Target& target) {
  if (target.backend == Backend::sim) return {.patience = 600};
  if (target.is_gpu()) return {.samples = 5, .sample_microseconds = 600, .patience = 3};
  return {.samples = 5, .sample_microseconds = 2000, .patience = 5};
}

Effort final_effort(const Target& target) {
  Effort effort = search_effort(target);
  effort.samples *= 3;
  effort.sample_microseconds *= 2;
  return effort;
}

}  // namespace weft::client
