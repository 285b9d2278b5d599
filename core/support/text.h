#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

// Small pieces of the text that users read.

namespace weft {

/// A measured time: "4.21 µs", "1.30 ms".
std::string time_text(double microseconds);
/// A wait: "3.5 s", "42 s", "3 min 05 s".
std::string duration_text(double seconds);

/// With commas between them.
std::string joined(const std::vector<std::string>& items);

/// Whether a name, in any case, holds one of these lower-case words.
bool mentions(std::string name, std::initializer_list<std::string_view> words);

}  // namespace weft
