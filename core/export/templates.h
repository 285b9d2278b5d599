#pragma once

#include <map>
#include <string>

#include "support/embedded.h"

namespace weft {

/// The runtime and export/shipped, by their paths under core.
std::span<const EmbeddedFile> shipped_sources();
std::span<const EmbeddedFile> export_templates();
/// The predefined macros of the compiler that built Weft, and then the object that it made of `shipped_sources`.
std::span<const EmbeddedFile> prebuilt_runtime();

namespace exporting {

std::string_view shipped_source(std::string_view path);
/// A file of export/templates, with each @KEY@ replaced. Replacements are not read again.
std::string fill_template(std::string_view name, const std::map<std::string, std::string>& values);

}  // namespace exporting
}  // namespace weft
