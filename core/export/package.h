#pragma once

#include <optional>

#include "export/library.h"
#include "plan/build.h"

// The front end's half of an export:
//
//     Package package(folder, name);
//     const LibrarySource source = package.write_sources(build, progress);
//     ...the worker compiles `build.sources`, and calls `link_library` and `run_library`...
//     package.commit(library, manifest);

namespace weft::exporting {

/// A name for a library, from any text such as a model's file name: a C identifier that Python can import.
std::string library_name(std::string_view text);

/// What the manifest records beyond the plan. Nothing in it should change between two exports of one project.
struct Manifest {
  std::string model_hash;
  std::map<std::string, std::string> options;  ///< "precision": "fp16".
  std::optional<double> error;                 ///< The library's largest relative error; none if it was not run.
  std::string reference;                       ///< What that error is against, or why the library was not run.
};

/// An export in the making. Its folder is untouched until `commit`, and destroying it earlier leaves no trace.
class Package {
 public:
  /// Throws `ErrorKind::invalid` for a name that `library_name` would change, or a folder that cannot be written.
  Package(const std::string& folder, const std::string& name);
  Package(const Package&) = delete;
  Package& operator=(const Package&) = delete;
  ~Package();

  /// Writes all but the library and the manifest. `progress` gets the fraction done, and may throw to cancel.
  LibrarySource write_sources(const plan::Build& build, const std::function<void(double)>& progress = {});
  /// Where the weights file lies until `commit`.
  std::string weights_path() const;
  /// Moves the files into the folder, whose other files stay, and returns their names.
  std::vector<std::string> commit(std::string_view library, const Manifest& manifest);

 private:
  std::string folder_;
  std::string name_;
  std::string staging_;
  runtime::Plan plan_;
};

}  // namespace weft::exporting
