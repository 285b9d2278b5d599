#pragma once

#include "tuner/document.h"

namespace weft::project {

/// What an export would ship, as far as is known without building it.
struct ExportPreview {
  struct Fact {
    std::string name;  ///< "Target", "Shapes", "Precision", "Kernels", "Weights", "Error" or "Latency".
    std::string value;
    std::string warning;  ///< A sentence, if this is likely not what the user wants to ship.
  };
  std::vector<Fact> facts;
};

ExportPreview preview_export(const compiler::Compilation& compilation, const tuner::Document& document);

}  // namespace weft::project
