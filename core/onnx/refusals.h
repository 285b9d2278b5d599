#pragma once

#include "onnx/import.h"

namespace weft::onnx {

/// A sentence for each cause: the reason of the first node that it stops, then the other nodes.
std::vector<std::string> reasons_by_cause(const std::vector<Unsupported>& unsupported);

}  // namespace weft::onnx
