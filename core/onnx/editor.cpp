#include "onnx/editor.h"

#include <algorithm>
#include <climits>
#include <unordered_map>
#include <unordered_set>

#include "onnx/opset.h"
#include "onnx/wire.h"
#include "support/error.h"

namespace weft::onnx {
namespace {

using graph::Array;
using NameSet = std::unordered_set<std::string>;

/// Smaller tensors stay in the message, where shape inference can read them.
constexpr size_t least_external_bytes = 1024;
/// Of a tensor in the file of weights, so that a runtime can map it.
constexpr int64_t external_alignment = 4096;

struct EditedNode {
  proto::NodeProto message;
  std::vector<std::string> captures;
  bool added = false;  ///< So it is already in the form of the raised opset.
};

/// One of the model's nodes, unless it was removed, and those that were added before it.
struct Slot {
  std::vector<EditedNode> before;
  EditedNode own;
  bool removed = false;
};

template <class Item, class Predicate>
void erase_where(google::protobuf::RepeatedPtrField<Item>& items, const Predicate& predicate) {
  items.erase(std::remove_if(items.begin(), items.end(), predicate), items.end());
}

template <class Names>
std::string first_name(const Names& names) {
  const auto found = std::find_if(names.begin(), names.end(), [](const std::string& name) { return !name.empty(); });
  return found == names.end() ? "" : *found;
}

const Array* bytes_of(const StoredTensor& tensor) {
  return tensor.values ? &*tensor.values : tensor.codes ? &*tensor.codes : nullptr;
}

void set_bytes(proto::TensorProto& tensor, const Array& values) {
  tensor.mutable_raw_data()->assign(reinterpret_cast<const char*>(values.bytes().data()), values.bytes().size());
}

/// The message without its values.
proto::TensorProto heading_of(const StoredTensor& tensor) {
  proto::TensorProto message;
  message.set_name(tensor.name);
  message.set_data_type(tensor.element_type);
  message.mutable_dims()->Add(tensor.shape.begin(), tensor.shape.end());
  return message;
}

proto::ValueInfoProto message_of(const Declaration& declaration) {
  ensure(declaration.type.has_value(), "`{}` is declared without a type", declaration.name);
  proto::ValueInfoProto message;
  message.set_name(declaration.name);
  auto& tensor = *message.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(element_type_of(*declaration.type));
  if (!declaration.shape) return message;
  proto::TensorShapeProto& shape = *tensor.mutable_shape();
  for (const Dimension& dimension : *declaration.shape) {
    dimension.size ? shape.add_dim()->set_dim_value(*dimension.size) : shape.add_dim()->set_dim_param(dimension.name);
  }
  return message;
}

/// Walks nodes and their subgraphs, to collect their names and to bring in the tensors that lie in other files.
class Gatherer {
 public:
  Gatherer(TensorReader& reader, NameSet& names) : reader_(reader), names_(names) {}

  void visit(proto::GraphProto& graph) {
    for (const auto& input : graph.input()) names_.insert(input.name());
    for (proto::TensorProto& initializer : *graph.mutable_initializer()) visit(initializer);
    for (proto::SparseTensorProto& initializer : *graph.mutable_sparse_initializer()) visit(initializer);
    visit(*graph.mutable_node());
  }

  void visit(NodeList& nodes) {
    for (proto::NodeProto& node : nodes) {
      names_.insert(node.name());
      names_.insert(node.output().begin(), node.output().end());
      for (proto::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_t()) visit(*attribute.mutable_t());
        if (attribute.has_sparse_tensor()) visit(*attribute.mutable_sparse_tensor());
        if (attribute.has_g()) visit(*attribute.mutable_g());
      }
    }
  }

 private:
  void visit(proto::SparseTensorProto& tensor) {
    visit(*tensor.mutable_values());
    visit(*tensor.mutable_indices());
  }

