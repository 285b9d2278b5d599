#include "onnx/model.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "onnx/limits.h"
#include "onnx/structure.h"
#include "onnx/wire.h"
#include "support/error.h"

namespace weft::onnx {
namespace {

using namespace std::string_view_literals;

std::string normal_domain(std::string domain) { return domain == "ai.onnx" ? "" : std::move(domain); }

std::vector<std::string> split_path(std::string_view path) {
  std::vector<std::string> parts;
  for (size_t end = path.find('/'); end != std::string_view::npos; end = path.find('/')) {
    if (end > 0) parts.emplace_back(path.substr(0, end));
    path.remove_prefix(end + 1);
  }
  return parts;
}

/// PyTorch's newer exporter writes "model: Class/model.h.0: Class/node: op", with each module's whole path.
std::vector<std::string> scope_in_namespace(std::string_view text) {
  std::vector<std::string> scope;
  std::string parent;
  for (const std::string& part : split_path(text)) {
    const std::string path = part.substr(0, part.find(": "));
    if (path.empty()) continue;
    scope.push_back(path.starts_with(parent) && path != parent ? path.substr(parent.size()) : path);
    parent = path + ".";
  }
  return scope;
}

void read_opset(Message message, Opsets& opsets) {
  std::string domain;
  int64_t version = 0;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case bytes_field(1): domain = normal_domain(message.get_string()); break;
      case varint_field(2): version = message.get_int64(); break;
      default: message.skip();
    }
  }
  opsets[domain] = std::max(opsets[domain], version);
}

Dimension read_dimension(Message message) {
  Dimension dimension;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case varint_field(1): dimension.size = message.get_int64(); break;
      case bytes_field(2): dimension.name = message.get_string(); break;
      default: message.skip();
    }
  }
  if (dimension.size && *dimension.size < 0) dimension.size.reset();
  return dimension;
}

void read_tensor_type(Message message, Declaration& declaration) {
  while (message.next()) {
    if (message.tag_and_type() == varint_field(1)) {
      const int element_type = message.get_int32();
      declaration.type = dtype_of(element_type);
      declaration.type_text = element_type == 0 ? "" : element_type_text(element_type);
    } else if (message.tag_and_type() == bytes_field(2)) {
      std::vector<Dimension>& shape = declaration.shape ? *declaration.shape : declaration.shape.emplace();
      for (Message list = message.get_message(); list.next(1, protozero::pbf_wire_type::length_delimited);) {
        shape.push_back(read_dimension(list.get_message()));
      }
    } else {
      message.skip();
    }
  }
}

void read_type(Message message, Declaration& declaration) {
  while (message.next()) {
    switch (message.tag_and_type()) {
      case bytes_field(1): read_tensor_type(message.get_message(), declaration); continue;
      case bytes_field(4): declaration.type_text = "sequence"; break;
      case bytes_field(5): declaration.type_text = "map"; break;
      case bytes_field(8): declaration.type_text = "sparse tensor"; break;
      case bytes_field(9): declaration.type_text = "optional"; break;
      default: break;
    }
    message.skip();
  }
}

Declaration read_declaration(Message message) {
  Declaration declaration;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case bytes_field(1): declaration.name = message.get_string(); break;
      case bytes_field(2): read_type(message.get_message(), declaration); break;
      default: message.skip();
    }
  }
  for (size_t i = 0; declaration.shape && i < declaration.shape->size(); ++i) {
    // Converters write these for "unknown", and do not mean that two such dimensions agree.
    constexpr std::array placeholders = {""sv, "?"sv, "-1"sv, "None"sv};
    Dimension& dimension = (*declaration.shape)[i];
    if (!dimension.size && std::ranges::count(placeholders, dimension.name) > 0) {
      dimension.name = fmt::format("{}[{}]", declaration.name, i);
    }
  }
  return declaration;
}

/// The value of an attribute whose writer left out a zero or an empty list.
Attribute::Value empty_value(int attribute_type) {
  switch (attribute_type) {
    case 1: return 0.0;
    case 2: return int64_t{0};
    case 3: return std::string();
    case 6: return std::vector<double>();
    case 7: return std::vector<int64_t>();
    case 8: return std::vector<std::string>();
    default: return {};
  }
}

