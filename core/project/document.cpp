// The `.weftproj` file. docs/projects.md describes its fields.

#include "project/document.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "compiler/bindings.h"
#include "project/project.h"
#include "support/error.h"
#include "support/file.h"

namespace weft::project {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view format_name = "weft-project";
constexpr int max_depth = 16;

// The two directions of the file share one list of each type's fields: `fields(archive, value)`.
// A field that holds its default is left out of the file.

/// A number for each channel. They are one string, so that they take one line.
struct Channels {
  std::vector<float>& values;
};

template <class Archive>
void fields(Archive& archive, TensorCoding& coding) {
  Channels smoothing{coding.smoothing};
  Channels means{coding.means};
  Channels energies{coding.energies};
  archive("limit", coding.limit);
  archive("unsigned", coding.is_unsigned);
  archive("smoothing", smoothing);
  archive("means", means);
  archive("energies", energies);
}

template <class Archive>
void fields(Archive& archive, Quantisation& quantisation) {
  archive("to", quantisation.format);
  archive("block", quantisation.block);
  archive("layers", quantisation.layers);
  archive("links", quantisation.links);
}

template <class Archive>
void fields(Archive& archive, Settings& settings) {
  archive("target", settings.target);
  archive("threads", settings.threads);
  archive("precision", settings.precision);
  archive("dimensions", settings.dimensions);
  archive("shapes", settings.shapes);
  archive("bindings", settings.bindings);
  archive("cut", settings.cut);
  archive("start", settings.start);
  archive("plugins", settings.plugins);
  archive("context", settings.context);
  int64_t sequences = settings.context > 0 ? settings.sequences : 0;
  archive("sequences", sequences);
  if (sequences != 0) settings.sequences = sequences;
  archive("entry", settings.entry);
  archive("quantisation", settings.quantisation);
}

template <class Archive>
void fields(Archive& archive, Pin& pin) {
  archive("kernel", pin.kernel);
  archive("schedule", pin.schedule);
}

template <class Archive>
void fields(Archive& archive, Decisions& decisions) {
  archive("split", decisions.split);
  archive("fuse", decisions.fuse);
  archive("keep_in_float32", decisions.keep_in_float32);
  archive("pins", decisions.pins);
  archive("choices", decisions.choices);
}

template <class Archive>
void fields(Archive& archive, Target& gpu) {
  gpu.backend = Backend::cuda;
  archive("name", gpu.name);
  archive("architecture", gpu.architecture);
  archive("processors", gpu.processors);
  archive("capability", gpu.capability);
  archive("max_threads", gpu.max_threads);
  archive("shared_bytes", gpu.shared_bytes);
  archive("vector_bytes", gpu.vector_bytes);
  archive("vector_registers", gpu.vector_registers);
  archive("l1_bytes", gpu.l1_bytes);
  archive("l2_bytes", gpu.l2_bytes);
  archive("max_cluster", gpu.max_cluster);
}

template <class Archive>
void fields(Archive& archive, Ceilings& ceilings) {
  archive("device", ceilings.device);
  archive("flops_per_second", ceilings.flops_per_second);
  archive("bytes_per_second", ceilings.bytes_per_second);
  archive("cache_bytes", ceilings.cache_bytes);
  archive("cache_bytes_per_second", ceilings.cache_bytes_per_second);
}

template <class Archive>
void fields(Archive& archive, Trial& trial) {
  archive("schedule", trial.schedule);
  archive("outcome", trial.outcome);
  archive("reason", trial.reason);
  archive("us", trial.time.median);
  archive("low_us", trial.time.low);
  archive("high_us", trial.time.high);
  archive("registers", trial.registers);
  archive("shared_bytes", trial.shared_bytes);
  archive("occupancy", trial.occupancy);
}

template <class Archive>
void fields(Archive& archive, Comparison& comparison) {
  archive("ratio", comparison.ratio);
  archive("low", comparison.low);
  archive("high", comparison.high);
  archive("other_us", comparison.other_us);
  archive("pairs", comparison.pairs);
  archive("decided", comparison.decided);
}

template <class Archive>
void fields(Archive& archive, ChoiceTrial& trial) {
  archive("kind", trial.kind);
  archive("on", trial.on);
  archive("kept", trial.kept);
  archive("comparison", trial.comparison);
  archive("note", trial.note);
  archive("tensors", trial.tensors);
}

template <class Archive>
void fields(Archive& archive, Span& span) {
  archive("kernel", span.kernel);
  archive("start_us", span.start_us);
  archive("end_us", span.end_us);
}

template <class Archive>
void fields(Archive& archive, Baseline& baseline) {
  archive("name", baseline.name);
  archive("us", baseline.us);
  archive("estimate", baseline.estimate);
  archive("note", baseline.note);
  archive("comparison", baseline.comparison);
}

template <class Archive>
void fields(Archive& archive, KernelResults& results) {
  archive("device", results.device);
  archive("baselines", results.baselines);
  archive("templates", results.templates);
  archive("trials", results.trials);
}

template <class Archive>
void fields(Archive& archive, KernelTime& kernel) {
  archive("name", kernel.name);
  archive("us", kernel.us);
  archive("schedule", kernel.schedule);
  archive("nodes", kernel.nodes);
}

template <class Archive>
void fields(Archive& archive, Run& run) {
  archive("label", run.label);
  archive("device", run.device);
  archive("description", run.description);
  archive("median_us", run.median_us);
  archive("p99_us", run.p99_us);
  archive("memory_bytes", run.memory_bytes);
  archive("baselines", run.baselines);
  archive("kernels", run.kernels);
  archive("fingerprint", run.fingerprint);
  archive("timeline", run.timeline);
  for (const Span& span : run.timeline) {
    if (span.kernel < std::ssize(run.kernels) && span.start_us <= span.end_us) continue;
    fail(ErrorKind::invalid, "timeline: a launch has no kernel, or ends before it starts");
  }
}

template <class Archive>
void fields(Archive& archive, TuningPoint& point) {
  archive("seconds", point.seconds);
  archive("kernel", point.kernel);
  archive("us", point.us);
}

template <class Archive>
void fields(Archive& archive, TuningCurve& curve) {
  archive("device", curve.device);
  archive("seconds", curve.seconds);
  archive("points", curve.points);
}

/// A number that may be infinite or NaN, for which JSON has only strings.
struct Unbounded {
  double& value;
};

template <class Archive>
void fields(Archive& archive, OutputError& output) {
  Unbounded error{output.error};
  Unbounded largest{output.largest};
  archive("name", output.name);
  archive("error", error);
  archive("largest", largest);
  archive("limit", output.limit);
  archive("passed", output.passed);
  archive("note", output.note);
}

template <class Archive>
void fields(Archive& archive, Verification& verification) {
  archive("reference", verification.reference);
  archive("fingerprint", verification.fingerprint);
  archive("outputs", verification.outputs);
}

template <class Archive>
void fields(Archive& archive, Document& document) {
  archive("model", document.model);
  archive("model_hash", document.model_hash);
  archive("settings", document.settings);
  archive("decisions", document.decisions);
  archive("chosen", document.results.chosen);
  archive("choices", document.results.choices);
  archive("gpu", document.results.device);
  archive("ceilings", document.results.ceilings);
  archive("measurements", document.results.kernels);
  archive("runs", document.results.runs);
  archive("tuning", document.results.curve);
  archive("verification", document.results.verification);
}

template <class T>
concept Plain = std::is_arithmetic_v<T> || std::is_same_v<T, std::string>;
template <class T>
concept Keyed = requires {
  typename T::mapped_type;
};
template <class T>
concept Listed = !Plain<T> && !Keyed<T> && requires(T list) {
  list.begin();
};

class Writer {
 public:
  explicit Writer(Json& object) : object_(object) {}

