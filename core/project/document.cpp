#include "project/document.h"

#include <algorithm>
#include <array>

#include "compiler/bindings.h"
#include "project/json_archive.h"
#include "support/error.h"
#include "support/file.h"

namespace weft::project {
namespace {

using stored::Json;
using stored::Place;

constexpr std::string_view format_name = "weft-project";
constexpr int max_depth = 16;

std::string one_line(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

/// Indents all but the records of a list, which take a line each, so that a change to one is one line of a diff.
void print(const Json& json, size_t depth, bool listed, std::string& text) {
  const auto holds_records = [](const Json& item) { return item.is_array() && !item.empty() && item[0].is_object(); };
  if (!json.is_structured() || json.empty() || (listed && std::none_of(json.begin(), json.end(), holds_records))) {
    text += one_line(json);
    return;
  }
  text += json.is_array() ? '[' : '{';
  for (auto item = json.begin(); item != json.end(); ++item) {
    text += (item == json.begin() ? "\n" : ",\n") + std::string(2 * (depth + 1), ' ');
    if (json.is_object()) text += one_line(item.key()) + ": ";
    print(*item, depth + 1, json.is_array(), text);
  }
  text += "\n" + std::string(2 * depth, ' ') + (json.is_array() ? ']' : '}');
}

/// Only the folder is resolved: a model may be a link, and its external weights lie beside the link.
std::string absolute_path(const std::string& path) {
  return join_path(canonical_path(parent_path(path)), file_name(path));
}

void map_paths(Document& document, const std::function<std::string(const std::string&)>& map) {
  document.model = map(document.model);
  for (auto& [input, file] : document.settings.bindings) {
    if (!compiler::is_literal(file)) file = map(file);
  }
  for (std::string& plugin : document.settings.plugins) plugin = map(plugin);
}

/// The earliest version that can hold a project. A Weft that does not know a key only warns of it, and would build
/// another model than the project describes, so it must refuse the file. Version 2 only added keys, so a file of
/// version 1 needs no conversion.
int version_for(const Json& json) {
  constexpr std::array added_in_2 = {"/settings/start",        "/settings/context",  "/settings/entry",
                                     "/settings/quantisation", "/decisions/choices", "/choices"};
  return std::ranges::any_of(added_in_2, [&](const char* key) { return json.contains(Place(key)); }) ? 2 : 1;
}

Json parse_project(const std::string& text) {
  const auto limit_depth = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > max_depth) fail(ErrorKind::invalid, "it is nested more deeply than any project");
    return true;
  };
  Json json;
  try {
    json = Json::parse(text, limit_depth);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    fail(ErrorKind::invalid, "it is not JSON: {}", message.substr(message.find("] ") + 2));
  }
  if (!json.is_object() || json["format"] != format_name || !json["version"].is_number_unsigned()) {
    fail(ErrorKind::invalid, "it lacks a project's format and version");
  }
  if (json["version"] > project_version) {
    fail(ErrorKind::invalid, "it has version {}, and this Weft reads up to version {}; open it with a newer Weft",
         json["version"].dump(), project_version);
  }
  return json;
}

}  // namespace

bool is_project_path(const std::string& path) {
  return file_extension(path) == project_extension || path.ends_with(project_extension);
}

Document open_document(const std::string& path) {
  if (!is_project_path(path)) return {.model = absolute_path(path)};
  const std::string text = read_file(path);
  Document document;
  try {
    const Json json = parse_project(text);
    stored::Reader(json, Place(), document.unknown_keys).read_all(document, {"format", "version"});
    if (document.model.empty()) fail(ErrorKind::invalid, "it names no model");
  } catch (const Error& error) {
    fail(ErrorKind::invalid, "cannot open the project '{}': {}", path, error.what());
  }
  // Paths start from the file itself. A tree of links, as build systems make, has the model beside the link instead.
  std::string folder = parent_path(canonical_path(path));
  if (!exists(join_path(folder, document.model)) && exists(join_path(parent_path(path), document.model)))
    folder = parent_path(path);
  map_paths(document, [&](const std::string& file) { return absolute_path(join_path(folder, file)); });
  return document;
}

std::string to_text(const Document& document, const std::string& folder) {
  Document relative = document;
  map_paths(relative, [&](const std::string& file) {
    const std::string way = relative_path(canonical_path(parent_path(file)), canonical_path(folder));
    return way == "." ? file_name(file) : join_path(way, file_name(file));
  });
  Json json = {{"format", format_name}, {"version", project_version}};
  stored::Writer writer(json);
  stored::fields(writer, relative);
  json["version"] = version_for(json);
  for (const Document::UnknownKey& key : document.unknown_keys) {
    const Place place(key.pointer);
    if (json.contains(place.parent_pointer())) json[place] = Json::parse(key.value);
  }
  std::string text;
  print(json, 0, false, text);
  return text + "\n";
}

void save_document(const Document& document, const std::string& path) {
  FileWriter file(path);
  file.write(to_text(document, parent_path(file.path())));
  file.synchronize();
  file.commit();
}

Document reconcile(const Compilation& compilation, Document document) {
  // While the model is the same, a decision that is stale under these settings may still serve others.
  const ModelFile& model = compilation.import->model->source();
  if (document.model_hash != model.hash) remove_stale(compilation, document.decisions);
  document.model = model.path;
  document.model_hash = model.hash;
  if (document.settings.target.empty()) document.settings.target = compilation.target.is_gpu() ? "cuda" : "cpu";
  return document;
}

}  // namespace weft::project
