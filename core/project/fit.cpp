#include "project/fit.h"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

#include "decoder/roles.h"
#include "onnx/input_shapes.h"
#include "project/cached_library.h"
#include "project/project.h"
#include "support/error.h"
#include "support/file.h"
#include "support/hash.h"

namespace weft::project {
namespace {

using Extents = std::map<std::string, onnx::Extent>;

std::string own_name(const std::string& input, size_t axis) { return fmt::format("{}[{}]", input, axis); }

/// The top of a new range. Doubling keeps the compilations few, and batches and sequences start with room to spare.
/// A decoder's cache holds a sequence too, and grows at every run.
int64_t top_for(const onnx::InputShapes& bound, const std::string& dimension, int64_t largest, bool has_cache) {
  int64_t least = 0;
  for (const onnx::Declaration& input : bound.inputs) {
    const std::vector<onnx::Dimension> shape = input.shape.value_or(std::vector<onnx::Dimension>());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis].name != dimension) continue;
      least = std::max<int64_t>(least, axis == 0 ? 16 : shape.size() <= 3 || has_cache ? 256 : 0);
    }
  }
  return std::max(least, static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(largest) + 1)));
}

/// Those that the user gave, by a dimension's name or in an input's shape.
Extents given_extents(const onnx::Model& model, const Settings& settings) {
  Extents given;
  const onnx::ImportOptions options{.dimensions = settings.dimensions, .shapes = settings.shapes};
  for (const onnx::BoundDimension& dimension : onnx::bind_input_shapes(model.graph, options).dimensions) {
    if (!dimension.assumed) given[dimension.name] = dimension.extent;
  }
  return given;
}

Settings with_extents(Settings settings, const onnx::Model& model, const Tensors& inputs, const Extents& extents) {
  std::erase_if(settings.dimensions, [](const auto& entry) { return !entry.first.starts_with('@'); });
  settings.dimensions.insert(extents.begin(), extents.end());
  settings.shapes.clear();
  for (const onnx::Declaration& input : model.graph.inputs) {
    if (input.shape || !inputs.contains(input.name)) continue;
    // Only a whole shape gives an undeclared rank.
    std::vector<onnx::Extent>& shape = settings.shapes[input.name];
    for (size_t axis = 0; axis < inputs.at(input.name).shape().size(); ++axis) {
      shape.push_back(extents.at(own_name(input.name, axis)));
    }
  }
  return settings;
}

/// Null if the model cannot take such ranges.
ImportPtr try_import(const ModelPtr& model, const Settings& settings) {
  try {
    ImportPtr import = import_model(model, settings, {});
    return import->onnx.unsupported.empty() ? import : nullptr;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid && error.kind() != ErrorKind::unsupported) throw;
    return nullptr;
  }
}

}  // namespace

std::vector<std::string> drop_foreign_settings(const onnx::Model& model, Settings& settings) {
  std::set<std::string> names;
  for (const auto* inputs : {&model.graph.inputs, &model.graph.optional_inputs}) {
    for (const onnx::Declaration& input : *inputs) {
      names.insert(input.name);
      for (size_t axis = 0; input.shape && axis < input.shape->size(); ++axis) {
        names.insert({(*input.shape)[axis].name, own_name(input.name, axis)});
      }
    }
  }
  for (const onnx::Node& node : model.graph.nodes) {
    for (const std::string& output : node.outputs) names.insert(fmt::format("@{}/{}", output, node.type));
  }
  std::vector<std::string> dropped;
  const auto is_foreign = [&](const auto& entry) {
    if (!names.contains(entry.first)) dropped.push_back(entry.first);
    return !names.contains(entry.first);
  };
  std::erase_if(settings.dimensions, is_foreign);
  std::erase_if(settings.shapes, is_foreign);
  std::erase_if(settings.bindings, is_foreign);
  settings.cut.clear();
  settings.start.clear();
  return dropped;
}

SeenShapes::SeenShapes(const Session& session, ModelPtr model, const Document& document) : model_(std::move(model)) {
  Hasher key;
  key.add(model_->hash);
  for (const std::string& word : to_arguments(document)) key.add(word);
  path_ = join_path(libraries_folder(session), "shapes_" + key.digest() + ".json");
  try {
    nlohmann::json::parse(read_file(path_)).at("sizes").get_to(sizes_);
  } catch (const std::exception&) {
    sizes_.clear();  // A file that is missing or damaged costs only compilations.
  }
}

ImportPtr SeenShapes::fit(const Tensors& inputs, Settings& settings) {
  const onnx::Model& model = model_->onnx;
  const onnx::InputShapes bound = onnx::bind_input_shapes(model.graph, {.data = inputs});
  const Extents given = given_extents(model, settings);
  const bool has_cache = decoder::takes_cache(model);
  Extents roomy;
  Extents tight;
  Extents fixed;
  for (const onnx::BoundDimension& dimension : bound.dimensions) {
    const std::string& name = dimension.name;
    const int64_t size = dimension.extent.min;
    auto& [smallest, largest] = sizes_.try_emplace(name, size, size).first->second;
    smallest = std::min(smallest, size);
    largest = std::max(largest, size);
    fixed[name] = dimension.extent;
    onnx::Extent seen = {smallest, largest};
    if (const auto own = given.find(name); own != given.end()) {
      if (own->second.min <= smallest && largest <= own->second.max) {
        roomy[name] = tight[name] = own->second;
        continue;
      }
      seen = {std::min(smallest, own->second.min), std::max(largest, own->second.max)};
    }
    roomy[name] = tight[name] = seen;
    if (seen.min < seen.max) roomy[name] = {std::min<int64_t>(seen.min, 1), top_for(bound, name, seen.max, has_cache)};
  }

  // Inputs that the model cannot take are refused here, before anything is compiled for them.
  const Settings exact = with_extents(settings, model, inputs, fixed);
  ImportPtr at_these_sizes = import_model(model_, exact, {});
  for (const Extents& extents : {roomy, tight}) {
    if (extents == fixed) break;
    const Settings ranged = with_extents(settings, model, inputs, extents);
    if (ImportPtr import = try_import(model_, ranged)) {
      settings = ranged;
      return import;
    }
  }
  settings = exact;
  return at_these_sizes;
}

void SeenShapes::remember() const {
  if (is_writable(path_)) write_file(path_, nlohmann::json{{"version", 1}, {"sizes", sizes_}}.dump());
}

}  // namespace weft::project