template <class Item>
std::vector<Item>& list_in(Attribute::Value& value) {
  auto* list = std::get_if<std::vector<Item>>(&value);
  return list != nullptr ? *list : value.emplace<std::vector<Item>>();
}

class ModelReader {
 public:
  ModelReader(MappedFile file, std::vector<std::string> folders, Faults faults)
      : tensors_(std::move(file), std::move(folders), faults) {}

  Model read() {
    Model model;
    std::vector<Message> graph;
    std::string version;
    for (Message message = tensors_.root(); message.next();) {
      switch (message.tag_and_type()) {
        case varint_field(1): model.ir_version = message.get_int64(); break;
        case bytes_field(2): model.producer = message.get_string(); break;
        case bytes_field(3): version = message.get_string(); break;
        case bytes_field(7): graph.push_back(message.get_message()); break;
        case bytes_field(8): read_opset(message.get_message(), model.opsets); break;
        case bytes_field(25): model.functions.push_back(read_function(message.get_message())); break;
        default: message.skip();
      }
    }
    if (graph.empty()) fail(ErrorKind::invalid, "it holds no graph, so it is truncated or not an ONNX model");
    model.graph = read_body(graph, 0);
    if (model.opsets.empty() && model.ir_version >= 3)
      fail(ErrorKind::invalid, "it names no opset: it may be truncated");
    if (!version.empty()) model.producer += " " + version;
    model.data_files = tensors_.data_files();
    model.missing_weights = tensors_.missing();
    return model;
  }

