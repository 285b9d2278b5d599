#pragma once

#include <string>
#include <string_view>

namespace weft::compiler {

/// A sentence that says what happens at a kind of choice point while it is on, or off. Empty for an unknown kind.
std::string meaning_of_choice(std::string_view kind, bool on);

}  // namespace weft::compiler
