// Between opsets 7 and 21, most operators only gained types, or attributes whose default is the old behaviour. This
// file has those whose inputs, defaults or meaning changed.

#include "onnx/opset.h"

#include <algorithm>
#include <utility>

#include "onnx/wire.h"
#include "support/error.h"

namespace weft::onnx {
namespace {

using graph::Array;
using proto::AttributeProto;

/// Raises one node. Those that it needs before it go straight to the list.
class NodeRaiser {
 public:
  NodeRaiser(proto::NodeProto node, OpsetChange& change, NodeList& nodes)
      : node_(std::move(node)), change_(change), nodes_(nodes) {}

  void run() && {
    if (is_own_domain(node_.domain()) && node_.output_size() > 0) {
      attributes_to_inputs();
      change_defaults();
      change_meanings();
    }
    *nodes_.Add() = std::move(node_);
  }

 private:
  bool crosses(int64_t opset) const { return change_.from < opset && opset <= change_.to; }
  bool is(std::string_view type, int64_t opset) const { return node_.op_type() == type && crosses(opset); }
  bool has_input(int input) const { return input < node_.input_size() && !node_.input(input).empty(); }
  std::optional<TensorFacts> facts(int input) const {
    return has_input(input) && change_.facts ? change_.facts(node_.input(input)) : std::nullopt;
  }
  [[noreturn]] void refuse(std::string_view why) const {
    fail(ErrorKind::unsupported, "cannot raise the model from opset {} to {}: the {} `{}` {}", change_.from, change_.to,
         node_.op_type(), node_.name(), why);
  }

  /// Removes an attribute, and returns it.
  std::optional<AttributeProto> take(const std::string& name) {
    auto& attributes = *node_.mutable_attribute();
    const auto found =
        std::find_if(attributes.begin(), attributes.end(), [&](const auto& each) { return each.name() == name; });
    if (found == attributes.end()) return std::nullopt;
    if (!found->ref_attr_name().empty()) refuse(fmt::format("takes `{}` from its function's call", name));
    AttributeProto attribute = *found;
    attributes.erase(found);
    return attribute;
  }
  int64_t take_integer(const std::string& name, int64_t otherwise) {
    const auto attribute = take(name);
    return attribute ? attribute->i() : otherwise;
  }
  std::string take_text(const std::string& name, const std::string& otherwise) {
    const auto attribute = take(name);
    return attribute ? attribute->s() : otherwise;
  }
  AttributeProto& add_attribute(const std::string& name, AttributeProto::AttributeType type) {
    AttributeProto& attribute = *node_.add_attribute();
    attribute.set_name(name);
    attribute.set_type(type);
    return attribute;
  }
  void set(const std::string& name, int64_t value) { add_attribute(name, AttributeProto::INT).set_i(value); }
  void set(const std::string& name, const std::string& text) {
    add_attribute(name, AttributeProto::STRING).set_s(text);
  }
  void set_input(int input, const std::string& name) {
    while (node_.input_size() <= input) node_.add_input("");
    node_.set_input(input, name);
  }

  std::string new_name() const { return change_.fresh_name(node_.output(0) + "_raised"); }
  std::string emit(const std::string& type, const Editor::Names& inputs, const Editor::Integers& attributes = {}) {
    return (*nodes_.Add() = make_node(type, inputs, new_name(), attributes)).output(0);
  }
  std::string constant(DType type, const std::vector<int64_t>& shape, const void* bytes) {
    AttributeProto value;
    value.set_name("value");
    value.set_type(AttributeProto::TENSOR);
    value.mutable_t()->set_data_type(element_type_of(type));
    value.mutable_t()->mutable_dims()->Add(shape.begin(), shape.end());
    value.mutable_t()->mutable_raw_data()->assign(static_cast<const char*>(bytes), checked_size("", type, shape));
    std::string& name = change_.constants[value.SerializeAsString()];
    if (!name.empty()) return name;
    name = change_.fresh_name("constant");
    *(*nodes_.Add() = make_node("Constant", {}, name)).add_attribute() = value;
    return name;
  }
  std::string integers(const std::vector<int64_t>& list) {
    return constant(DType::i64, {std::ssize(list)}, list.data());
  }
  /// A scalar of the first input's type, which the old forms allowed to be only a float.
  std::string real_like_input(double value) {
    const auto known = facts(0);
    const DType type = known ? known->type : DType::f32;
    const std::string scalar = constant(type, {}, Array::of(type, {}, {value}).bytes().data());
    return known || change_.to < 15 ? scalar : emit("CastLike", {scalar, node_.input(0)});
  }
  /// Makes the node one of the earlier ones, with a new output, which is returned.
  std::string emit_as_step() {
    proto::NodeProto& step = *nodes_.Add() = node_;
    step.set_output(0, new_name());
    step.set_name(step.output(0));
    return step.output(0);
  }

  void move_integers(const std::string& name, int input) {
    const auto list = take(name);
    if (list && list->ints_size() > 0) set_input(input, integers({list->ints().begin(), list->ints().end()}));
  }
  void move_real(const std::string& name, int input) {
    if (const auto value = take(name)) set_input(input, real_like_input(value->f()));
  }

  void attributes_to_inputs() {
    const std::string& type = node_.op_type();
    if (is("Squeeze", 13) || is("Unsqueeze", 13) ||
        (type.starts_with("Reduce") && crosses(type == "ReduceSum" ? 13 : 18))) {
      move_integers("axes", 1);
    }
    if (is("Split", 13)) move_integers("split", 1);
    if (is("Slice", 10)) {
      move_integers("starts", 1);
      move_integers("ends", 2);
      move_integers("axes", 3);
    }
    if (is("Clip", 11)) {
      move_real("min", 1);
      move_real("max", 2);
    }
    if (is("Pad", 11)) {
      move_integers("pads", 1);
      move_real("value", 2);
    }
    if (is("TopK", 10)) set_input(1, integers({take_integer("k", 1)}));
    if (is("DFT", 20)) {
      const int64_t axis = take_integer("axis", 1);
      set_input(2, constant(DType::i64, {}, &axis));
    }
    if (const auto scales = is("Upsample", 9) ? take("scales") : std::nullopt) {
      set_input(1, constant(DType::f32, {scales->floats_size()}, scales->floats().data()));
    }
  }

