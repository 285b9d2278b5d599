# weft_embed(TARGET FUNCTION BASE file...)
#
# Defines `std::span<const weft::EmbeddedFile> weft::FUNCTION()` in TARGET. Each file is named by its path under BASE.
function(weft_embed target function base)
  set(blobs "")
  set(entries "")
  set(number 0)
  foreach(path IN LISTS ARGN)
    file(RELATIVE_PATH name ${base} ${path})
    set(label weft_${function}_${number})
    string(APPEND blobs
      "asm(R\"(.pushsection .rodata\n.balign 16\n${label}: .incbin \"${path}\"\n${label}_end:\n.popsection)\");\n"
      "extern \"C\" __attribute__((visibility(\"hidden\"))) const char ${label}[], ${label}_end[];\n")
    string(APPEND entries "    EmbeddedFile{\"${name}\", {${label}, ${label}_end}},\n")
    math(EXPR number "${number} + 1")
  endforeach()
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${function}.cpp)
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [[
// ccache:disable (it cannot see the included files)
#include <array>

#include "support/embedded.h"
@blobs@
namespace weft {
std::span<const EmbeddedFile> @function@() {
  static const std::array<EmbeddedFile, @number@> files = {
@entries@  };
  return {files.begin(), files.size()};
}
}  // namespace weft
]])
  set_source_files_properties(${source} PROPERTIES OBJECT_DEPENDS "${ARGN}" SKIP_PRECOMPILE_HEADERS ON)
  target_sources(${target} PRIVATE ${source})
endfunction()
