#pragma once

#include "onnx/import.h"

namespace weft::onnx {

struct InputShapes {
  std::vector<std::optional<ir::Shape>> shapes;  ///< Of each input; absent if nothing gives even its rank.
  std::vector<BoundDimension> dimensions;
};

/// Applies the options to the declared inputs. Options that contradict the model, or each other, are `invalid`.
/// `guess` replaces the usual size of a length or a side that no option binds.
InputShapes bind_input_shapes(const std::vector<Declaration>& inputs, const ImportOptions& options,
                              std::optional<int64_t> guess = std::nullopt);

}  // namespace weft::onnx
