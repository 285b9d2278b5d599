#include "export/triton.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>

#include "support/error.h"
#include "support/file.h"
#include "support/hash.h"

namespace weft::exporting {
namespace {

using Json = nlohmann::json;

/// A string of protobuf's text format.
std::string quoted_text(std::string_view text) {
  std::string result = "\"";
  for (const unsigned char byte : text) {
    const bool plain = byte >= ' ' && byte < 127 && byte != '"' && byte != '\\';
    result += plain ? std::string(1, static_cast<char>(byte)) : fmt::format("\\{:03o}", byte);
  }
  return result + "\"";
}

std::string triton_type(const std::string& type) {
  static const std::map<std::string, std::string> names = {
      {"bool", "BOOL"}, {"i8", "INT8"},    {"i16", "INT16"},  {"i32", "INT32"},  {"i64", "INT64"},
      {"u8", "UINT8"},  {"u16", "UINT16"}, {"u32", "UINT32"}, {"u64", "UINT64"}, {"f16", "FP16"},
      {"bf16", "BF16"}, {"f32", "FP32"},   {"f64", "FP64"}};
  return "TYPE_" + names.at(type);
}

std::string port_entry(std::string_view side, const Json& port, bool batching) {
  const Json& shape = port.at("shape");
  std::string extents;
  bool varies = false;
  for (size_t axis = batching ? 1 : 0; axis < shape.size(); ++axis) {
    varies = varies || !shape[axis].is_number();
    extents +=
        fmt::format("{}{}", extents.empty() ? "" : ", ", shape[axis].is_number() ? shape[axis].get<int64_t>() : -1);
  }
  // Triton has no scalars. Without a ragged batch, it would batch only neighbours in its queue that have one shape.
  return fmt::format("{} {{ name: {} data_type: {} dims: [{}]{}{} }}\n", side,
                     quoted_text(port.at("name").get<std::string>()), triton_type(port.at("type")),
                     extents.empty() ? "1" : extents, extents.empty() && batching ? " reshape { }" : "",
                     varies && batching && side == "input" ? " allow_ragged_batch: true" : "");
}

int64_t largest_batch(const Json& manifest) {
  for (const Json& dimension : manifest.at("dimensions")) {
    if (dimension.at("name") == manifest.at("inputs").at(0).at("shape").at(0)) return dimension.at("max");
  }
  fail(ErrorKind::internal, "a model without a range of batches is to be batched");
}

std::string instance_group(const Json& manifest) {
  const Json& targets = manifest.at("targets");
  const auto on_gpu = [](const Json& each) { return each.at("target").get<std::string>().starts_with("cuda"); };
  // On a GPU, one instance's copies overlap the other's kernels. On the CPU, one has all the threads.
  // A language model's requests all share the steps of one.
  if (std::ranges::all_of(targets, on_gpu)) {
    return fmt::format("instance_group {{ kind: KIND_GPU count: {} }}\n", manifest.contains("decoder") ? 1 : 2);
  }
  return fmt::format("instance_group {{ kind: {} count: 1 }}\n",
                     std::ranges::any_of(targets, on_gpu) ? "KIND_AUTO" : "KIND_CPU");
}

/// What plugins/triton/streamer.cpp reads and sends.
std::string generation_entries(const Json& decoder) {
  std::string text = "model_transaction_policy { decoupled: true }\n";
  if (decoder.contains("source")) {
    Json source = decoder.at("source");
    source["name"] = "source";
    if (source.at("type") == "i32") source["shape"] = Json::array({nullptr});  // Token ids may be fewer.
    text += port_entry("input", source, false);
  }
  const auto add_input = [&](std::string_view name, std::string_view type, int extent, bool optional = true) {
    text += fmt::format("input {{ name: \"{}\" data_type: TYPE_{} dims: [{}] optional: {} }}\n", name, type, extent,
                        optional);
  };
  add_input("input_ids", "INT32", -1, decoder.contains("source"));
  add_input("stop_tokens", "INT32", -1);
  for (const char* name : {"max_new_tokens", "top_k"}) add_input(name, "INT32", 1);
  for (const char* name : {"temperature", "top_p", "repetition_penalty"}) add_input(name, "FP32", 1);
  add_input("seed", "UINT64", 1);
  for (const char* name : {"token", "ending"}) {
    text += port_entry("output", {{"name", name}, {"type", "i32"}, {"shape", Json::array()}}, false);
  }
  return text;
}

std::string configuration(const Json& manifest, const std::string& name, bool batching) {
  std::string text = fmt::format("backend: \"weft\"\ndefault_model_filename: \"lib{}.so\"\nmax_batch_size: {}\n", name,
                                 batching ? largest_batch(manifest) : 0);
  if (manifest.contains("decoder")) return text + generation_entries(manifest.at("decoder")) + instance_group(manifest);
  for (const Json& port : manifest.at("inputs")) text += port_entry("input", port, batching);
  for (const Json& port : manifest.at("outputs")) text += port_entry("output", port, batching);
  return text + (batching ? "dynamic_batching { }\n" : "") + instance_group(manifest);
}

/// With a first line by which a later export knows that nobody has edited it.
std::string signed_text(const std::string& text) {
  return fmt::format("# Written by Weft ({}). Once it is edited, later exports leave it alone.\n{}",
                     digest(text).substr(0, 8), text);
}

/// Returns a warning, if the user's own stays.
std::string write_configuration(const std::string& path, const std::string& text) {
  const std::string earlier = exists(path) ? read_file(path) : signed_text("");
  if (earlier != signed_text(earlier.substr(earlier.find('\n') + 1))) {
    return fmt::format("{} has been edited, so it is kept. Weft would have written:\n{}", path, text);
  }
  // A server that sees the file change loads the model again.
  if (earlier != signed_text(text)) write_file(path, signed_text(text));
  return "";
}

int64_t next_version(const std::string& model_folder) {
  int64_t latest = 0;
  for (const std::string& entry : list_folder(model_folder)) {
    int64_t version = 0;
    const char* end = entry.data() + entry.size();
    if (std::from_chars(entry.data(), end, version).ptr == end) latest = std::max(latest, version);
  }
  return latest + 1;
}

}  // namespace

TritonModel add_to_repository(const std::string& folder, const std::string& name, const TritonOptions& options) {
  const Json manifest = Json::parse(read_file(join_path(folder, name + ".json")));
  const std::string text = configuration(manifest, name, options.batching);
  const std::string model_folder = join_path(options.repository, name);
  make_folders(model_folder);

  std::vector<std::string> files = {"lib" + name + ".so", name + ".json"};
  for (const Json& target : manifest.at("targets")) files.push_back(target.at("weights"));
  const TemporaryFolder staging(model_folder, ".weft-export-");
  make_folders(staging / "version");
  for (const std::string& file : files)
    std::filesystem::copy_file(join_path(folder, file), staging / ("version/" + file));
  // Triton looks for a back end in the version's folder first, so each version brings its own.
  std::filesystem::copy_file(options.backend, staging / ("version/" + files.emplace_back("libtriton_weft.so")));

  const std::string version = std::to_string(next_version(model_folder));
  std::filesystem::rename(staging / "version", join_path(model_folder, version));
  TritonModel result{{name + "/config.pbtxt"}, write_configuration(join_path(model_folder, "config.pbtxt"), text)};
  for (const std::string& file : files) result.files.push_back(fmt::format("{}/{}/{}", name, version, file));
  return result;
}

}  // namespace weft::exporting
