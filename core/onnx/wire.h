#pragma once

#include <protozero/pbf_reader.hpp>

#include "onnx/model.h"
#include "support/file.h"

// Reading ONNX's messages in place. Protobuf's generated classes would copy every weight.

namespace weft::onnx {

using Message = protozero::pbf_reader;

// A field's number with its encoding, as `Message::tag_and_type` gives them.
constexpr uint32_t varint_field(uint32_t number) { return number << 3U; }
constexpr uint32_t double_field(uint32_t number) { return number << 3U | 1U; }
constexpr uint32_t bytes_field(uint32_t number) { return number << 3U | 2U; }
constexpr uint32_t float_field(uint32_t number) { return number << 3U | 5U; }

/// Appends the current field, which holds one integer or a packed run of them.
void append_integers(Message& message, std::vector<int64_t>& values);
/// Reads a `StringStringEntryProto`.
std::pair<std::string, std::string> read_entry(Message message);

std::optional<DType> dtype_of(int64_t element_type);
int element_type_of(DType type);
/// The bytes of a tensor. A negative extent or an absurd size is `invalid`.
int64_t checked_size(const std::string& name, DType type, const std::vector<int64_t>& shape);

/// Reads the tensors of one file, whose values lie in it or in files beside it.
class TensorReader {
 public:
  /// External data may lie under any of `folders`.
  TensorReader(MappedFile file, std::vector<std::string> folders, Faults faults = Faults::refuse)
      : file_(std::move(file)), folders_(std::move(folders)), faults_(faults) {}

  Message root() const { return {reinterpret_cast<const char*>(file_.data.get()), file_.size}; }
  StoredTensor read(Message message);
  /// Fills in the zeros of a `SparseTensorProto`.
  StoredTensor read_sparse(Message message);
  std::vector<std::string> data_files() const;
  /// As `Model::missing_weights`.
  const std::map<std::string, std::string>& missing() const { return missing_; }

 private:
  std::shared_ptr<const std::byte> external_bytes(const std::string& name, int64_t size,
                                                  const std::map<std::string, std::string>& place);
  std::string locate(const std::string& name, const std::string& location) const;

  MappedFile file_;
  std::vector<std::string> folders_;
  Faults faults_;
  std::map<std::string, std::string> missing_;
  std::map<std::string, std::pair<std::string, MappedFile>> external_;  ///< By location: its path and contents.
};

}  // namespace weft::onnx
