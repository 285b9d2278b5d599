#include "onnxruntime/compiler.h"

#include <dlfcn.h>

#include <charconv>
#include <nlohmann/json.hpp>
#include <sstream>

#include "support/file.h"

namespace weft::provider {
namespace {

using Json = nlohmann::json;

std::string own_folder() {
  Dl_info info = {};
  dladdr(reinterpret_cast<void*>(&own_folder), &info);
  return parent_path(canonical_path(info.dli_fname));
}

/// Found when the library loads, since the loader's path may be relative.
const std::string program = canonical_path(join_path(own_folder(), "../../bin/weft"));

/// A wheel's Weft finds NVRTC and ONNX Runtime in its own environment, which need not have been activated.
ProcessOptions environment() {
  const size_t end = program.rfind("/lib/python");
  if (end == std::string::npos) return {};
  const std::string prefix = program.substr(0, end);
  return {.environment = {"VIRTUAL_ENV=" + prefix, "PATH=" + prefix + "/bin:" + environment_variable("PATH")}};
}

std::string complaint_of(const ProcessResult& result) {
  const size_t start = std::min(result.errors.find("weft: error: "), result.errors.find("weft: internal error: "));
  if (start == std::string::npos) return fmt::format("{} ended with {}", program, to_string(result.status));
  return result.errors.substr(start, result.errors.find_last_not_of('\n') + 1 - start);
}

}  // namespace

Compiler::Compiler(std::map<std::string, std::string> options, std::optional<int> gpu, const OrtLogger* logger)
    : gpu(gpu), logger(logger) {
  const std::string device = gpu ? "cuda" : "cpu";
  const std::string& target = options.try_emplace("target", device).first->second;
  if (!target.starts_with(device)) {
    fail(ErrorKind::invalid,
         "the target is {}, but the session has Weft's {} device: choose another with "
         "SessionOptions.add_provider_for_devices",
         target, device);
  }
  if (gpu.value_or(0) != 0)
    common_.push_back("--worker=" + quote_command({program, "worker", "--gpu", std::to_string(*gpu)}));
  for (const auto& [key, value] : options) {
    const std::string word = fmt::format("--{}={}", key, value);
    if (key == "target" || key == "precision" || key == "threads" || key == "cache") {
      common_.push_back(word);
    } else if (key == "budget" || key == "tolerance" || key == "reference") {
      for_compiling_.push_back(word);
    } else if (key == "dims") {
      std::istringstream list(value);
      for (std::string each; std::getline(list >> std::ws, each, ',');) common_.push_back("--dim=" + each);
    } else if (key == "arguments") {
      for (std::string& each : split_command(value)) common_.push_back(std::move(each));
    } else if (key == "project") {
      project_ = canonical_path(value);
    } else if (key != "device_id") {
      fail(ErrorKind::invalid,
           "Weft's provider has no option '{}'; it has target, precision, threads, dims, budget, "
           "project, cache, tolerance, reference, device_id and arguments",
           key);
    }
    if (key == "threads") std::from_chars(value.data(), value.data() + value.size(), threads);
  }
}

ProcessResult Compiler::run(const std::string& verb, const std::string& model, const Command& more) const {
  Command command = {program, verb, project_.empty() ? model : project_, "--part", "--json"};
  if (!project_.empty()) command.push_back("--model=" + model);
  command.insert(command.end(), common_.begin(), common_.end());
  command.insert(command.end(), more.begin(), more.end());
  return run_process(command, {}, 0, environment());
}

Verdict Compiler::inspect(const std::string& model) const {
  const ProcessResult result = run("inspect", model, {});
  if (result.output.empty()) return {.whole = complaint_of(result), .invalid = result.status.code != 3};
  Verdict verdict;
  const Json report = Json::parse(result.output);
  for (const Json& each : report.at("unsupported")) {
    const std::string reason = each.at("reason");
    if (!each.at("node").is_null()) {
      verdict.nodes[each.at("node")] = reason;
    } else if (reason.find("has no declared shape") == std::string::npos) {  // The first run will tell it.
      verdict.whole = reason;
    }
  }
  return verdict;
}

LibraryPlace Compiler::compile(const std::string& model, const std::string& data,
                               const std::string& spare_folder) const {
  Command more = for_compiling_;
  more.push_back("--output=" + spare_folder);
  if (!data.empty()) more.insert(more.end(), {"--fit", "--data=" + data});
  const ProcessResult result = run("compile", model, more);
  std::istringstream lines(result.errors);
  for (std::string line; std::getline(lines, line);) {
    log(logger, line.starts_with("weft: warning: ") ? ORT_LOGGING_LEVEL_WARNING : ORT_LOGGING_LEVEL_INFO, line);
  }
  if (!result.status.ok())
    throw Error(result.status.code == 2 ? ErrorKind::invalid : ErrorKind::failed, complaint_of(result));
  const Json library = Json::parse(result.output);
  return {library.at("folder"), library.at("name")};
}

}  // namespace weft::provider
