// Settings and decisions as users type them.

#include <array>
#include <charconv>

#include "project/document.h"
#include "support/error.h"
#include "support/process.h"

namespace weft::project {
namespace {

constexpr std::array<std::string_view, 5> precision_names = {"model", "fp32", "tf32", "fp16", "bf16"};

/// Splits at each `separator` that is outside single quotes.
std::vector<std::string_view> split_unquoted(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  size_t start = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\'') quoted = !quoted;
    if (text[i] != separator || quoted) continue;
    parts.push_back(text.substr(start, i - start));
    start = i + 1;
  }
  parts.push_back(text.substr(start));
  return parts;
}

std::string shape_argument(const std::string& input, const std::vector<onnx::Extent>& shape) {
  std::string text = input.find(',') == std::string::npos ? input + ":" : "'" + input + "':";
  for (size_t i = 0; i < shape.size(); ++i) text += (i > 0 ? "x" : "") + to_string(shape[i]);
  return shape.empty() ? text + "scalar" : text;
}

}  // namespace

std::string_view name_of(passes::Precision precision) { return precision_names[static_cast<size_t>(precision)]; }

passes::Precision parse_precision(std::string_view text) {
  for (size_t i = 0; i < precision_names.size(); ++i) {
    if (precision_names[i] == text) return static_cast<passes::Precision>(i);
  }
  fail(ErrorKind::invalid, "'{}' is no precision: choose fp32, tf32, fp16, bf16, or model for the model's own", text);
}

std::string to_string(const onnx::Extent& extent) {
  if (extent.min == extent.max) return std::to_string(extent.min);
  return fmt::format("{}..{}{}", extent.min, extent.max, extent.typical ? fmt::format("@{}", *extent.typical) : "");
}

onnx::Extent parse_extent(std::string_view text) {
  const auto refuse = [text] {
    fail(ErrorKind::invalid, "'{}' is no size: write one such as 8, a range such as 1..32, or 1..32@8 to tune at 8",
         text);
  };
  std::string_view rest = text;
  const auto number = [&] {
    int64_t value = 0;
    const auto [stop, error] = std::from_chars(rest.data(), rest.data() + rest.size(), value);
    if (error != std::errc() || value < 0) refuse();
    rest.remove_prefix(static_cast<size_t>(stop - rest.data()));
    return value;
  };
  const auto take = [&](std::string_view mark) {
    const bool found = rest.starts_with(mark);
    if (found) rest.remove_prefix(mark.size());
    return found;
  };

  onnx::Extent extent = onnx::Extent::fixed(number());
  if (take("..")) extent.max = number();
  if (take("@")) extent.typical = number();
  if (!rest.empty()) refuse();
  if (extent.min > extent.max) fail(ErrorKind::invalid, "the range '{}' ends before it begins", text);
  if (extent.typical && (*extent.typical < extent.min || *extent.typical > extent.max)) {
    fail(ErrorKind::invalid, "in '{}', the size to tune at is outside the range", text);
  }
  if (extent.min == extent.max) extent.typical.reset();
  return extent;
}

std::map<std::string, std::vector<onnx::Extent>> parse_shapes(std::string_view text) {
  std::map<std::string, std::vector<onnx::Extent>> shapes;
  for (const std::string_view item : split_unquoted(text, ',')) {
    const size_t colon = item.rfind(':');
    if (colon == std::string_view::npos || colon == 0) {
      fail(ErrorKind::invalid, "'{}' is no shape: write INPUT:SIZES, such as ids:8x128", item);
    }
    std::string_view name = item.substr(0, colon);
    if (name.size() >= 2 && name.front() == name.back() && (name.front() == '\'' || name.front() == '"')) {
      name = name.substr(1, name.size() - 2);
    }
    std::vector<onnx::Extent>& shape = shapes[std::string(name)] = {};
    if (item.substr(colon + 1) == "scalar") continue;
    for (const std::string_view size : split_unquoted(item.substr(colon + 1), 'x')) shape.push_back(parse_extent(size));
  }
  return shapes;
}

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
  for (const auto& [input, file] : settings.bindings) add("--bind", input + "=" + file);
  for (const std::string& tensor : settings.cut) add("--cut", tensor);
  for (const std::string& plugin : settings.plugins) add("--plugin", plugin);

  const Decisions& decisions = document.decisions;
  for (const std::string& tensor : decisions.split) add("--split", tensor);
  for (const std::string& tensor : decisions.fuse) add("--fuse", tensor);
  for (const std::string& tensor : decisions.keep_in_float32) add("--keep-fp32", tensor);
  for (const auto& [key, pin] : decisions.pins) add("--pin", key + "=" + to_string(pin.schedule));
  return words;
}

std::string command_line(const Document& document, const std::string& verb, const std::vector<std::string>& arguments) {
  Command command = {"weft", verb, document.model};
  const std::vector<std::string> options = to_arguments(document);
  command.insert(command.end(), options.begin(), options.end());
  command.insert(command.end(), arguments.begin(), arguments.end());
  return quote_command(command);
}

}  // namespace weft::project