  template <class T>
  void operator()(const char* name, const T& value) {
    Json json = write(value);
    bool is_default = json.empty();
    if constexpr (Plain<T>) is_default = value == T{};
    if (!is_default) object_[name] = std::move(json);
  }

 private:
  static Json write(const Schedule& schedule) { return to_string(schedule); }
  static Json write(const onnx::Extent& extent) { return to_string(extent); }
  static Json write(passes::Precision precision) { return name_of(precision); }
  static Json write(Outcome outcome) { return name_of(outcome); }
  static Json write(Unbounded number) {
    return std::isfinite(number.value) ? Json(number.value) : Json(std::isnan(number.value) ? "nan" : "inf");
  }
  static Json write(CodeFormat format) { return name_of(format); }
  static Json write(Channels channels) {
    return channels.values.empty() ? Json() : Json(channels_text(channels.values));
  }

  template <class T>
  static Json write(const std::shared_ptr<const T>& value) {
    return value ? write(*value) : Json();
  }

  template <class T>
  static Json write(const std::optional<T>& value) {
    return value ? write(*value) : Json();
  }

  template <class T>
  static Json write(const T& value) {
    Json json = Listed<T> ? Json::array() : Json::object();
    if constexpr (Plain<T>) {
      json = value;
    } else if constexpr (Keyed<T>) {
      for (const auto& [key, item] : value) json[key] = write(item);
    } else if constexpr (Listed<T>) {
      for (const auto& item : value) json.push_back(write(item));
    } else {
      T copy = value;
      Writer writer(json);
      fields(writer, copy);
    }
    return json;
  }

