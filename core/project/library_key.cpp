#include "project/library_key.h"

#include "project/project.h"
#include "script/registry.h"
#include "support/file.h"
#include "support/hash.h"

namespace weft::project {
namespace {

/// A plugin may import those beside it.
void add_plugins(Hasher& hasher, const std::string& path) {
  const std::string folder = is_folder(path) ? path : parent_path(path);
  if (!is_folder(path)) hasher.add(read_file(path));
  for (const auto& [name, where] : script::scripts_in(folder)) hasher.add(read_file(where));
}

}  // namespace

std::string library_key(const Compilation& compilation, const Document& document) {
  const ModelFile& model = *compilation.import->model;
  Hasher hasher;
  hasher.add(model.hash).add(device_label(compilation.target)).add(compilation.target.architecture);
  hasher.add(describe(compilation));
  for (const std::string& file : model.onnx.data_files)
    hasher.add(canonical_path(file)).add(file_status(file).modified);
  for (const graph::Port& port : compilation.graph.inputs) {
    hasher.add(port.name);
    if (port.required) hasher.add(graph::materialize(*port.required).bytes());
  }
  if (is_folder(user_plugin_folder())) add_plugins(hasher, user_plugin_folder());
  for (const std::string& path : document.settings.plugins) add_plugins(hasher, path);

  for (const auto& [kind, answers] : compilation.choices) {
    for (const auto& [tensor, on] : answers) hasher.add(choice_text(kind, on, tensor));
  }

  // Files count by their contents, above.
  Document options = document;
  options.settings.bindings.clear();
  options.settings.plugins.clear();
  for (const std::string& word : to_arguments(options)) hasher.add(word);
  return hasher.digest();
}

}  // namespace weft::project
