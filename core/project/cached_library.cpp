#include "project/cached_library.h"

#include <algorithm>
#include <filesystem>

#include "decoder/decoder.h"
#include "project/project.h"
#include "script/registry.h"
#include "support/error.h"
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

std::string name_in_cache(const Session& session, const Compilation& compilation, const Document& document,
                          const CacheOptions& options) {
  const FileStatus program = file_status(executable_path());
  Hasher hasher;
  hasher.add(library_key(compilation, document)).add(program.size).add(program.modified);
  hasher.add(fmt::format("{} {} {}", options.budget_seconds, options.tolerance,
                         static_cast<int>(session.environment().reference)));
  for (KernelId id = 0; id < std::ssize(compilation.kernels) && options.budget_seconds == 0; ++id) {
    hasher.add(to_string(choice_of(compilation, document, id).schedule));
  }
  return "model_" + hasher.digest();
}

}  // namespace

std::string library_key(const Compilation& compilation, const Document& document) {
  const ModelFile& model = *compilation.import->model;
  Hasher hasher;
  hasher.add(model.hash).add(device_label(compilation.target)).add(compilation.target.architecture);
  hasher.add(describe(compilation));
  if (const auto& decoder = compilation.import->decoder) {
    hasher.add(runtime::serialize({.states = states_of(*decoder), .generation = decoder->generation}));
    if (decoder->encoder) hasher.add(compiler::open_model(decoder->encoder->path)->hash);
  }
  for (const std::string& file : model.onnx.data_files) hasher.add(map_file(file).bytes());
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

std::string libraries_folder(const Session& session) {
  const std::string& cache = session.environment().cache;
  return canonical_path(join_path(cache.empty() ? default_cache_folder() : cache, "libraries"));
}

CachedLibrary cached_library(Session& session, const Compilation& compilation, Document document,
                             const CacheOptions& options, const Progress& progress) {
  CachedLibrary library{libraries_folder(session), name_in_cache(session, compilation, document, options)};
  const std::vector<std::string> files = {library.name + ".weights", library.name + ".py", library.name + ".json",
                                          "lib" + library.name + ".so"};
  const auto take = [&](const std::string& file) {
    touch(join_path(library.folder, file));  // The cache drops what has not been used for longest.
    return exists(join_path(library.folder, file));
  };
  if (std::ranges::all_of(files, take)) return library;

  if (options.budget_seconds > 0) {
    Tuning tuning = tune(session, compilation, document, {.budget_seconds = options.budget_seconds}, progress);
    progress.checkpoint();
    if (!tuning.faults.empty()) fail(ErrorKind::failed, "{}", tuning.faults.front());
    document.results = std::move(tuning.results);
  }
  if (!is_writable(library.folder) && !options.spare_folder.empty())
    library.folder = canonical_path(options.spare_folder);
  make_folders(library.folder);
  const TemporaryFolder staging(library.folder);
  export_library(session, compilation, document, {staging.path(), library.name, options.data, options.tolerance},
                 progress);
  for (const std::string& file : files) std::filesystem::rename(staging / file, join_path(library.folder, file));
  library.built = true;
  return library;
}

}  // namespace weft::project
