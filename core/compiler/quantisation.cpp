#include "compiler/quantisation.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "support/error.h"

namespace weft::compiler {
namespace {

constexpr std::array<std::string_view, 3> format_names = {"int8", "fp8", "int4"};

}  // namespace

std::string_view name_of(CodeFormat format) { return format_names.at(static_cast<size_t>(format)); }

CodeFormat parse_code_format(std::string_view text) {
  const auto* found = std::ranges::find(format_names, text);
  if (found == format_names.end()) fail(ErrorKind::invalid, "'{}' is not int8, fp8 or int4", text);
  return static_cast<CodeFormat>(found - format_names.begin());
}

std::string channels_text(const std::vector<float>& values) {
  std::string text;
  for (const float value : values) text += fmt::format("{}{}", text.empty() ? "" : " ", value);
  return text;
}

std::vector<float> parse_channels(std::string_view text) {
  std::vector<float> values;
  for (size_t at = text.find_first_not_of(' '); at != std::string_view::npos;) {
    const auto [end, error] = std::from_chars(text.data() + at, text.data() + text.size(), values.emplace_back());
    if (error != std::errc() || !std::isfinite(values.back())) fail(ErrorKind::invalid, "expected finite numbers");
    at = text.find_first_not_of(' ', end - text.data());
  }
  return values;
}

}  // namespace weft::compiler
