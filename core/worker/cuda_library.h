#pragma once

#include <optional>
#include <vector>

#include "runtime/shared_library.h"
#include "support/error.h"

namespace weft::worker {

/// The major versions of CUDA whose libraries suit this machine's driver, the best first.
std::vector<int> cuda_versions();

/// Loads the first of `names` ("libnvrtc.so.13") that the loader's path, a CUDA Toolkit, conda or pip has.
/// `companion` is a pattern for files beside it that it loads by name, and that the loader might not find.
std::optional<runtime::SharedLibrary> load_cuda_library(const std::vector<std::string>& names,
                                                        const std::string& companion = "");

/// A C function of a library that is loaded at run time. Its name is at hand for errors.
template <class Signature>
struct Import;

template <class Result, class... Parameters>
struct Import<Result(Parameters...)> {
  Import(const runtime::SharedLibrary& library, const char* symbol)
      : name(symbol), function(reinterpret_cast<Result (*)(Parameters...)>(library.find(symbol))) {
    if (function == nullptr) fail(ErrorKind::unsupported, "the installed library lacks {}", symbol);
  }
  Result operator()(Parameters... arguments) const { return function(arguments...); }

  /// Calls it, and throws unless it returns 0.
  void checked(Parameters... arguments) const {
    const auto status = static_cast<int>(function(arguments...));
    if (status != 0) fail(ErrorKind::failed, "{} failed with status {}", name, status);
  }

  const char* name;
  Result (*function)(Parameters...);
};

}  // namespace weft::worker
