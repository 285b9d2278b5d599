#include "onnx/tensor_file.h"

#include <zip.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <protozero/pbf_writer.hpp>

#include "graph/constant.h"
#include "ir/shape.h"
#include "onnx/wire.h"
#include "support/error.h"
#include "support/file_watch.h"

namespace weft::onnx {
namespace {

using graph::Array;

constexpr std::string_view npy_magic = "\x93NUMPY";
/// NumPy's letter and width for each type, in the order of `DType`.
constexpr std::array<std::string_view, 13> npy_codes = {"b1", "i1", "i2", "i4", "i8", "u1", "u2",
                                                        "u4", "u8", "f2", "",   "f4", "f8"};

std::string_view text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

Array converted(const Array& values, DType type) {
  Array result(type, values.shape());
  for (int64_t i = 0, count = values.size(); i < count; ++i)
    result.set(i, ir::convert(values.at(i), values.type(), type));
  return result;
}

/// What follows `key` in the Python dictionary that heads a `.npy` file.
std::string_view header_value(std::string_view header, std::string_view key) {
  const size_t start = header.find_first_not_of(": ", header.find(':', header.find(key)));
  if (start == std::string_view::npos) fail(ErrorKind::invalid, "its header has no `{}`", key);
  return header.substr(start);
}

std::vector<int64_t> parse_shape(std::string_view text) {
  text = text.substr(0, text.find(')'));
  std::vector<int64_t> shape;
  for (size_t at = text.find_first_not_of("(, L"); at != std::string_view::npos;) {
    const auto [end, error] = std::from_chars(text.data() + at, text.data() + text.size(), shape.emplace_back());
    if (error != std::errc()) fail(ErrorKind::invalid, "its header's shape is not a list of sizes");
    at = text.find_first_not_of(", L", end - text.data());
  }
  return shape;
}

Array with_axes_reversed(const Array& values) {
  const std::vector<int64_t> shape(values.shape().rbegin(), values.shape().rend());
  ir::Indices indices = ir::axes_of(ir::make_shape(shape));
  std::ranges::reverse(indices);
  return materialize(*graph::derive_constant(values.type(), shape, ir::operand(0, values.type(), indices),
                                             {graph::make_constant(values)}));
}

/// What the start of a `.npy` file says.
struct NpyLayout {
  DType type = DType::f32;
  std::vector<int64_t> shape;
  bool column_major = false;
  bool big_endian = false;
};

constexpr size_t npy_prefix = 12;

/// From the first `npy_prefix` bytes.
size_t npy_data_offset(std::string_view bytes) {
  if (!bytes.starts_with(npy_magic) || bytes.size() < npy_prefix) fail(ErrorKind::invalid, "it is not a NumPy array");
  const size_t width = bytes[6] == 1 ? 2 : 4;
  size_t length = 0;
  std::memcpy(&length, &bytes[8], width);
  return 8 + width + length;
}

NpyLayout parse_npy_header(std::string_view bytes) {
  if (npy_data_offset(bytes) > bytes.size()) fail(ErrorKind::invalid, "it is truncated");
  const std::string_view header = bytes.substr(0, npy_data_offset(bytes));
  std::string_view code = header_value(header, "descr").substr(1);
  code = code.substr(0, code.find_first_of("'\""));
  const auto* found = code.size() == 3 ? std::ranges::find(npy_codes, code.substr(1)) : npy_codes.end();
  if (found == npy_codes.end()) fail(ErrorKind::invalid, "its type, `{}`, is not a plain number", code);
  return {.type = static_cast<DType>(found - npy_codes.begin()),
          .shape = parse_shape(header_value(header, "shape")),
          .column_major = header_value(header, "fortran_order").starts_with("True"),
          .big_endian = code[0] == '>'};
}

Array npy_values(NpyLayout layout, std::string_view data) {
  if (layout.column_major) std::ranges::reverse(layout.shape);
  const auto size = static_cast<size_t>(checked_size("array", layout.type, layout.shape));
  if (data.size() < size) fail(ErrorKind::invalid, "it is truncated: it has {} of {} bytes of data", data.size(), size);

  Array values(layout.type, layout.shape);
  std::byte* place = values.mutable_bytes().data();
  std::memcpy(place, data.data(), size);
  for (size_t at = 0; layout.big_endian && at < size; at += size_of(layout.type)) {
    std::reverse(place + at, place + at + size_of(layout.type));
  }
  return layout.column_major ? with_axes_reversed(values) : values;
}

Array parse_npy(std::string_view bytes) {
  const NpyLayout layout = parse_npy_header(bytes);
  return npy_values(layout, bytes.substr(npy_data_offset(bytes)));
}

std::string npy_header(const Array& values) {
  std::string shape;
  for (const int64_t extent : values.shape()) shape += fmt::format("{}, ", extent);
  std::string header = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({})}}",
                                   npy_codes[static_cast<size_t>(values.type())], shape);
  header.append(63 - (header.size() + 10) % 64, ' ').push_back('\n');
  const auto low = static_cast<char>(header.size() % 256);
  const auto high = static_cast<char>(header.size() / 256);
  return std::string(npy_magic) + std::string{1, 0, low, high} + header;
}

