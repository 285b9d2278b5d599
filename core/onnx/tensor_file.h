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
/// The names of the members of an `.npz` archive, less `.npy`.
std::vector<std::string> list_archive(const std::string& path);
/// Reads one of them, by its position in that list. The others may hold anything.
graph::Array read_archive(const std::string& path, size_t member);
/// Writes `.npy` if the path ends so (bf16 as f32, since NumPy lacks it), else a `TensorProto`.
void write_tensor(const std::string& path, const NamedArray& tensor);

/// `values` as the input `name` of `type` takes them. Another width of integer or of float is converted, and a
/// sentence that says so is added to `notes`. Any other type, or an integer that does not fit, is `invalid`.
graph::Array conform_input(const std::string& name, const graph::Array& values, DType type,
                           std::vector<std::string>& notes);

}  // namespace weft::onnx
