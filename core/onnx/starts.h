#pragma once

#include "onnx/import.h"

namespace weft::onnx {

using Starts = std::map<std::string, TensorInfo>;

/// The type and the shape of each tensor of `options.start`, from an import of the part before it. What the options
/// say of those tensors' shapes is taken out of them, since they are no inputs of the file.
Starts take_starts(const Model& model, ImportOptions& options);

}  // namespace weft::onnx
