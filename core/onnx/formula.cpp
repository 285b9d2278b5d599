#include "onnx/formula.h"

#include <algorithm>
#include <cctype>

#include "ir/rewrite.h"
#include "ir/simplify.h"
#include "support/error.h"

namespace weft::onnx {
namespace {

using graph::Builder;
using graph::TensorId;
using ir::Expr;
using ir::Op;
using Output = script::Application::Output;

/// "com.example.NearestPoint" gives "nearest_point".
std::string label_of(const std::string& name) {
  std::string label;
  bool after_lower_case = false;
  for (const unsigned char c : name.substr(name.rfind('.') + 1)) {
    if (after_lower_case && std::isupper(c) != 0) label += '_';
    after_lower_case = std::islower(c) != 0;
    if (c < 0x80 && (std::isalpha(c) != 0 || !label.empty()))
      label += std::isalnum(c) != 0 ? static_cast<char>(std::tolower(c)) : '_';
  }
  return label.empty() ? "formula" : label;
}

Expr kept_inside(Builder& builder, const Expr& body, const std::vector<TensorId>& inputs) {
  return ir::rewrite(body, [&](const Expr& node) {
    if (node->op != Op::operand) return node;
    const graph::Tensor& input = builder[inputs[node->integer]];
    ir::Indices indices = ir::simplify(node->args);
    for (size_t d = 0; d < indices.size(); ++d) {
      if (ir::provably(indices[d] >= 0) && ir::provably(indices[d] < input.shape[d])) continue;
      builder.require(input.shape[d] > 0, fmt::format("its formula reads `{}`, which is empty", input.name));
      indices[d] = ir::maximum(ir::minimum(indices[d], input.shape[d] - 1), 0);
    }
    return ir::with_args(node, indices);
  });
}

/// The shape, of the output's rank, in which an input broadcasts to where `read` takes it from; if there is one.
std::optional<ir::Shape> broadcast_shape(const Expr& read, const ir::Shape& input, const ir::Shape& output) {
  ir::Shape shape(output.size(), 1);
  size_t least = 0;
  for (size_t d = 0; d < input.size(); ++d) {
    if (input[d].as_integer() == 1) continue;
    const std::optional<size_t> axis = ir::axis_position(read->args[d]);
    if (!axis || *axis < least || !ir::provably_equal(input[d], output[*axis])) return std::nullopt;
    shape[*axis] = output[*axis];
    least = *axis + 1;
  }
  return shape;
}

std::optional<TensorId> build_elementwise(Builder& builder, const std::string& label, const Output& output,
                                          const std::vector<TensorId>& inputs) {
  std::vector<Expr> reads;
  std::vector<ir::Shape> shapes;
  ir::Shape spanned(output.shape.size(), 1);
  const auto disqualifies = [&](const Expr& node) {
    if (node->op != Op::operand || std::ranges::count(reads, node) > 0) return node->op == Op::reduce;
    const auto shape = broadcast_shape(node, builder[inputs[node->integer]].shape, output.shape);
    if (!shape) return true;
    reads.push_back(node);
    spanned = builder.common_shape(spanned, shapes.emplace_back(*shape));
    return false;
  };
  if (ir::any_of(output.body, disqualifies) || reads.empty() || spanned != output.shape) return std::nullopt;
  const auto over = [&](const std::vector<Expr>& elements) {
    return ir::rewrite(output.body, [&](const Expr& node) {
      return node->op == Op::operand ? elements.at(std::ranges::find(reads, node) - reads.begin()) : node;
    });
  };
  std::vector<Expr> placeholders;
  placeholders.reserve(reads.size());
  for (const Expr& read : reads) placeholders.push_back(ir::variable("element", read->type));
  const auto is_axis = [](const Expr& node) { return ir::axis_position(node).has_value(); };
  if (ir::any_of(over(placeholders), is_axis)) return std::nullopt;

  std::vector<TensorId> sources;
  sources.reserve(reads.size());
  for (size_t i = 0; i < reads.size(); ++i) sources.push_back(builder.reshape(inputs[reads[i]->integer], shapes[i]));
  return builder.elementwise(label, output.type, std::move(sources), over);
}

}  // namespace

std::vector<TensorId> build_formula(Builder& builder, const script::Formula& formula, std::vector<TensorId> inputs,
                                    const std::map<std::string, Expr>& attributes) {
  std::vector<script::Operand> operands;
  operands.reserve(inputs.size());
  for (const TensorId input : inputs) operands.push_back({builder[input].type, builder[input].shape});
  script::Application application = script::apply(formula, operands, attributes);
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = builder.reshape(inputs[i], application.input_shapes[i]);

  const std::string label = label_of(formula.name);
  std::vector<TensorId> results;
  for (Output& output : application.outputs) {
    for (const Expr& extent : output.shape) builder.require(extent >= 0, "its formula gives a negative extent");
    output.body = kept_inside(builder, output.body, inputs);
    std::optional<TensorId> result =
        formula.has_kernel ? std::nullopt : build_elementwise(builder, label, output, inputs);
    if (!result) {
      result = builder.compute(label, output.type, output.shape, inputs,
                               [&](const auto&, const auto&) { return output.body; });
      if (formula.has_kernel)
        builder.graph().operators.back().kind = graph::Reduce{formula.name, application.attributes};
    }
    results.push_back(builder.reshape(*result, output.full_shape));
  }
  return results;
}

}  // namespace weft::onnx
