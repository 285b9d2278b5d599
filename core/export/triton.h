#pragma once

#include <string>
#include <vector>

// Model repositories for Triton Inference Server, which plugins/triton serves.

namespace weft::exporting {

struct TritonOptions {
  std::string repository;
  std::string backend;    ///< The path of libtriton_weft.so.
  bool batching = false;  ///< The first extent of every port counts rows that do not affect each other.
};

struct TritonModel {
  std::vector<std::string> files;  ///< Under the repository.
  std::string warning;
};

/// Makes the export in `folder` the next version of the repository's model NAME. A server that watches the repository
/// sees all of that version or none. A `config.pbtxt` that the user has edited is kept.
TritonModel add_to_repository(const std::string& folder, const std::string& name, const TritonOptions& options);

}  // namespace weft::exporting
