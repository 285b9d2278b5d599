#pragma once

#include "onnx/context.h"

namespace weft::onnx {

Values non_max_suppression(Context& context);

}  // namespace weft::onnx
