#pragma once

#include <span>
#include <string_view>

namespace weft {

/// A file that `weft_embed` (cmake/Embed.cmake) built into the program.
struct EmbeddedFile {
  std::string_view name;
  std::string_view content;
};

}  // namespace weft
