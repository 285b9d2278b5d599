#include "compiler/decisions.h"

#include <algorithm>
#include <utility>

#include "compiler/choice_points.h"
#include "ir/print.h"

namespace weft::compiler {
namespace {

/// "/layer.11/Add_1" gives "/layer.#/Add_1": only whole numbers of a path count the layers.
std::string without_layer_numbers(const std::string& name) {
  const auto is_separator = [&](size_t i) { return i < name.size() && (name[i] == '.' || name[i] == '/'); };
  std::string pattern;
  for (size_t i = 0; i < name.size();) {
    const size_t end = std::min(name.find_first_not_of("0123456789", i), name.size());
    const bool counts = end > i && i > 0 && is_separator(end);
    pattern += counts ? "#" : name.substr(i, std::max(end, i + 1) - i);
    i = std::max(end, i + 1);
  }
  return pattern;
}

/// What the names of a tensor's repeats share. Where numbered layers lie within numbered stages, the stage's name does
/// not count, so that a UNet's "/down.#/block.#/Add" and "/up.#/block.#/Add" are alike.
std::string layer_pattern(const std::string& name) {
  const std::string pattern = without_layer_numbers(name);
  const size_t first = pattern.find("#/");
  return first != std::string::npos && pattern.find('#', first + 1) != std::string::npos ? pattern.substr(first)
                                                                                         : pattern;
}

Names reached(const Compilation& compilation, const std::string& tensor, Reach reach) {
  return reach == Reach::here ? Names{tensor} : repeats_of(compilation, tensor);
}

/// The tensors, with the members of `links` that operators connect them to, directly or through other members.
Names chain_of(const graph::Graph& graph, Names chain, const Names& links) {
  for (size_t size = 0; size != chain.size();) {
    size = chain.size();
    for (const graph::Operator& op : graph.operators) {
      const std::string& output = graph[op.output].name;
      for (const graph::TensorId id : op.inputs) {
        const std::string& input = graph[id].name;
        if (chain.contains(output) && links.contains(input)) chain.insert(input);
        if (chain.contains(input) && links.contains(output)) chain.insert(output);
      }
    }
  }
  return chain;
}

}  // namespace

Names repeats_of(const Compilation& compilation, const std::string& tensor) {
  const graph::Graph& graph = compilation.graph;
  Names repeats = {tensor};
  const auto own = std::ranges::find(
      graph.operators, tensor, [&](const graph::Operator& op) -> auto& { return graph[op.output].name; });
  if (own == graph.operators.end()) return repeats;

  const std::string pattern = layer_pattern(tensor);
  const std::string shape = ir::to_string(graph[own->output].shape);
  for (const graph::Operator& op : graph.operators) {
    const graph::Tensor& other = graph[op.output];
    if (op.label == own->label && layer_pattern(other.name) == pattern && ir::to_string(other.shape) == shape) {
      repeats.insert(other.name);
    }
  }
  // Names tell a layer's query from its key, which identical kernels may compute. Without such names, kernels must do.
  if (repeats.size() > 1) return repeats;
  const std::vector<fusion::Group>& groups = compilation.partition.groups;
  for (size_t group = 0; group < groups.size(); ++group) {
    const auto member = std::ranges::find(groups[group].members, own - graph.operators.begin(), &fusion::Member::op);
    if (member == groups[group].members.end()) continue;
    for (const fusion::GroupId twin : compilation.kernels[compilation.kernel_of[group]].groups) {
      const fusion::Member& same = groups[twin].members.at(member - groups[group].members.begin());
      repeats.insert(graph[graph.operators[same.op].output].name);
    }
    break;
  }
  return repeats;
}

void split_at(const Compilation& compilation, const std::string& tensor, Reach reach, Decisions& decisions) {
  for (const std::string& name : reached(compilation, tensor, reach)) {
    decisions.fuse.erase(name);
    decisions.split.insert(name);
  }
}

void fuse_across(const Compilation& compilation, const std::string& tensor, Reach reach, Decisions& decisions) {
  fuse_across(compilation, reached(compilation, tensor, reach), decisions);
}

void fuse_across(const Compilation& compilation, Names tensors, Decisions& decisions) {
  const graph::Graph& graph = compilation.graph;
  const auto boundaries = [&] {
    return fusion::partition(graph, compilation.target, compilation.registry,
                             {.split = decisions.split, .fuse = decisions.fuse, .choices = compilation.choices})
        .boundaries;
  };
  std::set<graph::TensorId> seen;
  for (const fusion::Boundary& boundary : boundaries()) seen.insert(boundary.tensor);
  for (Names next = std::move(tensors); !next.empty();) {
    for (const std::string& name : std::exchange(next, {})) {
      decisions.split.erase(name);
      decisions.fuse.insert(name);
    }
    for (const fusion::Boundary& boundary : boundaries()) {
      if (boundary.forcible && seen.insert(boundary.tensor).second) next.insert(graph[boundary.tensor].name);
    }
  }
}

size_t reset_fusion(const Compilation& compilation, const std::string& tensor, Reach reach, Decisions& decisions) {
  size_t count = 0;
  Names fused;
  for (const std::string& name : reached(compilation, tensor, reach)) {
    count += decisions.split.erase(name);
    if (decisions.fuse.contains(name)) fused.insert(name);
  }
  for (const std::string& name : chain_of(compilation.graph, fused, decisions.fuse))
    count += decisions.fuse.erase(name);
  return count;
}

Names tensors_of(const Compilation& compilation, fusion::GroupId group, Reach reach) {
  if (reach == Reach::here) return tensors_of(compilation, group);
  Names tensors;
  for (const fusion::GroupId twin : compilation.kernels[compilation.kernel_of[group]].groups) {
    tensors.merge(tensors_of(compilation, twin));
  }
  return tensors;
}

bool is_kept_in_float32(const Compilation& compilation, fusion::GroupId group, const Decisions& decisions) {
  return std::ranges::any_of(tensors_of(compilation, group),
                             [&](const std::string& tensor) { return decisions.keep_in_float32.contains(tensor); });
}

bool can_keep_in_float32(const Compilation& compilation) {
  return compilation.precision != passes::Precision::model && compilation.precision != passes::Precision::fp32;
}

std::optional<KernelId> find_kernel(const Compilation& compilation, const std::string& name) {
  for (KernelId id = 0; id < std::ssize(compilation.kernels); ++id) {
    if (compilation.kernels[id].name == name || compilation.kernels[id].key == name) return id;
  }
  return std::nullopt;
}

Names tensors_named(const Compilation& compilation, const std::string& name, Reach reach) {
  const std::optional<KernelId> id = find_kernel(compilation, name);
  if (!id) return reached(compilation, name, reach);
  Names tensors = tensors_of(compilation, compilation.kernels[*id].groups[0], Reach::all_repeats);
  if (std::ranges::count(compilation.graph.tensors, name, &graph::Tensor::name) > 0) tensors.insert(name);
  return tensors;
}

bool forget(const Compilation& compilation, const std::string& name, Reach reach, Decisions& decisions) {
  const std::optional<KernelId> id = find_kernel(compilation, name);
  size_t count = reset_fusion(compilation, name, reach, decisions);
  for (const std::string& tensor : tensors_named(compilation, name, reach))
    count += decisions.keep_in_float32.erase(tensor);
  for (const ChoiceFamily& family : choice_families(compilation)) {
    if (std::ranges::count(family.tensors, name) == 0 || reach == Reach::here) continue;
    for (const std::string& tensor : family.tensors) count += decisions.choices[family.kind].erase(tensor);
  }
  for (auto& [kind, answers] : decisions.choices) count += answers.erase(name);
  std::erase_if(decisions.choices, [](const auto& entry) { return entry.second.empty(); });
  count += std::erase_if(decisions.pins, [&](const auto& entry) {
    const auto& [key, pin] = entry;
    const bool dormant = !find_kernel(compilation, key);
    return dormant ? key == name || pin.kernel == name : id && key == compilation.kernels[*id].key;
  });
  return count > 0;
}

void release_shapes(const Import& import, Settings& settings) {
  for (const onnx::Declaration& input : import.model->onnx.graph.inputs) {
    if (input.shape) settings.shapes.erase(input.name);
  }
}

Settings with_dimension(const Import& import, Settings settings, const std::string& name, const onnx::Extent& extent) {
  release_shapes(import, settings);
  for (const onnx::BoundDimension& dimension : import.onnx.dimensions) {
    settings.dimensions[dimension.name] = dimension.extent;
  }
  settings.dimensions[name] = extent;
  return settings;
}

}  // namespace weft::compiler
