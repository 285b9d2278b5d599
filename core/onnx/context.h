#pragma once

#include "graph/builder.h"
#include "onnx/import.h"
#include "onnx/known_values.h"
#include "onnx/limits.h"
#include "onnx/narrow_types.h"
#include "onnx/structure.h"
#include "support/error.h"

namespace weft::script {
struct Formula;
}

namespace weft::onnx {

using graph::TensorId;

/// A tensor with a copy of its type and shape, which stays valid while the graph grows.
struct Operand {
  TensorId id = -1;
  DType type = DType::f32;
  ir::Shape shape;

  operator TensorId() const { return id; }
  size_t rank() const { return shape.size(); }
};

/// Tensors of a sequence, whose number need not be fixed, in one tensor. operators/piles.h works with them.
struct Pile {
  /// Along its first dimension are the tensors in turn, and within each its ragged axes. The other axes follow.
  TensorId rows = -1;
  std::vector<size_t> ragged;  ///< The axes along which the tensors may differ.
  TensorId extents = -1;       ///< If there are any: i64[tensors, ragged axes].

  bool operator==(const Pile&) const = default;
};

/// What a name of the model stands for.
struct Value {
  enum class Kind : uint8_t {
    absent,  ///< An omitted input, or an empty optional.
    tensor,
    sequence,
    unknown,  ///< It lies behind something unsupported.
  };

  Value() = default;
  Value(TensorId id) : kind(Kind::tensor), tensor(id) {}
  Value(const Operand& operand) : Value(operand.id) {}
  Value(TensorId id, const NarrowType* type) : kind(Kind::tensor), tensor(id), narrow(type) {}
  explicit Value(Kind special, std::vector<TensorId> members = {}) : kind(special), items(std::move(members)) {}

  Kind kind = Kind::absent;
  TensorId tensor = -1;
  std::vector<Pile> piles;  ///< A sequence is these, and then `items`.
  std::vector<TensorId> items;
  /// If defined, a tensor is this only where that holds. Elsewhere a branch gave a placeholder of another rank.
  ir::Expr is_real;
  const NarrowType* narrow = nullptr;  ///< The type in the model, of which the tensor's is the carrier.
};
using Values = std::vector<Value>;

/// Attributes by name, with references to a function's own resolved.
using Attributes = std::map<std::string_view, const Attribute::Value*>;

/// The names that the nodes of one body can see.
struct Scope {
  const Scope* parent = nullptr;
  const Opsets* opsets = nullptr;
  const Attributes* arguments = nullptr;  ///< Of the enclosing call of a function.
  std::string prefix;                     ///< Before the names of its tensors in the graph.
  int depth = 0;
  std::unordered_map<std::string_view, Value> values;

  const Value& find(std::string_view name) const;
};

/// A builder that stands at one node of the model: all that an operator's lowering works with.
class Context : public graph::Builder {
 public:
  Context(graph::Graph& graph, const Model& model, const ImportOptions& options);

  // For the import.

  /// Defines the initializers of `body`. One of a type that Weft lacks is refused only when it is read.
  void define_initializers(const Body& body, Scope& scope);
  /// Lowers `node` and defines its outputs. An error names the node.
  void lower(const Node& node, graph::NodeId origin, Scope& scope);
  /// A sentence for each node, in or under `node`, whose type has no lowering.
  std::vector<std::string> missing_operators(const Node& node) const;
  bool wants_recurrent_loops() const { return recurrent_loops_; }
  KnownValues& known() { return known_; }
  bool wants_whole_attention() const { return whole_attention_; }

  // The node.

  const Node& node() const { return *call_->node; }
  int64_t opset() const { return call_->opset; }
  const Values& inputs() const { return call_->inputs; }
  bool has(size_t input) const;
  bool wants(size_t output) const;
  Operand operand(size_t input) const;
  /// The same, if it has from `least` to `most` dimensions.
  Operand operand(size_t input, size_t least, size_t most) const;
  /// All the inputs from `first` on.
  std::vector<TensorId> operands(size_t first = 0) const;
  Operand describe(TensorId id) const { return {id, (*this)[id].type, (*this)[id].shape}; }

  // Its attributes. One that no lowering asks for is refused, since ignoring it might change the answer.

  template <class T>
  const T* attribute(std::string_view name) {
    const Attribute::Value* value = find_attribute(name);
    const T* typed = value != nullptr ? std::get_if<T>(value) : nullptr;
    check(value == nullptr || typed != nullptr, "its attribute `{}` has the wrong type", name);
    return typed;
  }
  /// An attribute without `otherwise` is required.
  int64_t integer(std::string_view name, std::optional<int64_t> otherwise = std::nullopt);
  bool flag(std::string_view name, bool otherwise = false) { return integer(name, otherwise ? 1 : 0) != 0; }
  double real(std::string_view name, double otherwise);
  /// One of `choices`, the first by default.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> choices);
  std::vector<int64_t> integers(std::string_view name, std::vector<int64_t> otherwise = {});
  /// A type by its ONNX number. Zero stands for `otherwise`.
  DType element_type(std::string_view name, std::optional<DType> otherwise = std::nullopt);
  const Body& subgraph(std::string_view name);
  void ignore(std::initializer_list<std::string_view> names);

