#include "compiler/regions.h"

#include <fmt/format.h>

#include "compiler/stages.h"
#include "ir/print.h"
#include "ir/rewrite.h"

namespace weft::compiler {
namespace {

/// "Loop decode", from "node `decode` (Loop)"; but "If_12", which has its type in its name.
std::string short_title(const std::string& title) {
  const size_t name = title.find('`');
  const size_t type = title.rfind("` (");
  if (type == std::string::npos || type <= name || !title.ends_with(')')) return title;
  const std::string own_type = title.substr(type + 3, title.size() - type - 4);
  const std::string own_name = title.substr(name + 1, type - name - 1);
  return own_name.starts_with(own_type) ? own_name : own_type + " " + own_name;
}

using Dimensions = std::map<std::string, onnx::Extent>;

Enclosure enclosure_of(const graph::Control& control, const Dimensions& given) {
  const std::string title = short_title(control.title);
  const auto* loop = control.as<graph::Loop>();
  if (loop == nullptr) return {title + (control.as<graph::If>() != nullptr ? ": then" : ": else")};
  if (loop->condition.as_integer() != 1 || loop->trips->bounds.max >= INT32_MAX)
    return {title + ": until the data ends it", given.contains(loop->count->name) ? ir::value_of(loop->count) : 1};
  const int64_t trips = ir::value_of(loop->trips);
  if (loop->trips.as_integer()) return {fmt::format("{}: {} times", title, trips), trips};
  return {fmt::format("{}: {} times, here {}", title, ir::to_string(loop->trips), trips), trips};
}

std::vector<std::vector<Enclosure>> enclosures_at(const graph::Graph& graph, const Dimensions& given) {
  std::vector<std::vector<Enclosure>> around(1);
  for (const graph::Control& control : graph.controls) {
    std::vector<Enclosure> next = around.back();
    const bool turns = control.as<graph::Else>() != nullptr;
    if (turns || control.as<graph::EndIf>() != nullptr || control.as<graph::EndLoop>() != nullptr) next.pop_back();
    if (turns || control.as<graph::If>() != nullptr || control.as<graph::Loop>() != nullptr)
      next.push_back(enclosure_of(control, given));
    around.push_back(std::move(next));
  }
  return around;
}

}  // namespace

std::vector<std::vector<Enclosure>> enclosures_of(const graph::Graph& graph) { return enclosures_at(graph, {}); }

std::vector<double> group_launches(const Compilation& compilation) {
  // The settings hold a loop's count once it has been seen on the user's data.
  const std::optional<onnx::ImportOptions>& options = compilation.import->remembered->options;
  const std::vector<std::vector<Enclosure>> around =
      enclosures_at(compilation.graph, options ? options->dimensions : Dimensions());
  std::vector<double> launches;
  for (const fusion::Group& group : compilation.partition.groups) {
    double& count = launches.emplace_back(1);
    for (const Enclosure& enclosure : around[compilation.graph.operators[group.anchor].block])
      count *= static_cast<double>(enclosure.trips);
  }
  return launches;
}

std::vector<double> kernel_launches(const Compilation& compilation) {
  const std::vector<double> of_groups = group_launches(compilation);
  std::vector<double> launches(compilation.kernels.size());
  for (size_t group = 0; group < of_groups.size(); ++group) launches[compilation.kernel_of[group]] += of_groups[group];
  return launches;
}

}  // namespace weft::compiler
