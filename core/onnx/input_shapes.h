#pragma once

#include "onnx/import.h"

namespace weft::onnx {

struct InputShapes {
  std::vector<std::optional<ir::Shape>> shapes;  ///< Of each input; absent if nothing gives even its rank.
  std::vector<BoundDimension> dimensions;
};

/// Applies the options to the declared inputs. Options that contradict the model, or each other, are `invalid`.
InputShapes bind_input_shapes(const std::vector<Declaration>& inputs, const ImportOptions& options);

}  // namespace weft::onnx