  void visit(proto::TensorProto& tensor) {
    names_.insert(tensor.name());
    if (tensor.data_location() != proto::TensorProto::EXTERNAL) return;
    const std::string bytes = tensor.SerializeAsString();
    const StoredTensor stored = reader_.read(Message(bytes));
    if (bytes_of(stored) == nullptr) {
      fail(ErrorKind::unsupported, "Weft cannot copy the external tensor `{}`, of the type {}", stored.name,
           element_type_text(stored.element_type));
    }
    tensor = heading_of(stored);
    set_bytes(tensor, *bytes_of(stored));
  }

  TensorReader& reader_;
  NameSet& names_;
};

/// Returns the version that it had.
int64_t raise_import(google::protobuf::RepeatedPtrField<proto::OperatorSetIdProto>& imports, int64_t version) {
  int64_t old = 0;
  for (auto& import : imports) {
    if (!is_own_domain(import.domain())) continue;
    old = std::max(old, import.version());
    import.set_version(std::max(import.version(), version));
  }
  if (old == 0) imports.Add()->set_version(version);
  return old == 0 ? version : old;
}

/// The first version of the file format that has the opset's types.
int64_t ir_version_of(int64_t opset) { return opset >= 21 ? 10 : opset >= 19 ? 9 : opset >= 15 ? 8 : 7; }

}  // namespace

struct Editor::State {
  proto::ModelProto model;  ///< Without the main graph's nodes, and without the values that `weights` has.
  std::unordered_map<std::string, Array> weights;
  std::vector<Slot> slots;
  size_t cursor = 0;
  NameSet names;
  NameSet replaced;  ///< Those of added inputs and initializers.
  bool had_external_weights = false;
  int64_t opset = 0;
  FactFinder facts;

  std::string fresh_name(const std::string& name) {
    std::string fresh = name;
    for (int number = 2; !names.insert(fresh).second; ++number) fresh = fmt::format("{}_{}", name, number);
    return fresh;
  }

  /// Makes way for an input or an initializer.
  void replace(const std::string& name) {
    replaced.insert(name);
    names.insert(name);
    if (weights.erase(name) == 0) return;
    const auto is_it = [&](const auto& each) { return each.name() == name; };
    erase_where(*model.mutable_graph()->mutable_initializer(), is_it);
    erase_where(*model.mutable_graph()->mutable_input(), is_it);
  }

  /// The nodes that the outputs depend on, in order. `live` gets the tensors.
  std::vector<EditedNode> take_live_nodes(NameSet& live) {
    for (const auto& output : model.graph().output()) live.insert(output.name());
    std::vector<EditedNode> nodes;
    const auto visit = [&](EditedNode& node) {
      bool needed = false;
      for (std::string& output : *node.message.mutable_output()) {
        if (replaced.contains(output)) output = fresh_name(output);
        needed = needed || (!output.empty() && live.contains(output));
      }
      if (!needed) return;
      live.insert(node.message.input().begin(), node.message.input().end());
      live.insert(node.captures.begin(), node.captures.end());
      nodes.push_back(std::move(node));
    };
    for (auto slot = slots.rbegin(); slot != slots.rend(); ++slot) {
      if (!slot->removed) visit(slot->own);
      std::for_each(slot->before.rbegin(), slot->before.rend(), visit);
    }
    std::ranges::reverse(nodes);
    return nodes;
  }

  void drop_dead_tensors(const NameSet& live) {
    proto::GraphProto& graph = *model.mutable_graph();
    const auto is_dead = [&](const auto& each) { return !live.contains(each.name()); };
    // Before version 4 of the format every initializer had to be an input too. Since then, that marks it as variable.
    const bool lists_all = model.ir_version() < 4;
    erase_where(*graph.mutable_input(), [&](const proto::ValueInfoProto& input) {
      return weights.contains(input.name()) && (lists_all || is_dead(input));
    });
    if (lists_all) model.set_ir_version(4);
    erase_where(*graph.mutable_initializer(), is_dead);
    erase_where(*graph.mutable_value_info(), is_dead);
  }

