#include "compiler/earlier_kernels.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "compiler/candidates.h"
#include "compiler/chains.h"
#include "graph/ranges.h"
#include "schedule/links.h"
#include "schedule/statistics.h"
#include "support/error.h"
#include "support/hash.h"

namespace weft::compiler {
namespace {

constexpr size_t key_digits = 16;

const std::string& anchor_name(const graph::Graph& graph, const fusion::Group& group) {
  return graph[graph.operators[static_cast<size_t>(group.anchor)].output].name;
}

std::string work_of(const schedule::Workload& workload) {
  return workload.name + graph::problem_text(workload.graph, workload.anchor_op());
}

/// The kernels of an earlier partition, each with its successors in `compilation`.
std::vector<EarlierKernel> kernels_of(const graph::Graph& graph, const fusion::Partition& partition,
                                      const Compilation& compilation) {
  std::unordered_map<std::string, KernelId> by_anchor;
  std::unordered_map<std::string, KernelId> by_output;
  for (size_t group = 0; group < compilation.partition.groups.size(); ++group) {
    by_anchor[anchor_name(compilation.graph, compilation.partition.groups[group])] = compilation.kernel_of[group];
    const std::vector<graph::TensorId>& outputs = compilation.partition.groups[group].outputs;
    for (const fusion::Member& member : compilation.partition.groups[group].members) {
      const graph::TensorId output = compilation.graph.operators[member.op].output;
      if (member.role != fusion::Role::statistic && std::ranges::count(outputs, output) > 0)
        by_output[compilation.graph[output].name] = compilation.kernel_of[group];
    }
  }

  std::vector<EarlierKernel> kernels;
  std::unordered_map<std::string, size_t> numbers;
  std::unordered_map<std::string, int> namesakes;
  for (const fusion::Group& group : partition.groups) {
    const std::string key = kernel_key(schedule::extract(graph, partition, group), compilation.target);
    const auto [number, is_new] = numbers.try_emplace(key, kernels.size());
    if (is_new) {
      const int count = ++namesakes[group.name];
      kernels.push_back({count == 1 ? group.name : fmt::format("{}.{}", group.name, count), key});
    }
    std::vector<KernelId>& successors = kernels[number->second].successors;
    const auto follow = [&](const auto& places, const std::string& tensor) {
      const auto found = places.find(tensor);
      if (found == places.end()) return false;
      // A copy's schedule says nothing of the matmul that now writes the copy's result itself.
      const bool was_absorbed = graph.operators[group.anchor].injective() &&
                                !compilation.kernels[found->second].workload.anchor_op().injective();
      if (!was_absorbed && std::ranges::count(successors, found->second) == 0) successors.push_back(found->second);
      return true;
    };
    // A matmul that has taken in a norm has a new anchor.
    if (!follow(by_anchor, anchor_name(graph, group)) && !group.outputs.empty())
      follow(by_output, graph[group.outputs.back()].name);
  }
  return kernels;
}

}  // namespace

std::string kernel_key(const schedule::Workload& workload, const Target& target) {
  return Hasher().add(workload.key).add(target.architecture).digest().substr(0, key_digits);
}

void renew_divided_keys(Compilation& compilation) {
  const auto has_sums = [](const graph::Operator& op) {
    const auto* linear = op.as<graph::Linear>();
    return linear != nullptr && linear->has_sums;
  };
  const auto is_folded = [&](const schedule::Workload& workload) {
    return has_sums(workload.anchor_op()) || schedule::statistic_of(workload) != nullptr;
  };
  const auto weight_shape = [](const schedule::Workload& workload) {
    return workload.graph[workload.anchor_op().inputs[1]].shape;
  };
  std::vector<ir::Shape> folded;
  for (const ModelKernel& kernel : compilation.kernels) {
    const graph::Graph& graph = kernel.workload.graph;
    if (is_folded(kernel.workload)) folded.push_back(weight_shape(kernel.workload));
    // No key may depend on whether another kernel is chained.
    const graph::Operator& first = graph.operators[schedule::stages_of(kernel.workload).front()];
    if (has_sums(first)) folded.push_back(graph[first.inputs[1]].shape);
  }
  std::set<std::string> ranged;
  for (const ModelKernel& kernel : compilation.kernels) {
    if (schedule::range_of(kernel.workload) != nullptr) ranged.insert(work_of(kernel.workload));
  }
  for (ModelKernel& kernel : compilation.kernels) {
    const schedule::Workload& workload = kernel.workload;
    const graph::Operator& anchor = workload.anchor_op();
    const bool can_sum = anchor.as<graph::Matmul>() != nullptr || anchor.as<graph::Convolution>() != nullptr;
    if ((can_sum && !is_folded(workload) && std::ranges::count(folded, weight_shape(workload)) > 0) ||
        (schedule::range_of(workload) == nullptr && ranged.contains(work_of(workload)))) {
      kernel.key = Hasher().add(kernel.key).digest().substr(0, key_digits);
    }
  }
}

bool has_kernel(const Compilation& compilation, const std::string& key) {
  return std::ranges::count(compilation.kernels, key, &ModelKernel::key) > 0;
}

std::vector<EarlierKernel> earlier_kernels(const Compilation& compilation, const Decisions& decisions) {
  graph::Chooser chooser(compilation.choices);
  const graph::Graph graph = passes::run(compilation.import->onnx.graph,
                                         {.precision = compilation.precision,
                                          .gpu = compilation.target.is_gpu(),
                                          .keep_in_float32 = decisions.keep_in_float32,
                                          .generation = 1},
                                         chooser);
  const fusion::Partition partition = unchained(
      graph, compilation.target, compilation.registry,
      {.split = decisions.split, .fuse = decisions.fuse, .row_major_signals = true, .choices = compilation.choices});
  std::vector<EarlierKernel> kernels = kernels_of(graph, partition, compilation);

  // Until kernels found the ranges of their own results, those were stored.
  fusion::Overrides apart = {.split = decisions.split, .fuse = decisions.fuse, .choices = compilation.choices};
  for (const graph::Operator& op : compilation.graph.operators) {
    if (compilation.target.is_gpu() && graph::is_partial_range(op))
      apart.split.insert(compilation.graph[op.output].name);
  }
  if (apart.split != decisions.split) {
    const fusion::Partition later = unchained(compilation.graph, compilation.target, compilation.registry, apart);
    for (EarlierKernel& kernel : kernels_of(compilation.graph, later, compilation)) {
      if (std::ranges::count(kernels, kernel.key, &EarlierKernel::key) == 0) kernels.push_back(std::move(kernel));
    }
  }
  std::erase_if(kernels, [&](const EarlierKernel& kernel) { return has_kernel(compilation, kernel.key); });
  return kernels;
}

std::optional<Schedule> carried(const Compilation& compilation, const ModelKernel& successor, Schedule schedule) {
  constexpr std::string_view plain = "matmul_";
  if (successor.workload.anchor_op().as<graph::Linear>() != nullptr && schedule.name.starts_with(plain)) {
    schedule.name.replace(0, plain.size(), "linear_");
  }
  if (!obstacle_to(compilation, successor, schedule).empty()) return std::nullopt;
  return schedule;
}

bool carry_pins(const Compilation& compilation, Decisions& decisions, std::vector<std::string>* gaps) {
  if (std::ranges::all_of(decisions.pins, [&](const auto& pin) { return has_kernel(compilation, pin.first); })) {
    return false;
  }
  bool any_moved = false;
  for (const EarlierKernel& earlier : earlier_kernels(compilation, decisions)) {
    const auto pin = decisions.pins.find(earlier.key);
    if (pin == decisions.pins.end()) continue;
    bool moved = false;
    for (const KernelId id : earlier.successors) {
      const ModelKernel& kernel = compilation.kernels[id];
      const std::optional<Schedule> schedule = carried(compilation, kernel, pin->second.schedule);
      if (!schedule) continue;
      decisions.pins.try_emplace(kernel.key, Pin{kernel.name, *schedule});
      moved = any_moved = true;
    }
    if (!moved) continue;
    for (const KernelId id : earlier.successors) {
      const ModelKernel& kernel = compilation.kernels[id];
      if (gaps == nullptr || decisions.pins.contains(kernel.key)) continue;
      gaps->push_back(fmt::format("The pin of {} to '{}' does not apply to {}, which now does some of its work.",
                                  pin->second.kernel, to_string(pin->second.schedule), kernel.name));
    }
    decisions.pins.erase(pin);
  }
  return any_moved;
}

}  // namespace weft::compiler
