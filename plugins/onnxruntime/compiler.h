#pragma once

#include <map>
#include <optional>
#include <string>

#include "onnxruntime/ort.h"
#include "support/process.h"

namespace weft::provider {

/// What Weft lacks for a model.
struct Verdict {
  std::map<std::string, std::string> nodes;  ///< Reasons, by a node's name.
  std::string whole;                         ///< A reason that concerns no one node.
  bool invalid = false;                      ///< `whole` is a fault of the model's, or of the options'.
};

struct LibraryPlace {
  std::string folder;
  std::string name;
};

/// Runs the `weft` program with a session's options.
class Compiler {
 public:
  /// `options` are those that docs/onnxruntime.md lists. Without a GPU's number, the device is the CPU.
  Compiler(std::map<std::string, std::string> options, std::optional<int> gpu, const OrtLogger* logger);

  Verdict inspect(const std::string& model) const;
  /// A library that takes the inputs in the folder `data`, if there are any. If the cache is read-only, it goes in
  /// `spare_folder`.
  LibraryPlace compile(const std::string& model, const std::string& data, const std::string& spare_folder) const;

  const std::optional<int> gpu;
  const OrtLogger* const logger;
  int threads = 0;

 private:
  ProcessResult run(const std::string& verb, const std::string& model, const Command& more) const;

  std::string project_;
  Command common_;
  Command for_compiling_;
};

}  // namespace weft::provider
