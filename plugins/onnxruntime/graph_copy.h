#pragma once

#include <memory>
#include <string>
#include <vector>

#include "onnxruntime/ort.h"
#include "support/file.h"

// ONNX Runtime's graph as pieces of an ONNX file, from which the model of any set of its nodes is put together. The
// messages are written field by field, since the host may have loaded another version of protobuf's library.

namespace weft::provider {

struct ValueCopy {
  std::string name;
  std::string declaration;       ///< A ValueInfoProto.
  std::string bare_declaration;  ///< The same without its shape.
  std::string initializer;       ///< A TensorProto, if it is a constant.
  std::optional<DType> type;     ///< Absent unless it can be a library's input or output.
  bool has_open_shape = false;
  bool is_graph_output = false;
  int producer = -1;
  std::vector<int> consumers;
};

struct NodeCopy {
  const OrtNode* original = nullptr;
  std::string name;  ///< Unique.
  std::string message;
  std::vector<int> inputs;  ///< Also the values that its subgraphs read.
  std::vector<int> outputs;
  std::string obstacle;  ///< Why it stays with ONNX Runtime; empty if nothing is known to stand in the way.
};

/// Some nodes in order, and the values that cross their boundary.
struct Part {
  std::vector<int> nodes;
  std::vector<int> inputs;
  std::vector<int> constants;
  std::vector<int> outputs;
};

class GraphCopy {
 public:
  explicit GraphCopy(const Ort::ConstGraph& graph);

  Part part_of(const std::vector<int>& members) const;
  /// Writes the part as a model in `folder`, and returns its path.
  std::string write(const Part& part, bool with_shapes = true);

  /// Holds the weights, which all parts share.
  const std::shared_ptr<TemporaryFolder> folder = std::make_shared<TemporaryFolder>();
  std::vector<NodeCopy> nodes;  ///< Producers first.
  std::vector<ValueCopy> values;

 private:
  std::string preamble_;  ///< The model's fields, but for its graph.
  int written_ = 0;
};

/// A TensorProto with the tensor's type and shape, and these bytes.
std::string tensor_message(const std::string& name, const Ort::ConstValue& tensor, std::string_view bytes);

}  // namespace weft::provider
