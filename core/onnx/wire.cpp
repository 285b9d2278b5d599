#include "onnx/wire.h"

#include <sys/mman.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <filesystem>

#include "onnx/limits.h"
#include "onnx/narrow_types.h"
#include "support/error.h"

namespace weft::onnx {
namespace {

using graph::Array;

constexpr std::array<std::string_view, 29> element_type_names = {"undefined",
                                                                 "f32",
                                                                 "u8",
                                                                 "i8",
                                                                 "u16",
                                                                 "i16",
                                                                 "i32",
                                                                 "i64",
                                                                 "string",
                                                                 "bool",
                                                                 "f16",
                                                                 "f64",
                                                                 "u32",
                                                                 "u64",
                                                                 "complex64",
                                                                 "complex128",
                                                                 "bf16",
                                                                 "float8e4m3fn",
                                                                 "float8e4m3fnuz",
                                                                 "float8e5m2",
                                                                 "float8e5m2fnuz",
                                                                 "uint4",
                                                                 "int4",
                                                                 "float4e2m1",
                                                                 "float8e8m0",
                                                                 "uint2",
                                                                 "int2",
                                                                 "float6e2m3",
                                                                 "float6e3m2"};

/// The fields of a `TensorProto`.
struct TensorFields {
  StoredTensor tensor;
  std::optional<protozero::data_view> raw;
  std::vector<protozero::data_view> packed_reals;
  std::string single_reals;
  std::vector<int64_t> integers;
  std::map<std::string, std::string> place;
  bool external = false;
};

template <class Real>
void append_bytes(std::string& bytes, Real value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

TensorFields read_fields(Message message) {
  TensorFields fields;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case varint_field(1):
      case bytes_field(1): append_integers(message, fields.tensor.shape); break;
      case varint_field(2): fields.tensor.element_type = message.get_int32(); break;
      case bytes_field(4):
      case bytes_field(10): fields.packed_reals.push_back(message.get_view()); break;
      case float_field(4): append_bytes(fields.single_reals, message.get_float()); break;
      case double_field(10): append_bytes(fields.single_reals, message.get_double()); break;
      case varint_field(5):
      case bytes_field(5):
      case varint_field(7):
      case bytes_field(7):
      case varint_field(11):
      case bytes_field(11): append_integers(message, fields.integers); break;
      case bytes_field(8): fields.tensor.name = message.get_string(); break;
      case bytes_field(9): fields.raw = message.get_view(); break;
      case bytes_field(13): fields.place.insert(read_entry(message.get_message())); break;
      case varint_field(14): fields.external = message.get_int64() == 1; break;
      default: message.skip();
    }
  }
  // One packed run of floats is laid out as raw data is, so it too stays in the file.
  if (!fields.raw && fields.packed_reals.size() == 1 && fields.single_reals.empty()) {
    fields.raw = fields.packed_reals.front();
  }
  return fields;
}

void check_length(const StoredTensor& tensor, size_t found, int64_t needed) {
  if (static_cast<int64_t>(found) != needed) {
    fail(ErrorKind::invalid, "the tensor `{}` holds {} bytes, where its type and shape need {}", tensor.name, found,
         needed);
  }
}

/// The values of a tensor that uses the typed fields, where every narrow type is widened to an integer.
Array typed_values(TensorFields& fields, DType type, const std::vector<int64_t>& shape, int64_t size) {
  std::string& bytes = fields.single_reals;
  for (const protozero::data_view run : fields.packed_reals) bytes.append(run.data(), run.size());
  for (int64_t value : fields.integers) {
    if (type == DType::boolean) value = value != 0 ? 1 : 0;
    bytes.append(reinterpret_cast<const char*>(&value), size_of(type));
  }
  check_length(fields.tensor, bytes.size(), size);
  Array values(type, shape);
  std::memcpy(values.mutable_bytes().data(), bytes.data(), bytes.size());
  return values;
}

/// In the typed field, codes that do not divide a byte have an integer each.
std::vector<int64_t> packed_bytes(const std::vector<int64_t>& codes, size_t bits) {
  std::vector<int64_t> bytes((codes.size() * bits + 7) / 8);
  for (size_t bit = 0; bit < codes.size() * bits; ++bit)
    bytes[bit / 8] |= (codes[bit / bits] >> (bit % bits) & 1) << (bit % 8);
  return bytes;
}

/// They take no memory until they are read.
std::shared_ptr<const std::byte> untouched_zeros(int64_t size) {
  const auto length = static_cast<size_t>(std::max<int64_t>(size, 1));
  void* pages = mmap(nullptr, length, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  return {std::shared_ptr<void>(pages, [length](void* start) { munmap(start, length); }),
          static_cast<const std::byte*>(pages)};
}

int64_t number_in(const std::map<std::string, std::string>& place, const std::string& key, int64_t otherwise) {
  const auto found = place.find(key);
  if (found == place.end()) return otherwise;
  const std::string& text = found->second;
  int64_t number = -1;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ptr != text.data() + text.size() || number < 0) {
    fail(ErrorKind::invalid, "the {} of external data is `{}`, which is not a number of bytes", key, text);
  }
  return number;
}

}  // namespace