/// All of a `TensorProto` but the bytes of its last field, the raw data.
std::string proto_header(const NamedArray& tensor) {
  std::string bytes;
  {
    protozero::pbf_writer writer(bytes);
    for (const int64_t extent : tensor.values.shape()) writer.add_int64(1, extent);
    writer.add_int32(2, element_type_of(tensor.values.type()));
    writer.add_string(8, tensor.name);
  }
  protozero::write_varint(std::back_inserter(bytes), bytes_field(9));
  protozero::write_varint(std::back_inserter(bytes), tensor.values.bytes().size());
  return bytes;
}

NamedArray parse_proto(const MappedFile& file, const std::string& folder) {
  if (file.size == 0) fail(ErrorKind::invalid, "the file is empty");
  TensorReader reader(file, {folder});
  StoredTensor tensor;
  try {
    tensor = reader.read(reader.root());
  } catch (const protozero::exception&) {
    fail(ErrorKind::invalid, "it is truncated, or neither an ONNX tensor nor a NumPy array");
  }
  if (!tensor.values) fail(ErrorKind::unsupported, "Weft has no type {}", element_type_text(tensor.element_type));
  // A copy is aligned, and outlives a later write to the file.
  Array values(tensor.values->type(), tensor.shape);
  std::ranges::copy(tensor.values->bytes(), values.mutable_bytes().begin());
  return {tensor.name, values};
}

using Member = std::unique_ptr<zip_file_t, int (*)(zip_file_t*)>;

Member open_member(zip_t* archive, zip_uint64_t number) {
  Member file(zip_fopen_index(archive, number, 0), zip_fclose);
  if (!file) fail(ErrorKind::invalid, "{}", zip_strerror(archive));
  return file;
}

/// The next bytes, up to `most`.
std::string read_member(const Member& file, size_t most = SIZE_MAX) {
  std::string bytes;
  std::string block(1 << 16, 0);
  while (const zip_int64_t count = zip_fread(file.get(), block.data(), std::min(block.size(), most - bytes.size()))) {
    if (count < 0) fail(ErrorKind::invalid, "{}", zip_file_strerror(file.get()));
    bytes.append(block, 0, count);
  }
  return bytes;
}

using Archive = std::unique_ptr<zip_t, void (*)(zip_t*)>;

Archive open_archive(const std::string& path) {
  Archive archive(zip_open(path.c_str(), ZIP_RDONLY, nullptr), zip_discard);
  if (!archive) {
    fail(ErrorKind::invalid, "cannot read `{}`: {}", path,
         exists(path) ? "it is truncated, or not an .npz archive" : "there is no such file");
  }
  return archive;
}

}  // namespace

NamedArray read_tensor(const std::string& path) {
  const FileWatch watch(path);
  const MappedFile file = map_file(path);
  const std::string_view bytes = text_of(file.bytes());
  try {
    const bool npy = file_extension(path) == ".npy" || bytes.starts_with(npy_magic);
    NamedArray tensor = npy ? NamedArray{"", parse_npy(bytes)} : parse_proto(file, canonical_path(parent_path(path)));
    watch.require_unchanged();
    return tensor;
  } catch (const Error& error) {
    fail(error.kind(), "cannot read `{}`: {}", path, error.what());
  }
}

