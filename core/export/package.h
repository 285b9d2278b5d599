#pragma once

#include "export/library.h"
#include "export/manifest.h"
#include "export/names.h"
#include "plan/build.h"
#include "support/file.h"

// The front end's half of an export:
//
//     Package package(folder, name);
//     const LibrarySource source = package.write_sources(build, progress);
//     ...the worker compiles `build.sources`, and calls `link_library` and `run_library`...
//     package.commit(library, manifest);

namespace weft::exporting {

/// An export in the making. The folder's files stay as they are until `commit`, and destroying it earlier leaves no
/// trace. What a killed process leaves, the next export to that place removes.
class Package {
 public:
  /// Throws `ErrorKind::invalid` for a name that `library_name` would change, or a folder that cannot be written.
  Package(const std::string& folder, const std::string& name);

  /// Writes all but the library and the manifest. `progress` gets the fraction done, and may throw to cancel.
  /// With `replaced`, the weights are for a library that was linked for those of that checksum.
  LibrarySource write_sources(const plan::Build& build, const std::function<void(double)>& progress = {},
                              std::optional<uint64_t> replaced = {});
  /// For a library of several targets, after each one's `write_sources`: gives its weights a name of their own, and
  /// returns their new path. The manifest describes the first target.
  std::string set_weights_apart(const std::string& architecture);
  /// Where the weights file lies until `commit`.
  std::string weights_path() const;
  /// Moves the files into the folder, whose other files stay, and returns their names.
  std::vector<std::string> commit(std::string_view library, const Manifest& manifest);

 private:
  std::string folder_;
  std::string name_;
  TemporaryFolder staging_;
  Descriptor lock_;  ///< Tells other exports that the staging folder is in use.
  runtime::Plan plan_;
  std::string targets_;                     ///< For comments.
  std::vector<std::string> weights_apart_;  ///< The files' names.
};

}  // namespace weft::exporting
