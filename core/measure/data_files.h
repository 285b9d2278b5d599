#pragma once

#include "onnx/model.h"
#include "onnx/tensor_file.h"

namespace weft::measure {

/// Which of the arrays goes to each input, by the rules of `read_data`. An input without one is left out.
std::map<std::string, onnx::ArrayPlace> place_inputs(const onnx::Body& graph,
                                                     const std::vector<onnx::ArrayPlace>& arrays);

}  // namespace weft::measure
