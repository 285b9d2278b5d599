// The command that does what a document says.

#include "compiler/bindings.h"
#include "project/project.h"
#include "support/process.h"

namespace weft::project {
namespace {

std::string shape_argument(const std::string& input, const std::vector<onnx::Extent>& shape) {
  std::string text = input.find(',') == std::string::npos ? input + ":" : "'" + input + "':";
  for (size_t i = 0; i < shape.size(); ++i) text += (i > 0 ? "x" : "") + to_string(shape[i]);
  return shape.empty() ? text + "scalar" : text;
}

}  // namespace

std::vector<std::string> to_arguments(const Document& document) {
  std::vector<std::string> words;
  const auto add = [&](const std::string& option, const std::string& value) {
    // A separate word that begins with a dash would be read as the next option.
    if (value.starts_with('-')) {
      words.push_back(option + "=" + value);
    } else {
      words.insert(words.end(), {option, value});
    }
  };
  const Settings& settings = document.settings;
  if (!settings.target.empty()) add("--target", settings.target);
  if (settings.threads > 0) add("--threads", std::to_string(settings.threads));
  if (settings.precision != passes::Precision::model) add("--precision", std::string(name_of(settings.precision)));
  for (const auto& [name, extent] : settings.dimensions) add("--dim", name + "=" + to_string(extent));
  for (const auto& [input, shape] : settings.shapes) add("--shapes", shape_argument(input, shape));
  for (const auto& [input, file] : settings.bindings) add("--bind", input + (is_literal(file) ? "" : "=") + file);
  for (const std::string& tensor : settings.start) add("--start", tensor);
  for (const std::string& tensor : settings.cut) add("--cut", tensor);
  for (const std::string& plugin : settings.plugins) add("--plugin", plugin);
  if (settings.context > 0) add("--context", std::to_string(settings.context));
  if (settings.sequences != 1) add("--sequences", std::to_string(settings.sequences));
  if (!settings.entry.empty()) add("--entry", settings.entry);

  const Decisions& decisions = document.decisions;
  for (const std::string& tensor : decisions.split) add("--split", tensor);
  for (const std::string& tensor : decisions.fuse) add("--fuse", tensor);
  for (const std::string& tensor : decisions.keep_in_float32) add("--keep-fp32", tensor);
  for (const auto& [kind, answers] : decisions.choices) {
    for (const auto& [tensor, on] : answers) add("--choose", choice_text(kind, on, tensor));
  }
  for (const auto& [key, pin] : decisions.pins) add("--pin", key + "=" + to_string(pin.schedule));
  return words;
}

std::string command_line(const Document& document, const std::string& verb, const std::vector<std::string>& arguments) {
  // No option can say what calibration found.
  Command command = {"weft", verb, document.settings.quantisation ? "PROJECT.weftproj" : document.model};
  const std::vector<std::string> options = to_arguments(document);
  command.insert(command.end(), options.begin(), options.end());
  command.insert(command.end(), arguments.begin(), arguments.end());
  return quote_command(command);
}

}  // namespace weft::project
