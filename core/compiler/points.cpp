#include "compiler/points.h"

#include <algorithm>
#include <cmath>

#include "compiler/entries.h"
#include "compiler/requirements.h"
#include "compiler/stages.h"
#include "ir/rewrite.h"

namespace weft::compiler {
namespace {

using Point = std::map<std::string, onnx::Extent>;

// Tiles that suit one size waste a wave at a slightly larger one, so a GPU needs its points close together.
constexpr double gpu_spacing = 1.5;
constexpr int most_gpu_steps = 11;
constexpr double cpu_spacing = 4;
constexpr int most_cpu_steps = 2;

bool is_batch(const graph::Graph& graph, const std::string& dimension) {
  return std::ranges::any_of(graph.inputs, [&](const graph::Port& port) {
    const ir::Shape& shape = graph[port.tensor].shape;
    return !shape.empty() && ir::is_symbol(shape[0]) && shape[0]->name == dimension;
  });
}

int64_t quarter_of(const onnx::Extent& extent) { return std::max<int64_t>({extent.min, 1, extent.max / 4}); }

/// A quarter of the range; for a batch, which is so often 1, its bottom.
int64_t smallest_tuned(const graph::Graph& graph, const onnx::BoundDimension& dimension) {
  return is_batch(graph, dimension.name) ? std::max<int64_t>(dimension.extent.min, 1) : quarter_of(dimension.extent);
}

/// Points from the smallest sizes to the largest, over which the product of the sizes grows by equal factors. A CPU is
/// busy long before the top of a range, so tuning it there would only be slow.
std::vector<Point> ladder(const onnx::Imported& imported, const Point& ranges, bool gpu) {
  struct Span {
    std::string name;
    double low = 1;
    double high = 1;
  };
  std::vector<Span> spans;
  double least = 1;
  double growth = 1;
  for (const onnx::BoundDimension& dimension : imported.dimensions) {
    if (!ranges.contains(dimension.name)) continue;
    const auto low = static_cast<double>(smallest_tuned(imported.graph, dimension));
    const auto high = std::max(low, static_cast<double>(gpu ? dimension.extent.max : quarter_of(dimension.extent)));
    spans.push_back({dimension.name, low, high});
    least *= low;
    growth *= high / low;
  }
  // Small sizes round coarsely, so the largest dimension goes last and makes up for the others.
  std::ranges::stable_sort(spans, {}, &Span::high);

  const int steps =
      std::clamp(static_cast<int>(std::ceil(std::log(growth) / std::log(gpu ? gpu_spacing : cpu_spacing))), 1,
                 gpu ? most_gpu_steps : most_cpu_steps);
  std::vector<Point> points;
  for (int step = 0; step <= steps; ++step) {
    const double height = static_cast<double>(step) / steps;
    double rest = least * std::pow(growth, height);
    Point& point = points.emplace_back(ranges);
    for (const Span& span : spans) {
      const double wanted = &span == &spans.back() ? rest : span.low * std::pow(span.high / span.low, height);
      const double size = std::clamp(std::round(wanted), 1.0, span.high);
      point[span.name].typical = std::max(point[span.name].min, static_cast<int64_t>(size));
      rest /= size;
    }
  }
  return points;
}

/// The nearest point that the model can take. The sizes that the user chose move last.
Point allowed(const onnx::Imported& imported, Point point, const std::set<std::string>& chosen = {}) {
  ir::SymbolValues wanted;
  std::vector<std::string> order;
  std::set<std::string> ones;
  for (const auto& [name, extent] : point) {
    if (chosen.contains(name) && extent.typical == 1) ones.insert(name);
    wanted[name] = extent.typical.value_or(extent.max);
    order.insert(chosen.contains(name) ? order.begin() : order.end(), name);
  }
  for (const auto& [name, size] : nearest_allowed(imported.graph, wanted, order, ones)) point[name].typical = size;
  return point;
}

}  // namespace

Point first_point(const onnx::Imported& imported) {
  Point point;
  std::set<std::string> chosen;
  for (const onnx::BoundDimension& dimension : imported.dimensions) {
    if (dimension.extent.min == dimension.extent.max) continue;
    onnx::Extent& extent = point[dimension.name] = dimension.extent;
    if (extent.typical) chosen.insert(dimension.name);
    if (!extent.typical) extent.typical = smallest_tuned(imported.graph, dimension);
  }
  return allowed(imported, std::move(point), chosen);
}

std::vector<CompilationPtr> other_points(const Compilation& first, const Settings& settings, const Decisions& decisions,
                                         const Progress& progress) {
  if (first.import->decoder) return other_entries(first, settings, decisions, progress);
  const onnx::Imported& imported = first.import->onnx;
  const Point own = first_point(imported);
  std::vector<Point> points = {own};
  for (Point& point : ladder(imported, own, first.target.is_gpu())) {
    point = allowed(imported, std::move(point));
    if (std::ranges::find(points, point) == points.end()) points.push_back(std::move(point));
  }

  Tensors bound;
  for (const graph::Port& port : imported.graph.inputs) {
    const graph::Tensor& tensor = imported.graph[port.tensor];
    const auto& optional = first.import->model->onnx.graph.optional_inputs;
    if (port.required) {
      bound[port.name] = graph::materialize(*port.required);
    } else if (std::ranges::count(optional, port.name, &onnx::Declaration::name) > 0) {
      // Only its being named keeps it an input.
      bound[port.name] = graph::Array(tensor.type, ir::values_of(tensor.shape));
    }
  }
  std::vector<CompilationPtr> compilations;
  for (size_t i = 1; i < points.size(); ++i) {
    Settings moved = settings;
    for (const onnx::BoundDimension& dimension : imported.dimensions) {
      moved.dimensions[dimension.name] = own.contains(dimension.name) ? points[i][dimension.name] : dimension.extent;
    }
    ImportPtr import = first.import->remembered->points.get(
        points[i], [&] { return import_model(first.import->model, moved, bound); });
    compilations.push_back(compile(std::move(import), settings, decisions, first.target, progress));
  }
  return compilations;
}

}  // namespace weft::compiler
