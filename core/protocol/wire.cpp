// Between the structs of jobs.h and the messages of worker.proto. This is the only file that includes protobuf.

#include <cstring>
#include <tuple>

#include "protocol/jobs.h"
#include "worker.pb.h"

namespace weft::protocol {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

/// `Value` is `T`, or `const T`.
template <class Value, class T>
concept Is = std::same_as<std::remove_const_t<Value>, T>;

/// Names a struct's members, in the order of its message's fields. A member that is left out does not compile.
#define WEFT_MESSAGE(Type, ...)        \
  auto members(Is<Type> auto& value) { \
    auto& [__VA_ARGS__] = value;       \
    return std::tie(__VA_ARGS__);      \
  }

/// A `graph::Array` on the wire.
struct FlatArray {
  DType type = DType::f32;
  std::vector<int64_t> shape;
  std::string bytes;
};

WEFT_MESSAGE(Job, target, request, id)
WEFT_MESSAGE(Reply, id, status, error, message, device, resources, measurement, missing, outputs, benchmark, binaries,
             absence, baseline)
WEFT_MESSAGE(Setup, role, local, cache, scratch, gpu)
WEFT_MESSAGE(Cancel, job)
WEFT_MESSAGE(Describe, target, threads)
WEFT_MESSAGE(Compile, module, want_binaries, listing)
WEFT_MESSAGE(Measure, problem, candidate, length, effort)
WEFT_MESSAGE(FindPieces, digests)
WEFT_MESSAGE(StorePiece, bytes)
WEFT_MESSAGE(Run, module, weights, inputs, benchmark, stamped, hold, places)
WEFT_MESSAGE(Link, module, source)
WEFT_MESSAGE(RunLibrary, name, library, weights, weights_path, inputs)
WEFT_MESSAGE(TimeBaseline, problem, length, weight_copies, effort)
WEFT_MESSAGE(TimeHeld, name, seconds)
WEFT_MESSAGE(Release, name)
WEFT_MESSAGE(Target, backend, name, architecture, processors, capability, max_threads, shared_bytes, vector_bytes,
             vector_registers, l1_bytes, l2_bytes, max_cluster, vnni)
WEFT_MESSAGE(FlatArray, type, shape, bytes)
WEFT_MESSAGE(codegen::Source, text, entry)
WEFT_MESSAGE(Module, plan, sources, binaries)
WEFT_MESSAGE(exporting::Fallback, plan, weights_checksum, kernels)
WEFT_MESSAGE(exporting::LibrarySource, name, plan, weights_checksum, fallbacks)
WEFT_MESSAGE(Piece, offset, digest, bytes)
WEFT_MESSAGE(Fill, type, shape, strides, seed, distribution, scale)
WEFT_MESSAGE(Samples, offsets, values)
WEFT_MESSAGE(Tolerance, error, strays)
WEFT_MESSAGE(Problem, key, inputs, outputs, tolerance, reference)
WEFT_MESSAGE(Effort, samples, sample_microseconds, hopeless, patience)
WEFT_MESSAGE(VendorProblem, convolution, type, input, weight, output, strides, dilations, pads_before, pads_after,
             groups, constant_weight, bias, relu, tf32)
WEFT_MESSAGE(Device, target, host, toolchain, absence, compilers)
WEFT_MESSAGE(Resources, registers, shared_bytes, spill_bytes, blocks, occupancy)
WEFT_MESSAGE(Measurement, outcome, reason, microseconds, spread, error, resources)
WEFT_MESSAGE(Span, group, start, end)
WEFT_MESSAGE(Benchmark, median, p99, runs, timeline)
WEFT_MESSAGE(Baseline, library, covers, absence, microseconds, spread)

using Request = decltype(Job::request);

template <class T>
concept List = std::same_as<T, std::vector<typename T::value_type>>;

[[noreturn]] void malformed() { fail(ErrorKind::failed, "a message between Weft and its worker is malformed"); }

/// Calls `visit(field, member)` for each of a struct's members.
void for_each_field(const Message& message, auto& value, const auto& visit) {
  const google::protobuf::Descriptor& descriptor = *message.GetDescriptor();
  const auto visit_all = [&](auto&... member) {
    ensure(descriptor.field_count() == sizeof...(member), "worker.proto and jobs.h differ on {}", descriptor.name());
    int index = 0;
    (visit(descriptor.field(index++), member), ...);
  };
  std::apply(visit_all, members(value));
}

template <class T>
void write(Message& message, const T& value);

/// Sets a field, or appends to a repeated one.
template <class T>
void write_field(Message& message, const FieldDescriptor* field, const T& value) {
  const google::protobuf::Reflection& access = *message.GetReflection();
  const bool repeated = field->is_repeated();
  if constexpr (List<T>) {
    for (const auto& element : value) write_field(message, field, element);
  } else if constexpr (std::is_enum_v<T>) {
    if (field->enum_type() != nullptr) return access.SetEnumValue(&message, field, static_cast<int>(value));
    access.SetInt64(&message, field, static_cast<int64_t>(value));
  } else if constexpr (std::same_as<T, bool>) {
    access.SetBool(&message, field, value);
  } else if constexpr (std::same_as<T, uint64_t>) {
    access.SetUInt64(&message, field, value);
  } else if constexpr (std::same_as<T, int64_t>) {
    repeated ? access.AddInt64(&message, field, value) : access.SetInt64(&message, field, value);
  } else if constexpr (std::same_as<T, double>) {
    repeated ? access.AddDouble(&message, field, value) : access.SetDouble(&message, field, value);
  } else if constexpr (std::same_as<T, std::string>) {
    repeated ? access.AddString(&message, field, value) : access.SetString(&message, field, value);
  } else {
    write(*(repeated ? access.AddMessage(&message, field) : access.MutableMessage(&message, field)), value);
  }
}

template <class T>
void write(Message& message, const T& value) {
  if constexpr (std::same_as<T, Request>) {
    const FieldDescriptor* field = message.GetDescriptor()->field(static_cast<int>(value.index()));
    std::visit([&](const auto& chosen) { write_field(message, field, chosen); }, value);
  } else if constexpr (std::same_as<T, graph::Array>) {
    const std::span<const std::byte> bytes = value.bytes();
    write(message, FlatArray{value.type(), value.shape(), {reinterpret_cast<const char*>(bytes.data()), bytes.size()}});
  } else {
    for_each_field(message, value, [&](auto* field, const auto& member) { write_field(message, field, member); });
  }
}

template <class T>
void read(const Message& message, T& value);

/// Reads a field, or the element at `index` of a repeated one.
template <class T>
void read_field(const Message& message, const FieldDescriptor* field, T& value, int index = -1) {
  const google::protobuf::Reflection& access = *message.GetReflection();
  if constexpr (List<T>) {
    value.resize(access.FieldSize(message, field));
    for (int i = 0; i < std::ssize(value); ++i) read_field(message, field, value[i], i);
  } else if constexpr (std::is_enum_v<T>) {
    value = static_cast<T>(field->enum_type() != nullptr ? access.GetEnumValue(message, field)
                                                         : access.GetInt64(message, field));
  } else if constexpr (std::same_as<T, bool>) {
    value = access.GetBool(message, field);
  } else if constexpr (std::same_as<T, uint64_t>) {
    value = access.GetUInt64(message, field);
  } else if constexpr (std::same_as<T, int64_t>) {
    value = index < 0 ? access.GetInt64(message, field) : access.GetRepeatedInt64(message, field, index);
  } else if constexpr (std::same_as<T, double>) {
    value = index < 0 ? access.GetDouble(message, field) : access.GetRepeatedDouble(message, field, index);
  } else if constexpr (std::same_as<T, std::string>) {
    value = index < 0 ? access.GetString(message, field) : access.GetRepeatedString(message, field, index);
  } else {
    read(index < 0 ? access.GetMessage(message, field) : access.GetRepeatedMessage(message, field, index), value);
  }
}

graph::Array to_array(const FlatArray& flat) {
  if (flat.type == DType::index || static_cast<size_t>(flat.type) >= dtypes.size()) malformed();
  double size = size_of(flat.type);
  for (const int64_t extent : flat.shape) {
    if (extent < 0) malformed();
    size *= static_cast<double>(extent);
  }
  if (size != static_cast<double>(flat.bytes.size())) malformed();
  graph::Array array(flat.type, flat.shape);
  if (!flat.bytes.empty()) std::memcpy(array.mutable_bytes().data(), flat.bytes.data(), flat.bytes.size());
  return array;
}

template <size_t index = 0>
void read_request(const Message& message, Request& request) {
  if constexpr (index < std::variant_size_v<Request>) {
    const FieldDescriptor* field = message.GetDescriptor()->field(index);
    if (!message.GetReflection()->HasField(message, field)) return read_request<index + 1>(message, request);
    read_field(message, field, request.emplace<index>());
  } else {
    malformed();
  }
}

template <class T>
void read(const Message& message, T& value) {
  if constexpr (std::same_as<T, Request>) {
    read_request(message, value);
  } else if constexpr (std::same_as<T, graph::Array>) {
    FlatArray flat;
    read(message, flat);
    value = to_array(flat);
  } else {
    for_each_field(message, value, [&](auto* field, auto& member) { read_field(message, field, member); });
  }
}

template <class Wire, class T>
std::string to_bytes(const T& value) {
  Wire message;
  write(message, value);
  if (const size_t size = message.ByteSizeLong(); size > longest_message) {
    fail(ErrorKind::unsupported, "a job or its result takes {} MB, and the limit is 2 GB", size >> 20);
  }
  return message.SerializeAsString();
}

template <class Wire, class T>
T from_bytes(std::string_view bytes) {
  Wire message;
  if (bytes.size() > longest_message || !message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    malformed();
  }
  T value;
  read(message, value);
  return value;
}

}  // namespace

std::string encode(const Job& job) { return to_bytes<wire::Job>(job); }
std::string encode(const Reply& reply) { return to_bytes<wire::Reply>(reply); }
Job decode_job(std::string_view bytes) { return from_bytes<wire::Job, Job>(bytes); }
Reply decode_reply(std::string_view bytes) { return from_bytes<wire::Reply, Reply>(bytes); }

}  // namespace weft::protocol