void append_integers(Message& message, std::vector<int64_t>& values) {
  if (message.wire_type() == protozero::pbf_wire_type::varint) {
    values.push_back(message.get_int64());
    return;
  }
  for (const int64_t value : message.get_packed_int64()) values.push_back(value);
}

std::pair<std::string, std::string> read_entry(Message message) {
  std::pair<std::string, std::string> entry;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case bytes_field(1): entry.first = message.get_string(); break;
      case bytes_field(2): entry.second = message.get_string(); break;
      default: message.skip();
    }
  }
  return entry;
}

std::string element_type_text(int element_type) {
  if (element_type < 0 || element_type >= std::ssize(element_type_names)) return fmt::format("type {}", element_type);
  return std::string(element_type_names[element_type]);
}

std::optional<DType> dtype_of(int64_t element_type) {
  if (element_type < 0 || element_type >= std::ssize(element_type_names)) return std::nullopt;
  return parse_dtype(element_type_names[element_type]);
}

int element_type_of(DType type) {
  return static_cast<int>(std::ranges::find(element_type_names, name_of(type)) - element_type_names.begin());
}

int64_t checked_size(const std::string& name, DType type, const std::vector<int64_t>& shape) {
  if (shape.size() > max_rank) {
    fail(ErrorKind::unsupported, "`{}` has {} dimensions, and the limit is {}", name, shape.size(), max_rank);
  }
  double span = 1;
  int64_t size = size_of(type);
  for (const int64_t extent : shape) {
    if (extent < 0) fail(ErrorKind::invalid, "the tensor `{}` has the negative extent {}", name, extent);
    span *= static_cast<double>(std::max<int64_t>(extent, 1));
    if (span > 0x1p48) fail(ErrorKind::invalid, "the tensor `{}` is too large", name);
    size *= extent;
  }
  return size;
}

StoredTensor TensorReader::read(Message message) {
  TensorFields fields = read_fields(message);
  StoredTensor& tensor = fields.tensor;
  if (tensor.element_type == 0) fail(ErrorKind::invalid, "the tensor `{}` has no type", tensor.name);
  const NarrowType* narrow = find_narrow_type(tensor.element_type);
  const auto type = narrow != nullptr ? DType::u8 : dtype_of(tensor.element_type);
  if (!type) return tensor;
  int64_t size = checked_size(tensor.name, *type, tensor.shape);
  if (narrow != nullptr) {
    size = (size * narrow->bits + 7) / 8;
    if (8 % narrow->bits != 0) fields.integers = packed_bytes(fields.integers, narrow->bits);
  }
  const std::vector<int64_t> shape = narrow != nullptr ? std::vector{size} : tensor.shape;
  std::optional<Array>& values = narrow != nullptr ? tensor.codes : tensor.values;
  if (fields.external) {
    try {
      values = Array(*type, shape, external_bytes(tensor.name, size, fields.place));
    } catch (const Error& error) {
      if (faults_ == Faults::refuse) throw;
      missing_[tensor.name] = error.what();
      values = Array(*type, shape, untouched_zeros(size));
    }
  } else if (fields.raw && !fields.raw->empty()) {
    check_length(tensor, fields.raw->size(), size);
    values = Array(*type, shape, {file_.data, reinterpret_cast<const std::byte*>(fields.raw->data())});
  } else {
    values = typed_values(fields, *type, shape, size);
  }
  return tensor;
}

