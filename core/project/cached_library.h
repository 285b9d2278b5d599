#pragma once

#include "project/export.h"

// Libraries in the cache, for hosts that compile a model whenever they start: Python and ONNX Runtime.

namespace weft::project {

struct CacheOptions {
  double budget_seconds = 0;  ///< To tune for, before a library is built.
  std::optional<measure::Data> data;
  double tolerance = 0;
  std::string spare_folder;  ///< Where a library goes if the cache cannot be written.
};

/// The folder has libNAME.so, NAME.weights and NAME.py.
struct CachedLibrary {
  std::string folder;
  std::string name;
  bool built = false;  ///< Just now.
};

/// A hash of all that an export depends on, but for the schedules.
std::string library_key(const compiler::Compilation& compilation, const measure::Document& document);

/// The cache's folder of libraries. It may not exist.
std::string libraries_folder(const measure::Session& session);

/// Finds the library, or tunes, builds and checks it. One that was tuned is not tuned again; one that was not is built
/// anew when the cache knows faster schedules.
CachedLibrary cached_library(measure::Session& session, const compiler::Compilation& compilation,
                             measure::Document document, const CacheOptions& options, const Progress& progress = {});

}  // namespace weft::project
