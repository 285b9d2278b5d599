#pragma once

#include <string>
#include <vector>

namespace weft::project {

/// A small model that is built into the programs.
struct Sample {
  std::string name;  ///< "convnet".
  std::string description;
};

const std::vector<Sample>& samples();

/// Writes the sample to the user's cache folder, and returns its path. An unknown name throws `ErrorKind::invalid`.
std::string sample_path(const std::string& name);

}  // namespace weft::project
