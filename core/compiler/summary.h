#pragma once

#include "compiler/compilation.h"

namespace weft::compiler {

/// An input or an output, as the file declares it, or else as the import found it.
struct PortSummary {
  std::string name;
  std::string type;
  std::optional<std::vector<onnx::Dimension>> shape;
};

/// "f32[batch, 3, 224, 224]".
std::string type_text(const PortSummary& port);

struct ModelSummary {
  std::vector<PortSummary> inputs;
  std::vector<PortSummary> outputs;
  std::map<std::string, int64_t> operators;  ///< How many nodes have each type.
  int64_t parameters = 0;
  int64_t weight_bytes = 0;
  double flops = 0;  ///< At the bound shapes, and without what is unsupported.
};

ModelSummary summarize(const Import& import);

}  // namespace weft::compiler