  /// Puts the nodes into `model`.
  void assemble() {
    NameSet live;
    std::vector<EditedNode> nodes = take_live_nodes(live);
    drop_dead_tensors(live);
    const auto fresh = [&](const std::string& name) { return fresh_name(name); };
    const int64_t old = opset > 0 ? raise_import(*model.mutable_opset_import(), opset) : 0;
    NodeList& list = *model.mutable_graph()->mutable_node();
    OpsetChange change{old, opset, facts, fresh};
    for (EditedNode& node : nodes) {
      if (node.added || old >= opset) {
        *list.Add() = std::move(node.message);
      } else {
        append_raised(std::move(node.message), change, list);
      }
    }
    if (opset > 0) model.set_ir_version(std::max(model.ir_version(), ir_version_of(opset)));
    if (old >= opset) return;
    for (proto::FunctionProto& function : *model.mutable_functions()) {
      const int64_t own = raise_import(*function.mutable_opset_import(), opset);
      raise_all(*function.mutable_node(), {own, opset, nullptr, fresh});
    }
  }

  /// Gives each initializer its values, or with a `file` for them, their place in that.
  void place_weights(FileWriter* file, const std::string& location) {
    int64_t offset = 0;
    for (proto::TensorProto& tensor : *model.mutable_graph()->mutable_initializer()) {
      const auto found = weights.find(tensor.name());
      if (found == weights.end()) continue;
      const std::span<const std::byte> bytes = found->second.bytes();
      if (file == nullptr || bytes.size() < least_external_bytes) {
        set_bytes(tensor, found->second);
        continue;
      }
      const int64_t alignment = std::ssize(bytes) >= 256 * external_alignment ? external_alignment : 64;
      const int64_t padding = (alignment - offset % alignment) % alignment;
      file->write(std::string(padding, 0));
      file->write(bytes);
      offset += padding;
      tensor.set_data_location(proto::TensorProto::EXTERNAL);
      for (const auto& [key, value] : {std::pair{"location", location},
                                       {"offset", std::to_string(offset)},
                                       {"length", std::to_string(bytes.size())}}) {
        proto::StringStringEntryProto& entry = *tensor.add_external_data();
        entry.set_key(key);
        entry.set_value(value);
      }
      offset += std::ssize(bytes);
    }
  }
};

Editor::Editor(const std::string& path, const Model& model) : state_(std::make_unique<State>()) {
  const MappedFile file = map_file(path);
  proto::ModelProto& message = state_->model;
  if (file.size > INT_MAX || !message.ParseFromArray(file.data.get(), static_cast<int>(file.size))) {
    fail(ErrorKind::invalid, "cannot edit `{}`: it is over 2 GB, or protobuf finds it damaged", path);
  }
  proto::GraphProto& graph = *message.mutable_graph();
  std::unordered_map<std::string_view, const StoredTensor*> stored;
  for (const StoredTensor& tensor : model.graph.initializers) stored.emplace(tensor.name, &tensor);
  for (proto::TensorProto& tensor : *graph.mutable_initializer()) {
    const auto found = stored.find(tensor.name());
    if (found == stored.end() || bytes_of(*found->second) == nullptr) continue;
    state_->weights.emplace(tensor.name(), *bytes_of(*found->second));
    proto::TensorProto heading = heading_of(*found->second);
    tensor.Swap(&heading);
  }
  state_->had_external_weights = !model.data_files.empty();

  TensorReader reader(file, {canonical_path(parent_path(path)), parent_path(canonical_path(path))});
  Gatherer gatherer(reader, state_->names);
  gatherer.visit(graph);
  for (proto::FunctionProto& function : *message.mutable_functions()) gatherer.visit(*function.mutable_node());

  // The reader has sorted the nodes, and named those without a name.
  std::unordered_map<std::string, proto::NodeProto*> by_output;
  for (proto::NodeProto& node : *graph.mutable_node()) by_output[first_name(node.output())] = &node;
  for (const Node& node : model.graph.nodes) {
    const auto found = by_output.find(first_name(node.outputs));
    if (found == by_output.end()) fail(ErrorKind::invalid, "`{}` has changed since it was opened", path);
    EditedNode& own = state_->slots.emplace_back().own = {*found->second, node.captures};
    if (own.message.name().empty()) own.message.set_name(state_->fresh_name(node.name));
  }
  graph.clear_node();
}

