#pragma once

#include <cstdint>
#include <string>

namespace weft {

enum class Unit : uint8_t { text, count, microseconds, bytes, flops, ratio, percent, error };

/// "4.21 µs", "1.30 ms", "226 MB", "1.9e-03".
std::string format_value(double value, Unit unit);

}  // namespace weft
