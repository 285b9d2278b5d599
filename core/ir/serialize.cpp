#include "ir/serialize.h"

#include <bit>
#include <unordered_map>

#include "support/error.h"
#include "support/hash.h"

// The format: a magic word, a version, the kernel, and a digest of all that. Numbers are zigzag varints. An expression,
// a buffer or a file name is a number: 0 for none, 1 if its definition follows, else 2 + how many of its kind were
// defined before it.

namespace weft::ir {
namespace {

constexpr std::string_view magic = "WEFTKERNEL";
constexpr int64_t format_version = 1;
constexpr int64_t absent = 0;
constexpr int64_t definition = 1;
constexpr int64_t first_reference = 2;

using FileName = std::shared_ptr<const std::string>;

template <class T>
concept Number = std::is_integral_v<T> || std::is_enum_v<T>;

template <class T, class Record>
concept Is = std::same_as<std::remove_const_t<T>, Record>;

// The fields of each record, in order. `each` is a writer or a reader.
void fields(auto& each, Is<Interval> auto& it) { each(it.min, it.max); }
void fields(auto& each, Is<BufferInfo> auto& it) { each(it.name, it.type, it.shape, it.scope); }
void fields(auto& each, Is<Let> auto& it) { each(it.variable, it.value); }
void fields(auto& each, Is<Declare> auto& it) { each(it.buffer); }
void fields(auto& each, Is<Store> auto& it) { each(it.buffer, it.indices, it.value); }
void fields(auto& each, Is<For> auto& it) { each(it.variable, it.kind, it.body); }
void fields(auto& each, Is<If> auto& it) { each(it.condition, it.then, it.otherwise); }
void fields(auto& each, Is<Perform> auto& it) { each(it.call); }
void fields(auto& each, Is<Statement> auto& it) { each(it.node, it.source.file, it.source.line); }
void fields(auto& each, Is<Im2col> auto& it) { each(it.lower, it.upper, it.stride); }
void fields(auto& each, Is<SharedBuffer> auto& it) { each(it.buffer, it.offset); }

// The simulator, which reads this, treats constant and settled buffers alike.
void fields(auto& each, GlobalBuffer& it) { each(it.buffer, it.written, it.constant); }
void fields(auto& each, const GlobalBuffer& it) {
  const bool needs_no_wait = it.constant || it.settled;
  each(it.buffer, it.written, needs_no_wait);
}

void fields(auto& each, Is<TensorMap> auto& it) {
  each(it.handle, it.source, it.offset, it.extents, it.strides, it.box, it.swizzle, it.im2col);
}

void fields(auto& each, Is<Kernel> auto& it) {
  each(it.name, it.globals, it.tensor_maps, it.symbols, it.grid, it.threads, it.cluster, it.min_blocks, it.block,
       it.thread, it.shared, it.shared_bytes, it.wide_indices, it.body);
}

class Writer {
 public:
  void operator()(const auto&... values) { (write(values), ...); }
  std::string bytes = std::string(magic);

 private:
  template <Number T>
  void write(T value) {
    const auto number = static_cast<int64_t>(value);
    uint64_t rest = static_cast<uint64_t>(number) << 1 ^ static_cast<uint64_t>(number >> 63);
    for (; rest >= 0x80; rest >>= 7) bytes += static_cast<char>(rest | 0x80);
    bytes += static_cast<char>(rest);
  }

  template <class T>
  requires std::is_class_v<T>
  void write(const T& record) { fields(*this, record); }

  void write(const std::string& text) {
    write(text.size());
    bytes += text;
  }

  template <class T>
  void write(const std::vector<T>& list) {
    write(list.size());
    for (const T& item : list) write(item);
  }

  template <class T, size_t N>
  void write(const std::array<T, N>& list) {
    for (const T& item : list) write(item);
  }

  template <class T>
  void write(const std::optional<T>& value) {
    write(value.has_value());
    if (value) write(*value);
  }

  template <class... T>
  void write(const std::variant<T...>& value) {
    write(value.index());
    std::visit(*this, value);
  }

  void write_once(auto& numbers, const auto& key, bool exists, const auto& define) {
    if (!exists) return write(absent);
    if (const auto found = numbers.find(key); found != numbers.end()) return write(found->second);
    write(definition);
    define();
    numbers.emplace(key, first_reference + std::ssize(numbers));
  }

  void write(const Buffer& buffer) {
    write_once(buffers_, buffer, buffer != nullptr, [&] { write(*buffer); });
  }

  void write(const FileName& name) {
    write_once(files_, name, name != nullptr, [&] { write(*name); });
  }

