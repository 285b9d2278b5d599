#include "support/units.h"

#include <cmath>

#include "support/error.h"

namespace weft {
namespace {

/// Three digits, in the largest of `units` that leaves a number of at least 1. Each is 1000 times the one before.
std::string scaled(double value, std::initializer_list<std::string_view> units) {
  const std::string_view* unit = units.begin();
  for (; std::abs(value) >= 999.5 && unit + 1 != units.end(); ++unit) value /= 1000;
  const bool whole = unit == units.begin() && value == std::floor(value) && *unit != "µs";
  const int decimals = whole || std::abs(value) >= 99.95 ? 0 : std::abs(value) >= 9.995 ? 1 : 2;
  return fmt::format("{:.{}f} {}", value, decimals, *unit);
}

}  // namespace

std::string format_value(double value, Unit unit) {
  if (!std::isfinite(value)) return fmt::format("{}", value);
  switch (unit) {
    case Unit::microseconds: return scaled(value, {"µs", "ms", "s"});
    case Unit::bytes: return scaled(value, {"B", "kB", "MB", "GB", "TB"});
    case Unit::flops: return scaled(value, {"FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"});
    case Unit::ratio: return fmt::format("{:.2f}×", value);
    case Unit::percent: return fmt::format("{:.1f}%", 100 * value);
    case Unit::error: return value == 0 ? "0" : fmt::format("{:.1e}", value);
    case Unit::count: return std::abs(value) < 100 ? fmt::format("{:.3g}", value) : fmt::format("{:.0f}", value);
    default: return fmt::format("{}", value);
  }
}

}  // namespace weft
