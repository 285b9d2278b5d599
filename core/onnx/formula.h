#pragma once

#include "graph/builder.h"
#include "script/formula.h"

namespace weft::onnx {

/// Adds the operators of a plugin's formula, and gives its outputs. One that reads each input at its own position is
/// `Elementwise`, and so fuses on either side of an anchor. An index that may stray outside an input is clamped.
std::vector<graph::TensorId> build_formula(graph::Builder& builder, const script::Formula& formula,
                                           std::vector<graph::TensorId> inputs,
                                           const std::map<std::string, ir::Expr>& attributes);

}  // namespace weft::onnx
