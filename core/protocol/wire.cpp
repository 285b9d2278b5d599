// The messages as protobuf. A member's field number is its place in the lists below, from 1, so new ones go at the
// end. Integers, booleans and enumerations are int64, a vector is a repeated field, and a variant is a oneof.

#include <cstring>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <tuple>

#include "protocol/jobs.h"

namespace weft::protocol {
namespace {

using protozero::pbf_reader;
using protozero::pbf_wire_type;
using protozero::pbf_writer;

/// `Message` is `T`, or `const T`.
template <class Message, class T>
concept Is = std::same_as<std::remove_const_t<Message>, T>;

// The bindings stop compiling when another layer adds a member, which would otherwise be lost on the way.
auto fields(Is<Target> auto& m) {
  auto& [backend, name, architecture, processors, capability, threads, shared, vector, registers, l1, l2] = m;
  return std::tie(backend, name, architecture, processors, capability, threads, shared, vector, registers, l1, l2);
}
auto fields(Is<codegen::Source> auto& m) {
  auto& [text, entry] = m;
  return std::tie(text, entry);
}
auto fields(Is<exporting::LibrarySource> auto& m) {
  auto& [name, plan, weights_checksum] = m;
  return std::tie(name, plan, weights_checksum);
}
auto fields(Is<Device> auto& m) { return std::tie(m.target, m.host, m.toolchain, m.absence, m.compilers); }
auto fields(Is<Resources> auto& m) {
  return std::tie(m.registers, m.shared_bytes, m.spill_bytes, m.blocks, m.occupancy);
}
auto fields(Is<Measurement> auto& m) {
  return std::tie(m.outcome, m.reason, m.microseconds, m.spread, m.error, m.resources);
}
auto fields(Is<Benchmark> auto& m) { return std::tie(m.median, m.p99, m.runs, m.launches, m.groups); }
auto fields(Is<Baseline> auto& m) { return std::tie(m.library, m.covers, m.absence, m.microseconds, m.spread); }
auto fields(Is<Module> auto& m) { return std::tie(m.plan, m.sources, m.binaries); }
auto fields(Is<Piece> auto& m) { return std::tie(m.offset, m.digest, m.bytes); }
auto fields(Is<Fill> auto& m) { return std::tie(m.type, m.shape, m.strides, m.seed, m.distribution, m.scale); }
auto fields(Is<Samples> auto& m) { return std::tie(m.offsets, m.values); }
auto fields(Is<Tolerance> auto& m) { return std::tie(m.error, m.strays); }
auto fields(Is<Problem> auto& m) { return std::tie(m.key, m.inputs, m.outputs, m.tolerance, m.reference); }
auto fields(Is<Effort> auto& m) { return std::tie(m.samples, m.sample_microseconds, m.hopeless, m.patience); }
auto fields(Is<VendorProblem> auto& m) {
  return std::tie(m.convolution, m.type, m.input, m.weight, m.output, m.strides, m.dilations, m.pads_before,
                  m.pads_after, m.groups, m.constant_weight, m.bias, m.relu);
}
auto fields(Is<Setup> auto& m) { return std::tie(m.role, m.local, m.cache, m.scratch, m.gpu); }
auto fields(Is<Cancel> auto& m) { return std::tie(m.job); }
auto fields(Is<Describe> auto& m) { return std::tie(m.target, m.threads); }
auto fields(Is<Compile> auto& m) { return std::tie(m.module, m.want_binaries); }
auto fields(Is<Measure> auto& m) { return std::tie(m.problem, m.candidate, m.length, m.effort); }
auto fields(Is<FindPieces> auto& m) { return std::tie(m.digests); }
auto fields(Is<StorePiece> auto& m) { return std::tie(m.bytes); }
auto fields(Is<Run> auto& m) { return std::tie(m.module, m.weights, m.inputs, m.benchmark); }
auto fields(Is<Link> auto& m) { return std::tie(m.module, m.source); }
auto fields(Is<RunLibrary> auto& m) { return std::tie(m.name, m.library, m.weights, m.weights_path, m.inputs); }
auto fields(Is<TimeBaseline> auto& m) { return std::tie(m.problem, m.length, m.weight_copies, m.effort); }
auto fields(Is<Job> auto& m) { return std::tie(m.target, m.request, m.id); }
auto fields(Is<Reply> auto& m) {
  return std::tie(m.id, m.status, m.error, m.message, m.device, m.resources, m.measurement, m.missing, m.outputs,
                  m.benchmark, m.binaries, m.absence, m.baseline);
}

/// An array's form on the wire.
struct ArrayView {
  DType type = DType::f32;
  std::vector<int64_t> shape;
  std::string_view bytes;
};
auto fields(Is<ArrayView> auto& m) { return std::tie(m.type, m.shape, m.bytes); }

template <class T, template <class...> class Template>
constexpr bool is_a = false;
template <template <class...> class Template, class... Arguments>
constexpr bool is_a<Template<Arguments...>, Template> = true;

template <class T>
concept Text = std::same_as<T, std::string> || std::same_as<T, std::string_view>;

[[noreturn]] void malformed() { fail(ErrorKind::failed, "a message between Weft and its worker is malformed"); }

template <class T>
void write_message(pbf_writer& writer, const T& message);

/// Whether a message would have no bytes, as one of only empty lists has.
template <class T>
bool is_blank(const T& value) {
  if constexpr (is_a<T, std::vector>) {
    return value.empty();
  } else if constexpr (requires { fields(value); }) {
    const auto blank = []<class Member>(const Member& member) { return is_a<Member, std::vector> && is_blank(member); };
    return std::apply([&](const auto&... member) { return (blank(member) && ...); }, fields(value));
  }
  return false;
}

template <class T>
void write_field(pbf_writer& writer, uint32_t number, const T& value) {
  if constexpr (std::integral<T> || std::is_enum_v<T>) {
    writer.add_int64(number, static_cast<int64_t>(value));
  } else if constexpr (std::same_as<T, double>) {
    writer.add_double(number, value);
  } else if constexpr (Text<T>) {
    writer.add_bytes(number, value.data(), value.size());
  } else if constexpr (is_a<T, std::vector>) {
    for (const auto& element : value) write_field(writer, number, element);
  } else if (is_blank(value)) {
    writer.add_bytes(number, "", 0);  // A nested writer would leave it out.
  } else {
    pbf_writer nested(writer, number);
    write_message(nested, value);
  }
}

template <class T>
void write_message(pbf_writer& writer, const T& message) {
  if constexpr (is_a<T, std::variant>) {
    std::visit([&](const auto& chosen) { write_field(writer, message.index() + 1, chosen); }, message);
  } else if constexpr (std::same_as<T, graph::Array>) {
    const std::string_view bytes(reinterpret_cast<const char*>(message.bytes().data()), message.bytes().size());
    write_message(writer, ArrayView{message.type(), message.shape(), bytes});
  } else {
    uint32_t number = 0;
    std::apply([&](const auto&... member) { (write_field(writer, ++number, member), ...); }, fields(message));
  }
}

template <class T>
void read_message(pbf_reader reader, T& message);

template <class T>
void read_field(pbf_reader& reader, T& value) {
  const auto expect = [&](pbf_wire_type type) {
    if (reader.wire_type() != type) malformed();
  };
  if constexpr (std::integral<T> || std::is_enum_v<T>) {
    expect(pbf_wire_type::varint);
    value = static_cast<T>(reader.get_int64());
  } else if constexpr (std::same_as<T, double>) {
    expect(pbf_wire_type::fixed64);
    value = reader.get_double();
  } else if constexpr (is_a<T, std::vector>) {
    read_field(reader, value.emplace_back());
  } else if constexpr (Text<T>) {
    expect(pbf_wire_type::length_delimited);
    const protozero::data_view view = reader.get_view();
    value = std::string_view(view.data(), view.size());
  } else {
    expect(pbf_wire_type::length_delimited);
    read_message(reader.get_message(), value);
  }
}

graph::Array to_array(const ArrayView& view) {
  if (view.type >= DType::index) malformed();
  double size = size_of(view.type);
  for (const int64_t extent : view.shape) size *= extent < 0 ? -1.0 : static_cast<double>(extent);
  if (size != static_cast<double>(view.bytes.size())) malformed();
  graph::Array array(view.type, view.shape);
  if (!view.bytes.empty()) std::memcpy(array.mutable_bytes().data(), view.bytes.data(), view.bytes.size());
  return array;
}

template <class... Alternatives>
void read_alternative(pbf_reader& reader, std::variant<Alternatives...>& choice) {
  uint32_t number = 0;
  const auto found = [&](auto& alternative) {
    read_field(reader, alternative);
    return true;
  };
  if (!reader.next() || !((++number == reader.tag() && found(choice.template emplace<Alternatives>())) || ...))
    malformed();
}

template <class T>
void read_message(pbf_reader reader, T& message) {
  if constexpr (is_a<T, std::variant>) {
    read_alternative(reader, message);
  } else if constexpr (std::same_as<T, graph::Array>) {
    ArrayView view;
    read_message(reader, view);
    message = to_array(view);
  } else {
    while (reader.next()) {
      const uint32_t wanted = reader.tag();
      uint32_t number = 0;
      const auto read_if_wanted = [&](auto& member) {
        if (++number == wanted) read_field(reader, member);
      };
      std::apply([&](auto&... member) { (read_if_wanted(member), ...); }, fields(message));
      if (wanted > number) reader.skip();
    }
  }
}

template <class T>
std::string to_bytes(const T& message) {
  std::string bytes;
  pbf_writer writer(bytes);
  write_message(writer, message);
  return bytes;
}

template <class T>
T from_bytes(std::string_view bytes) {
  T message;
  try {
    read_message(pbf_reader(bytes.data(), bytes.size()), message);
  } catch (const protozero::exception&) {
    malformed();
  }
  return message;
}

}  // namespace

std::string encode(const Job& job) { return to_bytes(job); }
std::string encode(const Reply& reply) { return to_bytes(reply); }
Job decode_job(std::string_view bytes) { return from_bytes<Job>(bytes); }
Reply decode_reply(std::string_view bytes) { return from_bytes<Reply>(bytes); }

}  // namespace weft::protocol
