#pragma once

#include <functional>

#include "onnx/model.h"

// Writing ONNX: a model's file, with changes to its main graph. All else in the file stays as it is, including fields
// that Weft does not know.

namespace weft::onnx {

/// What is known of a tensor of the main graph.
struct TensorFacts {
  DType type = DType::f32;
  size_t rank = 0;
  std::optional<graph::Array> values;  ///< Of a stored one.
};
using FactFinder = std::function<std::optional<TensorFacts>(const std::string& tensor)>;

/// Nodes are known by their positions in `Model::graph.nodes`, which no change moves.
class Editor {
 public:
  using Names = std::vector<std::string>;
  using Integers = std::map<std::string, int64_t>;

  /// `model` is what `open_model(path)` gave. Weights stay mapped, so copies of an editor are cheap.
  Editor(const std::string& path, const Model& model);
  Editor(const Editor& other);
  Editor& operator=(const Editor&) = delete;
  ~Editor();

  /// `name`, or something like it, that no tensor or node has.
  std::string fresh_name(const std::string& name);

  /// New nodes from now on go before this one.
  void insert_before(size_t node);
  /// Adds a node of ONNX's own domain, as the raised opset defines it. It is named as its output, which is returned.
  std::string add_node(const std::string& type, const Names& inputs, const std::string& output,
                       const Integers& attributes = {});
  /// Adds a copy of a node that has one output, with other inputs and another output, which is returned.
  std::string copy_node(size_t node, const Names& inputs, const std::string& output);
  void set_inputs(size_t node, const Names& inputs);
  void remove_node(size_t node);

  // A new initializer or input takes the place of any tensor that has its name.

  /// It has `values`, or `codes`. Returns its name.
  std::string add_initializer(const StoredTensor& tensor);
  std::string add_initializer(const std::string& name, const graph::Array& values);
  void add_input(const Declaration& input);
  void remove_input(const std::string& name);
  void set_outputs(const std::vector<Declaration>& outputs);

  /// Has `write` raise ONNX's own opset to at least `version`, from 13 to 21, and rewrite each node whose form has
  /// changed since the model's. `facts` may know nothing; with them, some nodes come out simpler.
  void raise_opset(int64_t version, FactFinder facts);

  /// Writes what the outputs depend on. Weights go to `PATH.data` if the model had external ones, or if they are over
  /// `most_inline_bytes`, since a protobuf message ends at 2 GB. Returns the files, which replace any others only once
  /// all are complete. A node that the raised opset cannot express throws `ErrorKind::unsupported`.
  Names write(const std::string& path, int64_t most_inline_bytes = 1'800'000'000) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft::onnx