StoredTensor TensorReader::read_sparse(Message message) {
  StoredTensor tensor;
  StoredTensor indices;
  std::vector<int64_t> shape;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case bytes_field(1): tensor = read(message.get_message()); break;
      case bytes_field(2): indices = read(message.get_message()); break;
      case varint_field(3):
      case bytes_field(3): append_integers(message, shape); break;
      default: message.skip();
    }
  }
  tensor.shape = shape;
  tensor.codes.reset();
  if (!tensor.values) return tensor;
  const Array given = *tensor.values;
  checked_size(tensor.name, given.type(), shape);
  Array& dense = tensor.values.emplace(given.type(), shape);
  const auto broken = [&] { fail(ErrorKind::invalid, "the sparse tensor `{}` has wrong indices", tensor.name); };
  if (indices.shape.size() != 2) shape = {dense.size()};
  const Array places = indices.values.value_or(Array(DType::i64, {0}));
  if (!is_integer(places.type()) || places.size() != given.size() * std::ssize(shape)) broken();
  for (int64_t i = 0, next = 0; i < given.size(); ++i) {
    int64_t position = 0;
    for (const int64_t extent : shape) {
      const int64_t index = places.at(next++).integer;
      if (index < 0 || index >= extent) broken();
      position = position * extent + index;
    }
    dense.set(position, given.at(i));
  }
  return tensor;
}

std::vector<std::string> TensorReader::data_files() const {
  std::vector<std::string> paths;
  paths.reserve(external_.size());
  for (const auto& [location, file] : external_) {
    if (!file.first.empty()) paths.push_back(file.first);
  }
  return paths;
}

std::string TensorReader::locate(const std::string& name, const std::string& location) const {
  const bool climbs = location.starts_with('/') ||
                      (std::filesystem::path(location).lexically_normal().string() + "/").starts_with("../");
  for (const std::string& folder : folders_) {
    std::string path = join_path(folder, location);
    if (climbs || !exists(path)) continue;
    // A model must not be able to read the user's other files into its weights, by a link either.
    const std::string target = canonical_path(path);
    const auto holds = [&](const std::string& root) { return !relative_path(target, root).starts_with("../"); };
    if (std::ranges::any_of(folders_, holds)) return path;
    fail(ErrorKind::invalid, "the weights of `{}` are in `{}`, a link to `{}`, which is outside the model's folder",
         name, location, target);
  }
  fail(ErrorKind::invalid, "the weights of `{}` are in `{}`, which is {}", name, location,
       climbs ? "outside the model's folder" : "missing: it belongs beside the model");
}

std::shared_ptr<const std::byte> TensorReader::external_bytes(const std::string& name, int64_t size,
                                                              const std::map<std::string, std::string>& place) {
  const auto location = place.find("location");
  if (location == place.end()) fail(ErrorKind::invalid, "the tensor `{}` is external, and names no file", name);
  auto& [path, file] = external_[location->second];
  if (path.empty()) {
    path = locate(name, location->second);
    file = map_file(path);
  }
  const int64_t offset = number_in(place, "offset", 0);
  const int64_t length = number_in(place, "length", size);
  if (length != size && length != 0) {
    fail(ErrorKind::invalid, "the tensor `{}` has {} bytes in `{}`, where its type and shape need {}", name, length,
         path, size);
  }
  if (offset > static_cast<int64_t>(file.size) - size) {
    const std::string_view text(reinterpret_cast<const char*>(file.data.get()), file.size);
    fail(ErrorKind::invalid, "`{}` is {}: it has {} bytes, and `{}` needs {} from byte {}", path,
         text.starts_with("version https://git-lfs") ? "a Git LFS pointer (run `git lfs pull`)" : "truncated",
         file.size, name, size, offset);
  }
  return {file.data, file.data.get() + offset};
}

}  // namespace weft::onnx