  Json& object_;
};

/// Where a value lies in the file.
using Place = Json::json_pointer;

class Reader {
 public:
  Reader(const Json& object, Place place, std::vector<Document::UnknownKey>& unknown)
      : object_(object), place_(std::move(place)), unknown_(unknown) {}

  /// Reads the object's fields, and notes its other keys.
  template <class T>
  void read_all(T& value, std::vector<std::string> keys = {}) {
    keys_ = std::move(keys);
    fields(*this, value);
    for (const auto& item : object_.items()) {
      if (std::ranges::count(keys_, item.key()) > 0) continue;
      const std::string pointer = (place_ / item.key()).to_string();
      std::string known;
      for (const std::string& key : keys_) known += (known.empty() ? "" : ", ") + key;
      unknown_.push_back({pointer, item.value().dump(),
                          fmt::format("The project's key `{}` is unknown, and has no effect. The keys there are: {}.",
                                      pointer.substr(1), known)});
    }
  }

  template <class T>
  void operator()(const char* name, T& value) {
    keys_.emplace_back(name);
    const auto field = object_.find(name);
    if (field == object_.end()) return;
    try {
      read_part(name, *field, value);
    } catch (const Error& error) {
      fail(ErrorKind::invalid, "{}: {}", name, error.what());
    }
  }

 private:
  static void expect(const Json& json, bool holds, std::string_view what) {
    if (holds) return;
    fail(ErrorKind::invalid, "expected {}, and found {}", what, json.is_number() ? json.dump() : json.type_name());
  }
  static std::string text(const Json& json) {
    expect(json, json.is_string(), "a string");
    return json.get<std::string>();
  }

  static void read(const Json& json, std::string& value) { value = text(json); }
  static void read(const Json& json, bool& value) {
    expect(json, json.is_boolean(), "a boolean");
    value = json.get<bool>();
  }
  static void read(const Json& json, Schedule& schedule) { schedule = parse_schedule(text(json)); }
  static void read(const Json& json, onnx::Extent& extent) {
    extent = parse_extent(json.is_number_integer() ? json.dump() : text(json));
  }
  static void read(const Json& json, passes::Precision& precision) { precision = parse_precision(text(json)); }
  static void read(const Json& json, Unbounded& number) {
    expect(json, json.is_number() || json == "inf" || json == "nan", "a number");
    number.value = json.is_number() ? json.get<double>() : json == "inf" ? HUGE_VAL : std::nan("");
  }
  static void read(const Json& json, Outcome& outcome) {
    for (const Outcome known :
         {Outcome::untried, Outcome::measured, Outcome::checked, Outcome::rejected, Outcome::failed}) {
      outcome = known;
      if (name_of(known) == text(json)) return;
    }
    fail(ErrorKind::invalid, "'{}' is unknown", text(json));
  }
  static void read(const Json& json, CodeFormat& format) { format = parse_code_format(text(json)); }
  static void read(const Json& json, Channels& channels) { channels.values = parse_channels(text(json)); }

  template <class T>
  void read(const Json& json, std::shared_ptr<const T>& shared) {
    T value;
    read(json, value);
    shared = std::make_shared<const T>(std::move(value));
  }

  template <class T>
  void read(const Json& json, std::optional<T>& value) {
    read(json, value.emplace());
  }

  template <class T>
  void read(const Json& json, T& value) {
    if constexpr (Plain<T>) {
      expect(json, json.is_number() && json >= 0 && json <= std::numeric_limits<T>::max() / 2, "a number in range");
      value = json.get<T>();
    } else if constexpr (Keyed<T>) {
      expect(json, json.is_object(), "an object");
      for (const auto& item : json.items()) read_part(item.key(), item.value(), value[item.key()]);
    } else if constexpr (Listed<T>) {
      expect(json, json.is_array(), "an array");
      for (const auto& item : json.items()) {
        typename T::value_type element{};
        read_part(item.key(), item.value(), element);
        value.insert(value.end(), std::move(element));
      }
    } else {
      expect(json, json.is_object(), "an object");
      Reader(json, place_, unknown_).read_all(value);
    }
  }

  template <class T>
  void read_part(const std::string& key, const Json& json, T& value) {
    place_.push_back(key);
    read(json, value);
    place_.pop_back();
  }

  const Json& object_;
  Place place_;
  std::vector<Document::UnknownKey>& unknown_;
  std::vector<std::string> keys_;
};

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
    Reader(json, Place(), document.unknown_keys).read_all(document, {"format", "version"});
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
  Document stored = document;
  map_paths(stored, [&](const std::string& file) {
    const std::string way = relative_path(canonical_path(parent_path(file)), canonical_path(folder));
    return way == "." ? file_name(file) : join_path(way, file_name(file));
  });
  Json json = {{"format", format_name}, {"version", project_version}};
  Writer writer(json);
  fields(writer, stored);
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
