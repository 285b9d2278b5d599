#pragma once

#include <optional>
#include <vector>

#include "worker/import.h"

namespace weft::worker {

/// The major versions of CUDA whose libraries suit this machine's driver, the best first.
std::vector<int> cuda_versions();

/// Loads the first of `names` ("libnvrtc.so.13") that the loader's path, a CUDA Toolkit, conda or pip has.
/// `companion` is a pattern for files beside it that it loads by name, and that the loader might not find.
std::optional<runtime::SharedLibrary> load_cuda_library(const std::vector<std::string>& names,
                                                        const std::string& companion = "");

/// A program of the CUDA Toolkit, from the PATH or from the same places; else "".
std::string find_cuda_program(const std::string& name);

}  // namespace weft::worker
