#pragma once

#include <map>
#include <variant>

#include "graph/array.h"

// An ONNX file as it is written, before any operator is given a meaning.

namespace weft::onnx {

/// A tensor that the file holds: an initializer, or an attribute's value.
struct StoredTensor {
  std::string name;
  int element_type = 0;  ///< ONNX's number for it.
  std::vector<int64_t> shape;
  std::optional<graph::Array> values;  ///< Mapped where the file allows; absent for a type that Weft lacks.
  std::optional<graph::Array> codes;   ///< Instead, of a `NarrowType`: a row of bytes, filled from their lowest bits.
};

struct Dimension {
  std::optional<int64_t> size;  ///< Absent where the file leaves it open.
  std::string name;             ///< Of an open dimension. One that the file does not name is called `INPUT[AXIS]`.
};

/// A declared input or output.
struct Declaration {
  std::string name;
  std::optional<DType> type;                    ///< Absent for all but tensors of a type that Weft has.
  std::string type_text;                        ///< "f32", "string", "sequence"; empty if undeclared.
  std::optional<std::vector<Dimension>> shape;  ///< Absent if even the rank is undeclared.
};

struct Body;

struct Attribute {
  using Value = std::variant<std::monostate, int64_t, double, std::string, StoredTensor, std::shared_ptr<const Body>,
                             std::vector<int64_t>, std::vector<double>, std::vector<std::string>>;
  std::string name;
  Value value;
  std::string reference;  ///< In a function: the attribute of the call whose value this one takes.
};

struct Node {
  std::string name;    ///< One that the file does not name is called after its type and position.
  std::string type;    ///< "Conv".
  std::string domain;  ///< Empty for ONNX's own.
  std::string overload;
  std::vector<std::string> scope;   ///< The modules that it lies in, outermost first, if the exporter recorded them.
  std::vector<std::string> inputs;  ///< An empty name is an omitted input.
  std::vector<std::string> outputs;
  std::vector<Attribute> attributes;
  std::vector<std::string> captures;  ///< Tensors outside the node that its subgraphs read.
};

/// The main graph, a subgraph, or a function's nodes.
struct Body {
  std::vector<Node> nodes;  ///< Producers first.
  /// Less those that have an initializer.
  std::vector<Declaration> inputs;
  /// The inputs that have an initializer. It is their value unless the import is given another.
  std::vector<Declaration> optional_inputs;
  std::vector<Declaration> outputs;
  std::vector<StoredTensor> initializers;
};

/// The version of each domain's operators.
using Opsets = std::map<std::string, int64_t>;

struct Function {
  std::string name;
  std::string domain;
  std::string overload;
  std::vector<Attribute> defaults;
  Opsets opsets;
  Body body;
};

struct Model {
  std::string producer;  ///< With its version.
  int64_t ir_version = 0;
  Opsets opsets;
  Body graph;  ///< A `graph::NodeId` is a position in `graph.nodes`.
  std::vector<Function> functions;
  std::vector<std::string> data_files;  ///< The paths of the files that hold its external weights.
  /// For each weight that could not be read, why. Zeros stand in for it, and an import lists it as a fault.
  std::map<std::string, std::string> missing_weights;
};

/// What to do about a fault that leaves the rest of a model readable: missing weights, or shapes that disagree.
enum class Faults : uint8_t {
  refuse,
  mark,  ///< The model can be shown, and not compiled.
};

/// Reads the structure and maps the weights. A broken file throws `ErrorKind::invalid`, with the cause.
Model open_model(const std::string& path, Faults faults = Faults::refuse);
/// The same for bytes in memory, which are copied. External weights are looked for in `folder`.
Model parse_model(std::string_view bytes, const std::string& folder = "");

/// The type's domain and name: "Conv", "com.microsoft.Attention".
std::string qualified_type(const Node& node);
/// "f32", "string", "float8e4m3fn".
std::string element_type_text(int element_type);
/// The value, shortened if it is long: "[1, 1]", "f32[64, 3]".
std::string to_string(const Attribute& attribute);
/// As `f32[batch, 3, 224, 224]`.
std::string to_string(const Declaration& declaration);

}  // namespace weft::onnx
