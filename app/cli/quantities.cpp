#include "quantities.h"

#include <charconv>
#include <cmath>
#include <limits>
#include <map>

#include "support/error.h"

namespace weft::cli {
namespace {

using Units = std::map<std::string_view, double>;

double parse_quantity(const std::string& text, const Units& units, double least, double most, std::string_view advice) {
  double value = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const auto unit = units.find(stop);
  const bool is_valid =
      error == std::errc() && unit != units.end() && value * unit->second >= least && value * unit->second <= most;
  if (!is_valid) fail(ErrorKind::invalid, "'{}' is {}", text, advice);
  return value * unit->second;
}

int64_t parse_whole(const std::string& text, const Units& units, std::string_view advice) {
  return std::llround(parse_quantity(text, units, 1, 1e18, advice));
}

}  // namespace

double parse_seconds(const std::string& text) {
  if (text.empty()) return 0;
  using Limits = std::numeric_limits<double>;
  return parse_quantity(text, {{"", 1}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}}, Limits::min(),
                        Limits::max(), "not a budget: write a time such as 60s, 5m or 1h");
}

int64_t parse_age(const std::string& text) {
  return parse_whole(text, {{"h", 3600}, {"d", 24 * 3600}}, "not an age: write one such as 12h or 30d");
}

int64_t parse_bytes(const std::string& text) {
  return parse_whole(text, {{"kB", 1e3}, {"MB", 1e6}, {"GB", 1e9}, {"TB", 1e12}},
                     "not a size: write one such as 500MB or 20GB");
}

}  // namespace weft::cli
