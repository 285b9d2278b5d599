#pragma once

#include "onnx/import.h"
#include "onnx/relations.h"

namespace weft::onnx {

struct InputShapes {
  std::vector<Declaration> inputs;  ///< Those that the model needs, then the optional ones that the options name.
  std::vector<std::optional<ir::Shape>> shapes;  ///< Of each input; absent if nothing gives even its rank.
  std::vector<BoundDimension> dimensions;
  std::string disagreement;  ///< Says so, if dimensions of one name were given different sizes.
};

/// Applies the options to the declared inputs. Options that contradict the model, or each other, are `invalid`.
/// Exporters give one name to dimensions that differ, so one that is given a size of its own becomes `INPUT[AXIS]`.
/// `guess` replaces the usual size of a length or a side that no option binds. `relations` come before the data.
InputShapes bind_input_shapes(const Body& graph, const ImportOptions& options,
                              std::optional<int64_t> guess = std::nullopt, const Relations& relations = {});

}  // namespace weft::onnx
