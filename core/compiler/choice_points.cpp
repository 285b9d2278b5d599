#include "compiler/choice_points.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <unordered_map>

#include "support/error.h"

namespace weft::compiler {

std::vector<ChoiceFamily> choice_families(const Compilation& compilation) {
  std::unordered_map<std::string_view, const fusion::Boundary*> boundaries;
  for (const fusion::Boundary& boundary : compilation.partition.boundaries) {
    boundaries[compilation.graph[boundary.tensor].name] = &boundary;
  }
  std::vector<ChoiceFamily> families;
  std::map<std::tuple<std::string, bool, std::string, std::set<KernelId>>, size_t> numbers;
  for (const graph::ChoicePoint& point : compilation.choice_points) {
    std::set<fusion::GroupId> groups;
    for (const graph::NodeId node : point.nodes) {
      groups.insert(compilation.fates[node].groups.begin(), compilation.fates[node].groups.end());
    }
    // An operator that has no kernel of its own, such as a concatenation in place, bears on those that write it.
    if (const auto found = boundaries.find(point.tensor); groups.empty() && found != boundaries.end()) {
      groups.insert(found->second->writers.begin(), found->second->writers.end());
    }
    std::set<KernelId> kernels;
    for (const fusion::GroupId group : groups) kernels.insert(compilation.kernel_of[group]);

    const auto [number, is_new] = numbers.try_emplace({point.kind, point.on, point.work, kernels}, families.size());
    if (is_new) families.push_back({point.kind, point.on});
    families[number->second].tensors.push_back(point.tensor);
    families[number->second].groups.merge(groups);
  }
  return families;
}

std::optional<bool> decision_on(const Decisions& decisions, const std::string& kind, const std::string& tensor) {
  if (kind == fusion::fuse_choice && decisions.split.contains(tensor)) return false;
  if (kind == fusion::fuse_choice && decisions.fuse.contains(tensor)) return true;
  return graph::find_choice(decisions.choices, kind, tensor);
}

std::vector<std::string> tensors_to_reverse(const Compilation& compilation, const Decisions& decisions,
                                            const ChoiceFamily& family) {
  if (family.kind != fusion::fuse_choice || family.on) return family.tensors;
  Decisions fused = decisions;
  fuse_across(compilation, Names(family.tensors.begin(), family.tensors.end()), fused);
  std::vector<std::string> tensors = family.tensors;
  for (const std::string& tensor : fused.fuse) {
    if (!decisions.fuse.contains(tensor) && std::ranges::count(family.tensors, tensor) == 0) tensors.push_back(tensor);
  }
  return tensors;
}

void choose(const Compilation& compilation, const std::string& text, Reach reach, Decisions& decisions) {
  const size_t equals = text.find('=');
  const size_t colon = text.find(':', equals);
  const std::string answer = equals == std::string::npos ? "" : text.substr(equals + 1, colon - equals - 1);
  if (answer != "on" && answer != "off") {
    fail(ErrorKind::invalid, "'{}' is not a choice: write KIND=on or KIND=off, with :TENSOR after it for one point",
         text);
  }
  const std::string kind = text.substr(0, equals);
  const std::string tensor = colon == std::string::npos ? "" : text.substr(colon + 1);

  Names tensors;
  Names kinds;
  for (const ChoiceFamily& family : choice_families(compilation)) {
    kinds.insert(family.kind);
    if (family.kind != kind || (!tensor.empty() && std::ranges::count(family.tensors, tensor) == 0)) continue;
    if (tensor.empty() || reach == Reach::all_repeats) tensors.insert(family.tensors.begin(), family.tensors.end());
    if (!tensor.empty()) tensors.insert(tensor);
  }
  if (tensors.empty()) {
    fail(ErrorKind::invalid, "the model has no choice point for '{}'; 'weft explain --json' lists its points{}{}", text,
         kinds.empty() ? "" : ", whose kinds are ", fmt::join(kinds, ", "));
  }
  const bool on = answer == "on";
  if (kind == fusion::fuse_choice && on) return fuse_across(compilation, tensors, decisions);
  for (const std::string& name : tensors) {
    if (kind == fusion::fuse_choice) {
      split_at(compilation, name, Reach::here, decisions);
    } else {
      decisions.choices[kind][name] = on;
    }
  }
}

void reset_choice(const Compilation& compilation, const std::string& kind, const std::string& tensor, Reach reach,
                  Decisions& decisions) {
  auto& answers = decisions.choices[kind];
  answers.erase(tensor);
  for (const ChoiceFamily& family : choice_families(compilation)) {
    if (reach == Reach::here || family.kind != kind || std::ranges::count(family.tensors, tensor) == 0) continue;
    for (const std::string& name : family.tensors) answers.erase(name);
  }
  if (answers.empty()) decisions.choices.erase(kind);
}

std::string choice_text(const std::string& kind, bool on, const std::string& tensor) {
  return fmt::format("{}={}:{}", kind, on ? "on" : "off", tensor);
}

}  // namespace weft::compiler