  void change_defaults() {
    if (is("Dropout", 12)) take("ratio");
    if (is("Split", 18) && !has_input(1)) set("num_outputs", node_.output_size());
    if (is("RoiAlign", 16)) set("coordinate_transformation_mode", "output_half_pixel");
    if (is("Scatter", 11)) node_.set_op_type("ScatterElements");
    if (is("GridSample", 20)) {
      const std::string mode = take_text("mode", "bilinear");
      set("mode", mode.starts_with("bi") ? mode.substr(2) : mode);
    }
  }

  void change_meanings() {
    if (is("Softmax", 13) || is("LogSoftmax", 13) || is("Hardmax", 13)) raise_softmax();
    if (is("Upsample", 10) || is("Resize", 11)) {
      raise_upsample();
    } else if (is("Resize", 13)) {
      raise_resize();
    }
    if (is("GroupNormalization", 21)) raise_group_norm();
    if (is("Scan", 9)) refuse("has a batch axis, which later opsets lack");
    if (is("BatchNormalization", 9) && take_integer("spatial", 1) == 0) refuse("is not spatial");
    if (is("BatchNormalization", 14) && node_.output_size() > 1) refuse("is in training mode");
  }

  /// It once took all the axes from `axis` on as one.
  void raise_softmax() {
    const int64_t axis = take_integer("axis", 1);
    set("axis", -1);
    if (const auto known = facts(0); axis == -1 || (known && std::cmp_equal(axis + 1, known->rank))) return;
    const std::string shape = emit("Shape", {node_.input(0)});
    set_input(0, emit("Flatten", {node_.input(0)}, {{"axis", axis}}));
    node_ = make_node("Reshape", {emit_as_step(), shape}, node_.output(0));
  }

  /// Its nearest neighbour lies below where it enlarges, and above where it shrinks.
  void raise_upsample() {
    if (!has_input(1)) refuse("has no scales");
    bool shrinks = node_.op_type() == "Resize";
    if (const auto known = facts(1); shrinks && known && known->values) {
      shrinks = false;
      for (int64_t i = 0; i < known->values->size(); ++i) shrinks = shrinks || known->values->real_at(i) < 1;
    }
    const std::string scales = node_.input(1);
    const std::string mode = take_text("mode", "nearest");
    node_.set_op_type("Resize");
    set("mode", mode == "nearest" ? mode : "linear");
    set("coordinate_transformation_mode", "asymmetric");
    set_input(1, "");
    set_input(2, scales);
    if (mode != "nearest") return;
    if (shrinks) {
      const float unit = 1;
      const std::string one = constant(DType::f32, {}, &unit);
      set("nearest_mode", "ceil");
      set_input(2, emit("Min", {scales, one}));
      set_input(0, emit_as_step());
      take("nearest_mode");
      set_input(2, emit("Max", {scales, one}));
    }
    set("nearest_mode", "floor");
  }

  void raise_resize() {
    const std::string mode = take_text("coordinate_transformation_mode", "half_pixel");
    if (mode == "tf_half_pixel_for_nn") refuse("has the mode tf_half_pixel_for_nn, which later opsets lack");
    set("coordinate_transformation_mode", mode);
    // These were required, and given empty.
    if (mode != "tf_crop_and_resize") set_input(1, "");
    if (has_input(3)) set_input(2, "");
  }

  /// Its scale and bias were for each group, and are now for each channel.
  void raise_group_norm() {
    const int64_t groups = take_integer("num_groups", 1);
    set("num_groups", groups);
    const std::string channels = emit("Shape", {node_.input(0)}, {{"start", 1}, {"end", 2}});
    const std::string members = emit("Div", {channels, integers({groups})});
    for (int input = 1; input < node_.input_size(); ++input) {
      const std::string column = emit("Unsqueeze", {node_.input(input), integers({1})});
      const std::string repeated = emit("Expand", {column, members});
      set_input(input, emit("Reshape", {repeated, integers({-1})}));
    }
  }

  proto::NodeProto node_;
  OpsetChange& change_;
  NodeList& nodes_;
};

}  // namespace

bool is_own_domain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

proto::NodeProto make_node(const std::string& type, const Editor::Names& inputs, const std::string& output,
                           const Editor::Integers& attributes) {
  proto::NodeProto node;
  node.set_op_type(type);
  node.set_name(output);
  for (const std::string& input : inputs) node.add_input(input);
  node.add_output(output);
  for (const auto& [name, value] : attributes) {
    AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(name);
    attribute.set_type(AttributeProto::INT);
    attribute.set_i(value);
  }
  return node;
}

void append_raised(proto::NodeProto node, OpsetChange& change, NodeList& nodes) {
  // A subgraph's own tensors may hide those that the facts are about.
  const OpsetChange inner{change.from, change.to, nullptr, change.fresh_name};
  for (AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.has_g()) raise_all(*attribute.mutable_g()->mutable_node(), inner);
  }
  NodeRaiser(std::move(node), change, nodes).run();
}

void raise_all(NodeList& nodes, OpsetChange change) {
  NodeList raised;
  for (proto::NodeProto& node : nodes) append_raised(std::move(node), change, raised);
  nodes.Swap(&raised);
}

}  // namespace weft::onnx
