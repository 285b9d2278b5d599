#pragma once

#include <string>
#include <string_view>

namespace weft::exporting {

/// A name for a library, from any text such as a model's file name: a C identifier that Python can import.
std::string library_name(std::string_view text);
/// Throws `ErrorKind::invalid` for a name that `library_name` would change.
void check_library_name(const std::string& name);

/// The text with an underscore for every byte but ASCII letters, digits and those in `allowed`.
std::string plain_text(std::string_view text, std::string_view allowed = {});

}  // namespace weft::exporting
