#include "settings.h"

#include <algorithm>

#include "compiler/bindings.h"
#include "support/error.h"
#include "support/file.h"

namespace weft::cli {
namespace {

/// trtexec's three options, as ranges.
void apply_shape_ranges(const Arguments& arguments, project::Settings& settings) {
  const auto parse = [](const std::string& text) {
    return text.empty() ? decltype(settings.shapes)() : project::parse_shapes(text);
  };
  const auto smallest = parse(arguments.min_shapes);
  const auto typical = parse(arguments.opt_shapes);
  const auto largest = parse(arguments.max_shapes);
  for (const auto* given : {&smallest, &typical, &largest}) {
    for (const auto& [input, shape] : *given) {
      if (smallest.contains(input) != largest.contains(input)) {
        fail(ErrorKind::invalid, "the input '{}' must be in both --minShapes and --maxShapes, or in neither", input);
      }
      const auto& low = smallest.contains(input) ? smallest.at(input) : shape;
      const auto& high = largest.contains(input) ? largest.at(input) : shape;
      const auto& middle = typical.contains(input) ? typical.at(input) : high;
      if (low.size() != high.size() || middle.size() != high.size()) {
        fail(ErrorKind::invalid, "--minShapes, --optShapes and --maxShapes give the input '{}' different ranks", input);
      }
      std::vector<onnx::Extent>& range = settings.shapes[input] = {};
      for (size_t i = 0; i < low.size(); ++i) {
        range.push_back(project::parse_extent(fmt::format("{}..{}@{}", low[i].min, high[i].max, middle[i].max)));
      }
    }
  }
}

bool has_tensor(const onnx::Model& model, const std::string& name) {
  return std::ranges::any_of(model.graph.nodes,
                             [&](const onnx::Node& node) { return std::ranges::count(node.outputs, name) > 0; });
}

std::vector<std::string> tensor_names(const onnx::Model& model, const std::vector<std::string>& lists) {
  std::vector<std::string> names;
  for (const std::string& list : lists) {
    // A tensor's own name may hold commas.
    for (size_t start = 0; start < list.size();) {
      const size_t end = has_tensor(model, list) ? list.size() : std::min(list.find(',', start), list.size());
      names.push_back(list.substr(start, end - start));
      start = end + 1;
    }
  }
  return names;
}

}  // namespace

project::Environment environment_of(const Arguments& arguments) {
  project::Environment environment{.cache = arguments.cache, .python = arguments.python};
  if (arguments.reference == "onnxruntime") environment.reference = project::Reference::onnx_runtime;
  if (arguments.reference == "weft") environment.reference = project::Reference::weft;
  if (!arguments.workers.empty()) {
    environment.worker = arguments.workers.front();
    environment.helpers.assign(arguments.workers.begin() + 1, arguments.workers.end());
  }
  return environment;
}

std::pair<std::string, std::string> split_at(const std::string& text, size_t position, std::string_view usage) {
  if (position == std::string::npos || position == 0) fail(ErrorKind::invalid, "'{}' does not fit {}", text, usage);
  return {text.substr(0, position), text.substr(position + 1)};
}

void apply_settings(const Arguments& arguments, const onnx::Model& model, project::Settings& settings) {
  if (!arguments.target.empty()) settings.target = arguments.target;
  if (!arguments.precision.empty()) settings.precision = project::parse_precision(arguments.precision);
  if (arguments.threads) settings.threads = *arguments.threads;
  for (const std::string& text : arguments.dimensions) {
    const auto [name, size] = split_at(text, text.rfind('='), "--dim NAME=SIZE");
    settings.dimensions[name] = project::parse_extent(size);
  }
  for (const std::string& text : arguments.shapes) {
    for (const auto& [input, shape] : project::parse_shapes(text)) settings.shapes[input] = shape;
  }
  apply_shape_ranges(arguments, settings);
  for (const std::string& text : arguments.bindings) {
    const auto [input, values] = split_at(text, text.find('='), "--bind INPUT=VALUES");
    settings.bindings[input] = project::parse_binding(values);
  }
  if (arguments.context) settings.context = *arguments.context;
  if (arguments.sequences) settings.sequences = *arguments.sequences;
  if (!arguments.entry.empty()) settings.entry = arguments.entry;
  if (!arguments.start.empty()) settings.start = tensor_names(model, arguments.start);
  if (!arguments.cut.empty()) settings.cut = tensor_names(model, arguments.cut);
  for (const std::string& plugin : arguments.plugins) {
    const std::string path = canonical_path(plugin);
    if (std::ranges::count(settings.plugins, path) == 0) settings.plugins.push_back(path);
  }
}

}  // namespace weft::cli
