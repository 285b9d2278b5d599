#include "project/points.h"

#include <algorithm>
#include <cmath>

#include "ir/print.h"
#include "project/candidates.h"
#include "project/choice.h"
#include "schedule/lower.h"
#include "support/error.h"

namespace weft::project {
namespace {

using Point = std::map<std::string, onnx::Extent>;

constexpr size_t most_points = 8;
constexpr size_t most_packings_tried = 24;

bool is_batch(const graph::Graph& graph, const std::string& dimension) {
  return std::ranges::any_of(graph.inputs, [&](const graph::Port& port) {
    const ir::Shape& shape = graph[port.tensor].shape;
    return !shape.empty() && ir::is_symbol(shape[0]) && shape[0]->name == dimension;
  });
}

/// The top of a range and a quarter of it; for a batch, which is so often 1, the bottom too. A CPU is busy long before
/// the top, so that would only make tuning slow.
std::set<int64_t> sizes_to_tune(const graph::Graph& graph, const onnx::BoundDimension& dimension, bool gpu) {
  const int64_t least = std::max<int64_t>(dimension.extent.min, 1);
  std::set<int64_t> sizes = {std::max(least, dimension.extent.max / 4)};
  if (is_batch(graph, dimension.name)) sizes.insert(least);
  if (gpu) sizes.insert(dimension.extent.max);
  return sizes;
}

/// Equal for schedules that want the same bytes as weights; absent for one that does not fit.
std::optional<std::string> packing_of(const Compilation& compilation, const Kernel& kernel, const Schedule& schedule) {
  if (!obstacle_to(compilation, kernel, schedule).empty()) return std::nullopt;
  schedule::Program program;
  try {
    program =
        schedule::lower(kernel.workload, candidate_of(kernel, schedule), compilation.target, compilation.registry);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    return std::nullopt;
  }
  std::set<std::string> recipes;
  for (const schedule::Binding& binding : program.bindings) {
    if (binding.weight && binding.weight->body.defined()) {
      recipes.insert(ir::to_string(binding.buffer->shape) + ir::to_string(binding.weight->body));
    }
  }
  std::string packing;
  for (const std::string& recipe : recipes) packing += recipe + "\n";
  return packing;
}

const std::string& anchor_name(const Compilation& compilation, fusion::GroupId group) {
  return compilation.graph[compilation.graph.operators[compilation.partition.groups[group].anchor].output].name;
}

/// The chosen schedule, then those that were measured from the fastest on, then `fallback`, then the untried ones.
std::vector<Schedule> preferences(const Compilation& compilation, const Document& document, KernelId kernel,
                                  const Schedule& fallback) {
  std::vector<Trial> trials = trials_of(compilation, document, kernel);
  std::erase_if(trials, [](const Trial& trial) { return !trial.reason.empty(); });
  std::ranges::stable_sort(
      trials, {}, [](const Trial& trial) { return trial.outcome == Outcome::measured ? trial.time.median : HUGE_VAL; });
  trials.resize(std::min(trials.size(), most_packings_tried));
  std::vector<Schedule> schedules = {choice_of(compilation, document, kernel).schedule};
  for (const Trial& trial : trials) schedules.push_back(trial.schedule);
  schedules.insert(schedules.begin() + 1 + std::ranges::count(trials, Outcome::measured, &Trial::outcome), fallback);
  return schedules;
}

}  // namespace

Point first_point(const onnx::Imported& imported) {
  Point point;
  for (const onnx::BoundDimension& dimension : imported.dimensions) {
    if (dimension.extent.min == dimension.extent.max) continue;
    onnx::Extent& extent = point[dimension.name] = dimension.extent;
    if (!extent.typical) extent.typical = *sizes_to_tune(imported.graph, dimension, false).begin();
  }
  return point;
}

std::vector<CompilationPtr> other_points(const Compilation& first, const Document& document, const Progress& progress) {
  const onnx::Imported& imported = first.import->onnx;
  const Point own = first_point(imported);
  std::vector<Point> points = {own};
  for (const onnx::BoundDimension& dimension : imported.dimensions) {
    if (!own.contains(dimension.name)) continue;
    const size_t count = points.size();
    for (const int64_t size : sizes_to_tune(imported.graph, dimension, first.target.is_gpu())) {
      if (size == own.at(dimension.name).typical) continue;
      for (size_t i = 0; i < count && points.size() < most_points; ++i) {
        points.push_back(points[i]);
        points.back()[dimension.name].typical = size;
      }
    }
  }

  Tensors bound;
  for (const graph::Port& port : imported.graph.inputs) {
    if (port.required) bound[port.name] = graph::materialize(*port.required);
  }
  std::vector<CompilationPtr> compilations;
  for (size_t i = 1; i < points.size(); ++i) {
    Settings settings = document.settings;
    for (const onnx::BoundDimension& dimension : imported.dimensions) {
      settings.dimensions[dimension.name] = own.contains(dimension.name) ? points[i][dimension.name] : dimension.extent;
    }
    compilations.push_back(
        compile(import_model(first.import->model, settings, bound), document, first.target, progress));
  }
  return compilations;
}

Document share_packing(const Compilation& first, const Compilation& point, Document document) {
  std::map<std::string_view, KernelId> by_anchor;
  for (fusion::GroupId group = 0; group < std::ssize(first.kernel_of); ++group) {
    by_anchor[anchor_name(first, group)] = first.kernel_of[group];
  }
  for (KernelId id = 0; id < std::ssize(point.kernels); ++id) {
    const Kernel& kernel = point.kernels[id];
    const auto twin = by_anchor.find(anchor_name(point, kernel.groups[0]));
    if (twin == by_anchor.end()) continue;
    const Schedule theirs = choice_of(first, document, twin->second).schedule;
    const std::optional<std::string> packing = packing_of(first, first.kernels[twin->second], theirs);
    for (const Schedule& schedule : preferences(point, document, id, theirs)) {
      if (!packing || packing_of(point, kernel, schedule) != packing) continue;
      document.results.chosen[kernel.key] = schedule;
      break;
    }
  }
  return document;
}

}  // namespace weft::project
