#pragma once

#include <memory>
#include <optional>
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

/// A file of one array, or a member of an archive.
struct ArrayPlace {
  std::string name;  ///< The file's without its extension, or the member's.
  std::string path;
  std::optional<size_t> member;
};

/// Reads an array from its start, a part at a time, so that it need not fit in memory. Only a `TensorProto` and a
/// column-major array are read whole.
class RowReader {
 public:
  /// If `earlier` reads from the same archive, its directory is not read again.
  explicit RowReader(const ArrayPlace& place, const RowReader* earlier = nullptr);
  ~RowReader();

  /// For messages: "`x` in `data.npz`".
  const std::string& title() const;
  const std::vector<int64_t>& shape() const;
  /// As many of the next elements as fill that shape.
  graph::Array next(const std::vector<int64_t>& shape);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Writes `.npy` if the path ends so (bf16 as f32, since NumPy lacks it), else a `TensorProto`.
void write_tensor(const std::string& path, const NamedArray& tensor);

/// `values` as the input `name` of `type` takes them. Another width of integer or of float is converted, and a
/// sentence that says so is added to `notes`. Any other type, or an integer that does not fit, is `invalid`.
graph::Array conform_input(const std::string& name, const graph::Array& values, DType type,
                           std::vector<std::string>& notes);

}  // namespace weft::onnx
