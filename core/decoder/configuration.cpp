#include "decoder/configuration.h"

#include <functional>
#include <nlohmann/json.hpp>
#include <vector>

#include "support/error.h"
#include "support/file.h"

namespace weft::decoder {
namespace {

using Json = nlohmann::json;

template <class T>
void take(const Json& object, const char* key, T& value) {
  if (object.contains(key) && !object[key].is_null()) value = object[key].get<T>();
}

void take_tokens(const Json& object, const char* key, std::vector<int32_t>& tokens) {
  if (!object.contains(key) || object[key].is_null()) return;
  tokens = object[key].is_array() ? object[key].get<std::vector<int32_t>>() : std::vector{object[key].get<int32_t>()};
}

void take_all(const Json& tokens, const Json& search, runtime::Generation& generation) {
  runtime::Sampling& sampling = generation.sampling;
  take_tokens(tokens, "eos_token_id", sampling.stop_tokens);
  take_tokens(tokens, "decoder_start_token_id", generation.start_tokens);
  take(search, "repetition_penalty", sampling.repetition_penalty);
  bool samples = false;
  take(search, "do_sample", samples);
  if (!samples) return;
  // These are the defaults of the library that writes the file, which leaves them out.
  sampling.temperature = 1;
  sampling.top_k = 50;
  take(search, "temperature", sampling.temperature);
  take(search, "top_k", sampling.top_k);
  take(search, "top_p", sampling.top_p);
}

/// Whether there is such a file.
bool with_file(const std::string& model_path, const std::string& name, const std::function<void(const Json&)>& use) {
  const std::string path = file_beside(model_path, name);
  try {
    if (!path.empty()) use(Json::parse(read_file(path)));
  } catch (const Json::exception& error) {
    fail(ErrorKind::invalid, "cannot read '{}': {}", path, error.what());
  }
  return !path.empty();
}

}  // namespace

std::string file_beside(const std::string& model_path, const std::string& name) {
  const std::string folder = parent_path(model_path);
  if (exists(join_path(folder, name))) return join_path(folder, name);
  // The Hugging Face Hub keeps a model's ONNX files in a folder of their own.
  const std::string above = join_path(parent_path(folder), name);
  return file_name(folder) == "onnx" && exists(above) ? above : "";
}

void read_configuration(const std::string& model_path, runtime::Generation& generation) {
  const auto nested = [&](const Json& json) {
    take_all(json.value("model", Json::object()), json.value("search", Json::object()), generation);
  };
  const auto flat = [&](const Json& json) { take_all(json, json, generation); };
  if (with_file(model_path, "genai_config.json", nested) || with_file(model_path, "generation_config.json", flat))
    return;
  with_file(model_path, "config.json", flat);
}

int64_t configured_context(const std::string& model_path) {
  int64_t context = 0;
  with_file(model_path, "config.json", [&](const Json& json) {
    for (const char* key : {"n_positions", "max_position_embeddings", "max_target_positions"}) take(json, key, context);
  });
  with_file(model_path, "genai_config.json",
            [&](const Json& json) { take(json.value("model", Json::object()), "context_length", context); });
  return context;
}

}  // namespace weft::decoder
