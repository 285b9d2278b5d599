#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/array.h"

// The worker's half of an export. Nothing here needs the model or the front end's files.

namespace weft::exporting {

/// A further target, for machines that run none of those before it.
struct Fallback {
  std::string plan;
  uint64_t weights_checksum = 0;
  std::vector<std::string> kernels;  ///< Compiled.
};

/// With the compiled kernels, all that goes into a library.
struct LibrarySource {
  std::string name;
  std::string plan;               ///< Serialised.
  uint64_t weights_checksum = 0;  ///< The library takes only this weights file, or one that replaces it.
  std::vector<Fallback> fallbacks;
};

struct Toolchain {
  std::string compiler = "c++";
  std::string cache;               ///< A folder that keeps the compiled runtime. With none, each link compiles it.
  std::vector<std::string> flags;  ///< For compiling the runtime and for linking, such as a sanitizer's.
};

/// The bytes of libNAME.so. `kernels` follows the plan's: for `cuda` cubins, and for `cpu` the bytes of
/// position-independent object files. Equal arguments give equal bytes.
std::string link_library(const LibrarySource& source, const std::vector<std::string>& kernels,
                         const Toolchain& toolchain);

/// Compiles the runtime into the cache unless it is there, so that this can overlap other work.
void prepare_runtime(const Toolchain& toolchain);

/// Loads a library into this process, and runs it once through its C interface. Throws `runtime::Error` with the
/// library's own status and message: `no_driver` and `wrong_device` mean that this machine cannot run it.
std::vector<graph::Array> run_library(const std::string& library_path, const std::string& name,
                                      const std::string& weights_path, const std::vector<graph::Array>& inputs,
                                      int gpu = 0);

}  // namespace weft::exporting