 private:
  Attribute read_attribute(Message message, int depth, std::vector<std::string>& captures) {
    Attribute attribute;
    Attribute::Value& value = attribute.value;
    int type = 0;
    std::vector<Message> graph;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case bytes_field(1): attribute.name = message.get_string(); break;
        case float_field(2): value = double{message.get_float()}; break;
        case varint_field(3): value = message.get_int64(); break;
        case bytes_field(4): value = message.get_string(); break;
        case bytes_field(5): value = tensors_.read(message.get_message()); break;
        case bytes_field(6): graph.push_back(message.get_message()); break;
        case float_field(7): list_in<double>(value).push_back(message.get_float()); break;
        case bytes_field(7):
          for (const float real : message.get_packed_float()) list_in<double>(value).push_back(real);
          break;
        case varint_field(8):
        case bytes_field(8): append_integers(message, list_in<int64_t>(value)); break;
        case bytes_field(9): list_in<std::string>(value).push_back(message.get_string()); break;
        case varint_field(20): type = message.get_int32(); break;
        case bytes_field(21): attribute.reference = message.get_string(); break;
        case bytes_field(22): value = tensors_.read_sparse(message.get_message()); break;
        default: message.skip();
      }
    }
    if (!graph.empty()) {
      Body body = read_body(graph, depth + 1);
      for (std::string& name : sort_nodes(body)) captures.push_back(std::move(name));
      value = std::make_shared<const Body>(std::move(body));
    }
    if (value.index() == 0) value = empty_value(type);
    return attribute;
  }

  /// Counts the nodes in `field` before any is read, so that too many are refused at once.
  void reserve_nodes(Message message, uint32_t field, Body& body) {
    int64_t count = 0;
    for (; message.next(field); ++count) message.skip();
    nodes_ += count;
    if (nodes_ > max_nodes) fail(ErrorKind::unsupported, "it has more than {} nodes", max_nodes);
    if (body.nodes.empty()) body.nodes.reserve(count);
  }

  Node read_node(Message message, size_t position, int depth) {
    Node node;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case bytes_field(1): node.inputs.push_back(message.get_string()); break;
        case bytes_field(2): node.outputs.push_back(message.get_string()); break;
        case bytes_field(3): node.name = message.get_string(); break;
        case bytes_field(4): node.type = message.get_string(); break;
        case bytes_field(5):
          node.attributes.push_back(read_attribute(message.get_message(), depth, node.captures));
          break;
        case bytes_field(7): node.domain = normal_domain(message.get_string()); break;
        case bytes_field(8): node.overload = message.get_string(); break;
        case bytes_field(9):
          if (const auto [key, text] = read_entry(message.get_message()); key == "namespace") {
            node.scope = scope_in_namespace(text);
          }
          break;
        default: message.skip();
      }
    }
    if (node.scope.empty()) node.scope = split_path(node.name);
    if (node.name.empty()) node.name = fmt::format("{}_{}", node.type, position);
    if (node.type.empty()) fail(ErrorKind::invalid, "node `{}` has no type", node.name);
    return node;
  }

  void read_part(Message message, int depth, Body& body) {
    reserve_nodes(message, 1, body);
    while (message.next()) {
      switch (message.tag_and_type()) {
        case bytes_field(1): body.nodes.push_back(read_node(message.get_message(), body.nodes.size(), depth)); break;
        case bytes_field(5): body.initializers.push_back(tensors_.read(message.get_message())); break;
        case bytes_field(11): body.inputs.push_back(read_declaration(message.get_message())); break;
        case bytes_field(12): body.outputs.push_back(read_declaration(message.get_message())); break;
        case bytes_field(15): body.initializers.push_back(tensors_.read_sparse(message.get_message())); break;
        default: message.skip();
      }
    }
  }

  /// Protobuf merges a message that is written more than once.
  Body read_body(const std::vector<Message>& parts, int depth) {
    if (depth > max_nesting) fail(ErrorKind::unsupported, "its subgraphs nest more than {} deep", max_nesting);
    Body body;
    for (const Message& part : parts) read_part(part, depth, body);
    std::unordered_set<std::string_view> stored;
    for (const StoredTensor& initializer : body.initializers) stored.insert(initializer.name);
    for (Declaration& input : std::exchange(body.inputs, {})) {
      (stored.contains(input.name) ? body.optional_inputs : body.inputs).push_back(std::move(input));
    }
    return body;
  }

  Function read_function(Message message) {
    Function function;
    Body& body = function.body;
    reserve_nodes(message, 7, body);
    std::vector<std::string> captures;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case bytes_field(1): function.name = message.get_string(); break;
        case bytes_field(4): body.inputs.push_back({message.get_string()}); break;
        case bytes_field(5): body.outputs.push_back({message.get_string()}); break;
        case bytes_field(7): body.nodes.push_back(read_node(message.get_message(), body.nodes.size(), 0)); break;
        case bytes_field(9): read_opset(message.get_message(), function.opsets); break;
        case bytes_field(10): function.domain = normal_domain(message.get_string()); break;
        case bytes_field(11): function.defaults.push_back(read_attribute(message.get_message(), 0, captures)); break;
        case bytes_field(13): function.overload = message.get_string(); break;
        default: message.skip();
      }
    }
    return function;
  }

  TensorReader tensors_;
  int64_t nodes_ = 0;
};

/// Says what a file is, if it is one of those that people mistake for a model.
void refuse_other_formats(std::string_view bytes) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 8> signatures = {{
      {"version https://git-lfs", "a Git LFS pointer, not the model: run `git lfs pull`"},
      {"<", "an HTML or XML page, not the model: download the raw file"},
      {"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint: export the model with torch.onnx.export"},
      {"\x80\x02", "a Python pickle, such as a PyTorch checkpoint: export the model with torch.onnx.export"},
      {"\x89HDF", "an HDF5 file, such as a Keras model: convert it to ONNX"},
      {"GGUF", "a GGUF file, not an ONNX model"},
      {"\x1f\x8b", "compressed with gzip: unpack it first"},
      {"\x93NUMPY", "a NumPy array, not a model"},
  }};
  if (bytes.empty()) fail(ErrorKind::invalid, "the file is empty");
  const std::string_view text = bytes.substr(std::min(bytes.find_first_not_of(" \r\n\t\xEF\xBB\xBF"), bytes.size()));
  for (const auto& [signature, description] : signatures) {
    if (text.starts_with(signature)) fail(ErrorKind::invalid, "it is {}", description);
  }
  if (bytes.size() > 10 && bytes.substr(4, 6) == "\0\0\0\0{\""sv) {
    fail(ErrorKind::invalid, "it is a safetensors file, which holds weights and no graph: export the model to ONNX");
  }
}

