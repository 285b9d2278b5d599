#pragma once

#include <string>

#include "graph/array.h"

// Files of tensors. A broken one throws `ErrorKind::invalid`, with its path and the cause.

namespace weft::onnx {

struct NamedArray {
  std::string name;  ///< Empty where the file has none.
  graph::Array values;
};

/// Reads a `.npy` file, in either order and byte order, or else a serialised `TensorProto`.
NamedArray read_tensor(const std::string& path);
/// Reads an `.npz` archive. Each array has its member's name, less `.npy`.
std::vector<NamedArray> read_archive(const std::string& path);
/// Writes `.npy` if the path ends so (bf16 as f32, since NumPy lacks it), else a `TensorProto`.
void write_tensor(const std::string& path, const NamedArray& tensor);

/// `values` as the input `name` of `type` takes them. Another width of integer or of float is converted, and a
/// sentence that says so is added to `notes`. Any other type, or an integer that does not fit, is `invalid`.
graph::Array conform_input(const std::string& name, const graph::Array& values, DType type,
                           std::vector<std::string>& notes);

}  // namespace weft::onnx
