#pragma once

#include "onnx/context.h"

namespace weft::onnx {

/// A ScatterND whose indices are a regular grid, as exporters write `x[:, a:b] = y`, as a choice for each element.
/// That fuses, where a scatter would sort its updates. Nothing if the indices are not known to be such a grid.
std::optional<TensorId> assign_slice(Context& context, const Operand& data, const Operand& indices, TensorId updates);

}  // namespace weft::onnx