void sort_closed(Body& body, const std::string& owner) {
  const std::vector<std::string> undefined = sort_nodes(body);
  if (undefined.empty()) return;
  const std::string& name = undefined.front();
  for (const Node& node : body.nodes) {
    if (std::ranges::count(node.inputs, name) + std::ranges::count(node.captures, name) > 0) {
      fail(ErrorKind::invalid, "node `{}` reads `{}`, which nothing in {} defines", node.name, name, owner);
    }
  }
  fail(ErrorKind::invalid, "nothing in {} defines its output `{}`", owner, name);
}

Model read_model(const MappedFile& file, std::vector<std::string> folders, Faults faults = Faults::refuse) {
  refuse_other_formats({reinterpret_cast<const char*>(file.data.get()), file.size});
  Model model;
  try {
    model = ModelReader(file, std::move(folders), faults).read();
  } catch (const protozero::end_of_buffer_exception&) {
    fail(ErrorKind::invalid, "it ends in the middle of a record, so it is truncated or not an ONNX model");
  } catch (const protozero::exception&) {
    fail(ErrorKind::invalid, "it is damaged, or not an ONNX model");
  }
  if (model.graph.outputs.empty()) fail(ErrorKind::invalid, "its graph has no outputs");
  sort_closed(model.graph, "the graph");
  for (Function& function : model.functions)
    sort_closed(function.body, fmt::format("the function `{}`", function.name));
  check_calls(model);
  return model;
}

template <class Item>
std::string list_text(const std::vector<Item>& items) {
  constexpr size_t most = 16;
  std::string text;
  for (size_t i = 0; i < std::min(items.size(), most); ++i) text += fmt::format("{}{}", i > 0 ? ", " : "", items[i]);
  return fmt::format("[{}{}]", text, items.size() > most ? ", ..." : "");
}

struct AttributeText {
  std::string operator()(std::monostate /*unused*/) const { return "?"; }
  std::string operator()(int64_t value) const { return std::to_string(value); }
  std::string operator()(double value) const { return fmt::format("{}", static_cast<float>(value)); }
  std::string operator()(const std::string& text) const { return text; }
  std::string operator()(const std::shared_ptr<const Body>& body) const {
    return fmt::format("a graph of {} nodes", body->nodes.size());
  }
  std::string operator()(const std::vector<double>& values) const {
    return list_text(std::vector<float>(values.begin(), values.end()));
  }
  template <class Item>
  std::string operator()(const std::vector<Item>& items) const {
    return list_text(items);
  }
  std::string operator()(const StoredTensor& tensor) const {
    std::string text = element_type_text(tensor.element_type) + list_text(tensor.shape);
    if (!tensor.values || tensor.values->size() > 8) return text;
    std::vector<double> values(tensor.values->size());
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = tensor.values->real_at(i);
    return text + " = " + (*this)(values);
  }
};

}  // namespace

Model open_model(const std::string& path, Faults faults) {
  const MappedFile file = map_file(path);
  try {
    // In the Hugging Face cache, the model and its weights are both links into one other folder.
    return read_model(file, {canonical_path(parent_path(path)), parent_path(canonical_path(path))}, faults);
  } catch (const Error& error) {
    fail(error.kind(), "cannot open `{}`: {}", path, error.what());
  }
}

Model parse_model(std::string_view bytes, const std::string& folder) {
  const auto copy = std::make_shared<const std::string>(bytes);
  const MappedFile file{{copy, reinterpret_cast<const std::byte*>(copy->data())}, copy->size()};
  return read_model(file, folder.empty() ? std::vector<std::string>() : std::vector{canonical_path(folder)});
}

std::string qualified_type(const Node& node) { return node.domain.empty() ? node.type : node.domain + "." + node.type; }

std::string to_string(const Attribute& attribute) {
  return attribute.reference.empty() ? std::visit(AttributeText(), attribute.value) : "@" + attribute.reference;
}

std::string to_string(const Declaration& declaration) {
  if (!declaration.shape) return declaration.type_text;
  std::vector<std::string> extents;
  for (const Dimension& dimension : *declaration.shape) {
    extents.push_back(dimension.size ? std::to_string(*dimension.size) : dimension.name);
  }
  return declaration.type_text + list_text(extents);
}

}  // namespace weft::onnx
