#include "triton/model.h"

#include <charconv>
#include <nlohmann/json.hpp>

#include "support/error.h"

namespace weft::triton {
namespace {

using Json = nlohmann::json;

Json configuration_of(TRITONBACKEND_Model* model) {
  TRITONSERVER_Message* message = nullptr;
  check(TRITONBACKEND_ModelConfig(model, 1, &message));
  const std::shared_ptr<TRITONSERVER_Message> owned(message, TRITONSERVER_MessageDelete);
  const char* text = nullptr;
  size_t size = 0;
  check(TRITONSERVER_MessageSerializeToJson(message, &text, &size));
  return Json::parse(std::string_view(text, size));
}

template <class T>
T whole_parameter(const Json& configuration, const std::string& key) {
  const std::string text = configuration.value(Json::json_pointer("/parameters/" + key + "/string_value"), "0");
  T value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || *end != 0) fail(ErrorKind::invalid, "the parameter {} is '{}', not a number", key, text);
  return value;
}

}  // namespace

Model::Model(TRITONBACKEND_Model* model) {
  const Json configuration = configuration_of(model);
  const std::string file = configuration.value("default_model_filename", "");
  if (!file.starts_with("lib") || !file.ends_with(".so")) {
    fail(ErrorKind::invalid, "default_model_filename must name the exported library, as in \"libnet.so\"");
  }
  int kind = 0;
  const char* folder = nullptr;
  uint64_t version = 0;
  check(TRITONBACKEND_ModelRepository(model, &kind, &folder));
  check(TRITONBACKEND_ModelVersion(model, &version));
  library_ = std::make_unique<plugin::Library>(fmt::format("{}/{}", folder, version), file.substr(3, file.size() - 6));
  batched_ = configuration.value("max_batch_size", 0) > 0;
  threads_ = whole_parameter<int>(configuration, "threads");
  max_cache_bytes_ = whole_parameter<int64_t>(configuration, "max_cache_bytes");
  const bool decoupled = configuration.value(Json::json_pointer("/model_transaction_policy/decoupled"), false);
  if (library_->decoder() != nullptr && (batched_ || !decoupled)) {
    fail(ErrorKind::invalid, "a language model needs max_batch_size: 0, and a decoupled model_transaction_policy");
  }
}

std::shared_ptr<shipped::ModelHandle> Model::load(int device) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<shipped::ModelHandle> handle = loaded_[device].lock();
  if (!handle) loaded_[device] = handle = library_->load(device, threads_);
  return handle;
}

}  // namespace weft::triton