  // The values of tensors that determine a shape. What the import cannot know is read during the run.

  ir::Shape extents_of(TensorId tensor);
  /// The same value, as an extent that a tensor may have. A run fails where it is negative, or beyond the limit.
  ir::Expr as_size(const ir::Expr& value);
  /// A tensor of one boolean, as an expression of symbols.
  ir::Expr condition_of(TensorId tensor);
  /// New symbols with that range, for the elements of a tensor of integers or booleans.
  ir::Shape read(TensorId tensor, ir::Interval range, int64_t typical);
  /// A symbol for a control to give its value. The options may narrow its range, and set its typical value.
  ir::Expr new_symbol(ir::Interval range, int64_t typical);

  // These throw `ErrorKind::unsupported` if the import cannot know the values.

  std::vector<ir::Expr> elements_of(TensorId tensor);
  ir::Shape known_extents_of(TensorId tensor);
  std::vector<int64_t> integers_of(TensorId tensor);
  int64_t integer_of(TensorId tensor);
  std::vector<double> reals_of(TensorId tensor);
  /// A list that is an input in later opsets, and an attribute in earlier ones. Empty if it is neither.
  ir::Shape extents(size_t input, std::string_view attribute_name);
  std::vector<int64_t> integers(size_t input, std::string_view attribute_name);
  /// The only element of `tensor`, if it is the same whatever the inputs.
  std::optional<ir::Expr> constant_scalar(TensorId tensor);

  // Checks.

  template <class... Args>
  static void check(bool condition, fmt::format_string<Args...> format, Args&&... arguments) {
    if (!condition) throw_error(ErrorKind::invalid, format, fmt::make_format_args(arguments...));
  }
  /// An axis that may count from the end.
  static size_t axis(int64_t number, size_t rank);
  static std::vector<size_t> axes(const std::vector<int64_t>& numbers, size_t rank);
  void require_shape(TensorId tensor, const ir::Shape& shape);
  /// Fails a run in which `value` is a placeholder.
  void require_real(const Value& value);
  /// Accounts for a loop that is about to be unrolled.
  void reserve_steps(int64_t steps, int64_t nodes_each);

  // Building.

  /// A tensor of a fixed shape from its elements, which may use symbols.
  TensorId literal(DType type, const ir::Shape& shape, const std::vector<ir::Expr>& elements);
  /// Views of tensors that broadcast, in which a dimension that is 1 in a run stretches. The last `fixed` axes stay.
  std::vector<TensorId> stretched(std::vector<TensorId> tensors, size_t fixed = 0);
  Value stored(const StoredTensor& tensor);
  /// An output of a type that Weft lacks. It is refused only where it is read.
  Value foreign(size_t output, std::string type);
  /// Lowers a subgraph of this node.
  Values run(const Body& body, const Values& arguments);
  /// Lowers this node, with its attributes, as an operator of another type with other inputs.
  Values lower_as(const std::string& type, Values arguments, int64_t opset = newest_opset);

  // Control flow. control_flow.h builds loops and branches from these.

  /// Forgets the symbols of a region that has ended, which began with that control.
  void leave_region(size_t first_control);
  void roll_back(const Checkpoint& checkpoint);
  /// The steps of the loops around this node, outermost first.
  std::vector<ir::Expr>& loop_steps() { return loop_steps_; }
  /// Another number for each random operator.
  uint64_t next_random_stream() { return ++random_streams_; }

 private:
  /// Symbols that stand for something, from the control of that number to the end of its region.
  struct Named {
    size_t control = 0;
    ir::Shape symbols;
  };

  void stretch_inputs();

  struct Call {
    const Node* node = nullptr;
    const Scope* scope = nullptr;
    graph::NodeId origin = -1;
    int64_t opset = 0;
    Values inputs;
    Attributes attributes;
    Attributes unread;
  };

  const Attribute::Value* find_attribute(std::string_view name);
  void name_after_node();
  Values dispatch();
  const script::Formula* find_formula(const Node& node) const;
  Values apply_formula(const script::Formula& formula);
  Values run_in(const Body& body, const Values& arguments, Scope scope);
  TensorId settle(TensorId tensor);
  void define_outputs(Values results, TensorId first_new, Scope& scope);

  Functions functions_;
  KnownValues known_;
  const script::Registry* plugins_;
  const std::map<std::string, Extent>& dimensions_;
  bool whole_attention_;
  bool recurrent_loops_;
  std::map<TensorId, Named> reads_;
  std::unordered_map<ir::Expr, Named, ir::ExprHash> sizes_;
  /// Of each extent that is the broadcast of others: those.
  std::unordered_map<ir::Expr, ir::Shape, ir::ExprHash> broadcasts_;
  std::vector<ir::Expr> loop_steps_;
  uint64_t random_streams_ = 0;
  Call* call_ = nullptr;
  int64_t unrolled_nodes_ = 0;
  std::unordered_map<std::string, std::string> foreign_values_;  ///< The name of each one's type.
};

}  // namespace weft::onnx