std::vector<std::string> list_archive(const std::string& path) {
  const Archive archive = open_archive(path);
  std::vector<std::string> names;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    const char* member = zip_get_name(archive.get(), i, 0);
    std::string& name = names.emplace_back(member != nullptr ? member : "");
    if (file_extension(name) == ".npy") name.resize(name.size() - 4);
  }
  return names;
}

Array read_archive(const std::string& path, size_t member) {
  const Archive archive = open_archive(path);
  try {
    return parse_npy(read_member(open_member(archive.get(), member)));
  } catch (const Error& error) {
    fail(error.kind(), "cannot read `{}` in `{}`: {}", list_archive(path).at(member), path, error.what());
  }
}

struct RowReader::State {
  std::string title;
  NpyLayout layout;
  std::optional<Array> whole;  ///< If its rows do not follow each other in a `.npy` file.
  MappedFile file;
  std::string archive_path;
  std::shared_ptr<zip_t> archive;
  Member member{nullptr, zip_fclose};
  size_t position = 0;

  /// Fewer at the end of the file.
  std::string take(size_t count) {
    if (member) return read_member(member, count);
    std::string bytes(text_of(whole ? whole->bytes() : file.bytes()).substr(position, count));
    position += bytes.size();
    return bytes;
  }

  void read_header() {
    std::string header = take(npy_prefix);
    header += take(std::max(npy_data_offset(header), npy_prefix) - npy_prefix);
    layout = parse_npy_header(header);
    const int64_t size = checked_size("array", layout.type, layout.shape);
    if (layout.column_major) hold(npy_values(layout, take(size)));
  }

  void hold(const Array& values) {
    whole = values;
    layout = {values.type(), values.shape()};
    member.reset();
    position = 0;
  }

  template <class Action>
  auto naming_file(const Action& action) {
    try {
      return action();
    } catch (const Error& error) {
      fail(error.kind(), "cannot read {}: {}", title, error.what());
    }
  }
};

RowReader::RowReader(const ArrayPlace& place, const RowReader* earlier) : state_(std::make_unique<State>()) {
  State& state = *state_;
  state.title = fmt::format("`{}`", place.path);
  if (place.member) {
    state.title = fmt::format("`{}` in {}", place.name, state.title);
    state.archive_path = place.path;
    const bool is_open = earlier != nullptr && earlier->state_->archive_path == place.path;
    state.archive = is_open ? earlier->state_->archive : open_archive(place.path);
    state.member = state.naming_file([&] { return open_member(state.archive.get(), *place.member); });
  } else if (file_extension(place.path) == ".npy") {
    state.file = map_file(place.path);
  } else {
    state.hold(read_tensor(place.path).values);
    return;
  }
  state.naming_file([&] { state.read_header(); });
}

RowReader::~RowReader() = default;
const std::string& RowReader::title() const { return state_->title; }
const std::vector<int64_t>& RowReader::shape() const { return state_->layout.shape; }

Array RowReader::next(const std::vector<int64_t>& shape) {
  NpyLayout part = state_->layout;
  part.shape = shape;
  return state_->naming_file([&] { return npy_values(part, state_->take(checked_size("array", part.type, shape))); });
}

void write_tensor(const std::string& path, const NamedArray& tensor) {
  const bool npy = file_extension(path) == ".npy";
  const Array values =
      npy && tensor.values.type() == DType::bf16 ? converted(tensor.values, DType::f32) : tensor.values;
  FileWriter writer(path);
  writer.write(npy ? npy_header(values) : proto_header(tensor));
  writer.write(values.bytes());
  writer.commit();
}

Array conform_input(const std::string& name, const Array& values, DType type, std::vector<std::string>& notes) {
  const DType given = values.type();
  if (given == type) return values;
  if (!(is_float(given) && is_float(type)) && !(is_integer(given) && is_integer(type))) {
    fail(ErrorKind::invalid, "the input `{}` must be {}, and is {}", name, name_of(type), name_of(given));
  }
  Array result = converted(values, type);
  for (int64_t i = 0; is_integer(type) && i < values.size(); ++i) {
    if (result.real_at(i) != values.real_at(i)) {
      fail(ErrorKind::invalid, "the input `{}` must be {}, and is {} with the value {}, which does not fit", name,
           name_of(type), name_of(given), values.real_at(i));
    }
  }
  notes.push_back(fmt::format("The input `{}` was converted from {} to {}.", name, name_of(given), name_of(type)));
  return result;
}

}  // namespace weft::onnx