  void write(const Expr& expr) {
    write_once(expressions_, expr, expr.defined(), [&] {
      (*this)(expr->op, expr->type, expr->args, expr->buffer);
      if (expr->op == Op::constant) write(std::bit_cast<int64_t>(expr->value));
      if (expr->op == Op::variable || expr->op == Op::call) (*this)(expr->name, expr->bounds);
      // Serial numbers are left out, so that equal kernels give equal bytes.
      if (expr->op == Op::variable) (*this)(is_symbol(expr), expr->value.integer);
      ensure(expr->op != Op::operand && expr->op != Op::reduce, "only a lowered kernel can be serialised");
    });
  }

  std::unordered_map<Expr, int64_t, ExprHash> expressions_;
  std::unordered_map<Buffer, int64_t> buffers_;
  std::unordered_map<FileName, int64_t> files_;
};

void check(bool is_sound) {
  if (!is_sound) fail(ErrorKind::invalid, "a serialised kernel is damaged");
}

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  void operator()(auto&... values) { (read(values), ...); }

  template <class T>
  T next() {
    T value = {};
    read(value);
    return value;
  }

 private:
  template <Number T>
  void read(T& value) {
    uint64_t bits = 0;
    for (int shift = 0;; shift += 7) {
      check(!rest_.empty() && shift < 64);
      const auto byte = static_cast<uint8_t>(rest_.front());
      rest_.remove_prefix(1);
      bits |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) break;
    }
    value = static_cast<T>(bits >> 1 ^ -(bits & 1));
  }

  template <class T>
  requires std::is_class_v<T>
  void read(T& record) { fields(*this, record); }

  size_t next_length() {
    const auto length = next<size_t>();
    check(length <= rest_.size());
    return length;
  }

  void read(std::string& text) {
    const size_t length = next_length();
    text = rest_.substr(0, length);
    rest_.remove_prefix(length);
  }

  template <class T>
  void read(std::vector<T>& list) {
    list.resize(next_length());
    for (T& item : list) read(item);
  }

  template <class T, size_t N>
  void read(std::array<T, N>& list) {
    for (T& item : list) read(item);
  }

  template <class T>
  void read(std::optional<T>& value) {
    if (next<bool>()) value = next<T>();
  }

  template <class... T>
  void read(std::variant<T...>& value) {
    const auto kind = next<size_t>();
    check(kind < sizeof...(T));
    size_t position = 0;
    ((position++ == kind ? read(value.template emplace<T>()) : void()), ...);
  }

  template <class T>
  void read_once(std::vector<T>& known, T& value, const auto& define) {
    const auto number = next<int64_t>();
    if (number == definition) {
      value = define();
      known.push_back(value);
    } else if (number != absent) {
      check(number >= first_reference && number - first_reference < std::ssize(known));
      value = known[number - first_reference];
    }
  }

  void read(Buffer& buffer) {
    read_once(buffers_, buffer, [&] {
      const auto info = next<BufferInfo>();
      return make_buffer(info.name, info.type, info.shape, info.scope);
    });
  }

  void read(FileName& name) {
    read_once(files_, name, [&] { return std::make_shared<const std::string>(next<std::string>()); });
  }

  void read(Expr& expr) {
    read_once(expressions_, expr, [&] { return next_definition(); });
  }

  Expr next_definition() {
    Node node;
    (*this)(node.op, node.type, node.args, node.buffer);
    if (node.op == Op::constant) return constant(node.type, std::bit_cast<Scalar>(next<int64_t>()));
    if (node.op == Op::variable || node.op == Op::call) (*this)(node.name, node.bounds);
    if (node.op != Op::variable) return with_args(Expr(std::make_shared<const Node>(node)), node.args);
    const auto is_symbol = next<bool>();
    const auto typical = next<int64_t>();
    if (is_symbol) return symbol(node.name, node.bounds, typical);
    return node.args.empty() ? variable(node.name, node.type, node.bounds) : range_variable(node.name, node.args[0]);
  }

  std::string_view rest_;
  std::vector<Expr> expressions_;
  std::vector<Buffer> buffers_;
  std::vector<FileName> files_;
};

}  // namespace

std::string serialize(const Kernel& kernel) {
  Writer writer;
  writer(format_version, kernel);
  return writer.bytes + digest(writer.bytes);
}

Kernel deserialize(std::string_view bytes) {
  if (!bytes.starts_with(magic)) fail(ErrorKind::invalid, "these bytes are not a serialised kernel");
  Reader reader(bytes.substr(magic.size()));
  if (const auto version = reader.next<int64_t>(); version > format_version) {
    fail(ErrorKind::invalid, "a serialised kernel has format {}, and this Weft reads up to {}", version,
         format_version);
  }
  const size_t body_size = bytes.size() - std::min(bytes.size(), digest("").size());
  check(digest(bytes.substr(0, body_size)) == bytes.substr(body_size));
  return reader.next<Kernel>();
}

}  // namespace weft::ir
