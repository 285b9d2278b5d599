// Settings and decisions as users type them.

#include <array>
#include <charconv>

#include "compiler/settings.h"
#include "schedule/candidate.h"
#include "support/error.h"
#include "support/process.h"

namespace weft::compiler {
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

}  // namespace

std::string to_string(const Schedule& schedule) {
  return schedule::to_string(schedule::Candidate{schedule.name, schedule.choices});
}

Schedule parse_schedule(std::string_view text) {
  const Command words = split_command(text);
  if (words.empty() || words[0].find('=') != std::string::npos) {
    fail(ErrorKind::invalid, "'{}' is not a schedule: write a template's name, then NAME=NUMBER for each parameter",
         text);
  }
  Schedule schedule{words[0]};
  for (size_t i = 1; i < words.size(); ++i) {
    const std::string& word = words[i];
    const size_t equals = std::min(word.find('='), word.size() - 1);
    const char* end = word.data() + word.size();
    int64_t value = 0;
    const auto [stop, error] = std::from_chars(word.data() + equals + 1, end, value);
    if (equals == 0 || error != std::errc() || stop != end) {
      fail(ErrorKind::invalid, "'{}' in the schedule '{}' is not NAME=NUMBER", word, text);
    }
    schedule.choices.emplace_back(word.substr(0, equals), value);
  }
  return schedule;
}

std::string_view name_of(passes::Precision precision) { return precision_names[static_cast<size_t>(precision)]; }

passes::Precision parse_precision(std::string_view text) {
  for (size_t i = 0; i < precision_names.size(); ++i) {
    if (precision_names[i] == text) return static_cast<passes::Precision>(i);
  }
  fail(ErrorKind::invalid, "'{}' is not a precision: choose fp32, tf32, fp16, bf16, or model for the model's own",
       text);
}

std::string to_string(const onnx::Extent& extent) {
  if (extent.min == extent.max) return std::to_string(extent.min);
  return fmt::format("{}..{}{}", extent.min, extent.max, extent.typical ? fmt::format("@{}", *extent.typical) : "");
}

onnx::Extent parse_extent(std::string_view text) {
  const auto refuse = [text] {
    fail(ErrorKind::invalid, "'{}' is not a size: write one such as 8, a range such as 1..32, or 1..32@8 to tune at 8",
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
      fail(ErrorKind::invalid, "'{}' is not a shape: write INPUT:SIZES, such as ids:8x128", item);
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

}  // namespace weft::compiler