Editor::Editor(const Editor& other) : state_(std::make_unique<State>(*other.state_)) {}
Editor::~Editor() = default;

std::string Editor::fresh_name(const std::string& name) { return state_->fresh_name(name); }

void Editor::insert_before(size_t node) { state_->cursor = node; }

std::string Editor::add_node(const std::string& type, const Names& inputs, const std::string& output,
                             const Integers& attributes) {
  state_->slots.at(state_->cursor).before.push_back({make_node(type, inputs, output, attributes), {}, true});
  return output;
}

std::string Editor::copy_node(size_t node, const Names& inputs, const std::string& output) {
  EditedNode copy = state_->slots.at(node).own;
  copy.message.mutable_input()->Assign(inputs.begin(), inputs.end());
  copy.message.set_output(0, output);
  copy.message.set_name(output);
  state_->slots.at(state_->cursor).before.push_back(std::move(copy));
  return output;
}

void Editor::set_inputs(size_t node, const Names& inputs) {
  state_->slots.at(node).own.message.mutable_input()->Assign(inputs.begin(), inputs.end());
}

void Editor::remove_node(size_t node) { state_->slots.at(node).removed = true; }

std::string Editor::add_initializer(const StoredTensor& tensor) {
  ensure(bytes_of(tensor) != nullptr, "the initializer `{}` has no values", tensor.name);
  state_->replace(tensor.name);
  *state_->model.mutable_graph()->add_initializer() = heading_of(tensor);
  state_->weights.emplace(tensor.name, *bytes_of(tensor));
  return tensor.name;
}

std::string Editor::add_initializer(const std::string& name, const Array& values) {
  return add_initializer({name, element_type_of(values.type()), values.shape(), values});
}

void Editor::add_input(const Declaration& input) {
  state_->replace(input.name);
  remove_input(input.name);
  *state_->model.mutable_graph()->add_input() = message_of(input);
}

void Editor::remove_input(const std::string& name) {
  erase_where(*state_->model.mutable_graph()->mutable_input(), [&](const auto& each) { return each.name() == name; });
}

void Editor::set_outputs(const std::vector<Declaration>& outputs) {
  proto::GraphProto& graph = *state_->model.mutable_graph();
  graph.clear_output();
  for (const Declaration& output : outputs) *graph.add_output() = message_of(output);
}

void Editor::raise_opset(int64_t version, FactFinder facts) {
  ensure(version >= 13 && version <= 21, "no rules raise a model to opset {}", version);
  state_->opset = std::max(state_->opset, version);
  state_->facts = std::move(facts);
}

Editor::Names Editor::write(const std::string& path, int64_t most_inline_bytes) const {
  State state = *state_;
  state.assemble();
  auto bytes = static_cast<int64_t>(state.model.ByteSizeLong());
  for (const proto::TensorProto& tensor : state.model.graph().initializer()) {
    if (state.weights.contains(tensor.name())) bytes += std::ssize(state.weights.at(tensor.name()).bytes());
  }
  Names files = {path};
  std::optional<FileWriter> data;
  if (state.had_external_weights || bytes > most_inline_bytes) data.emplace(files.emplace_back(path + ".data"));
  state.place_weights(data ? &*data : nullptr, file_name(files.back()));
  if (state.model.ByteSizeLong() > INT_MAX) {
    fail(ErrorKind::unsupported, "cannot write `{}`: its subgraphs and Constant nodes hold over 2 GB", path);
  }
  FileWriter file(path);
  file.write(state.model.SerializeAsString());
  if (data) data->commit();
  file.commit();
  return files;
}

}  // namespace weft::onnx
