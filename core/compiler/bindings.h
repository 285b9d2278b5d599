#pragma once

#include "onnx/model.h"

// What `--bind` gives an input, as `Settings::bindings` holds it: the path of a file, or `=` and the values themselves.

namespace weft::compiler {

/// The binding for what a user typed: a file, else values such as `true`, `1.5` or `2,3,4`.
std::string parse_binding(const std::string& text);
bool is_literal(const std::string& binding);

/// Values that were typed take the input's type, and its shape if that is fixed. Throws `ErrorKind::invalid`.
graph::Array read_binding(const onnx::Model& model, const std::string& input, const std::string& binding);

}  // namespace weft::compiler
