#include "decoder/configuration.h"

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

}  // namespace

void read_configuration(const std::string& model_path, runtime::Generation& generation) {
  const std::string folder = parent_path(model_path);
  // The Hugging Face Hub keeps a model's ONNX files in a folder of their own.
  const std::vector<std::string> folders =
      file_name(folder) == "onnx" ? std::vector{folder, parent_path(folder)} : std::vector{folder};
  for (const std::string& place : folders) {
    for (const std::string name : {"genai_config.json", "generation_config.json", "config.json"}) {
      const std::string path = join_path(place, name);
      if (!exists(path)) continue;
      try {
        const Json json = Json::parse(read_file(path));
        const bool is_nested = name == "genai_config.json";
        return take_all(is_nested ? json.value("model", Json::object()) : json,
                        is_nested ? json.value("search", Json::object()) : json, generation);
      } catch (const Json::exception& error) {
        fail(ErrorKind::invalid, "cannot read '{}': {}", path, error.what());
      }
    }
  }
}

}  // namespace weft::decoder
