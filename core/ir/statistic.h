#pragma once

#include <string_view>

namespace weft::ir {

/// The name of the global buffer that `store_statistic` writes.
inline constexpr std::string_view statistic_name = "statistic";

}  // namespace weft::ir
