#include <algorithm>
#include <map>

#include "graph/quantiser.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "passes/codes.h"
#include "passes/definitions.h"
#include "passes/passes.h"
#include "support/error.h"

namespace weft::passes {
namespace {

using graph::NodeId;
using ir::Expr;
using ir::Op;

/// Slices of this many channels begin on 16 bytes in every type, and so are views that any loader takes.
constexpr int64_t channel_multiple = 8;

/// A matmul with the bias and the activation that follow it alone.
struct Sibling {
  Operator product;
  ChannelAxes axes;
  int64_t channels = 0;
  std::vector<Operator> scaling;  ///< Of a matmul of codes: what turns its accumulator into floats.
  std::optional<TensorId> bias;
  std::vector<NodeId> bias_origins;
  std::optional<Operator> activation;
  Expr formula;  ///< The activation's, in a form that is the same for any shape.
  TensorId result = -1;
};

struct Family {
  std::vector<Sibling> siblings;
  TensorId merged = -1;
};

bool is_pointwise(const Graph& graph, const Operator& op) {
  const auto* convolution = op.as<graph::Convolution>();
  const ir::Shape& weight = graph[op.inputs[1]].shape;
  return convolution != nullptr ? convolution->is_pointwise(weight) : weight.size() == 2;
}

std::optional<TensorId> bias_of(const Graph& graph, const Operator& op, const Sibling& sibling) {
  const auto is_operand = [](const Expr& node) { return node->op == Op::operand; };
  if (op.inputs.size() != 2 || op.body->op != Op::add || !std::ranges::all_of(op.body->args, is_operand) ||
      op.body->args[0]->integer == op.body->args[1]->integer) {
    return std::nullopt;
  }
  const TensorId bias = op.inputs[op.inputs[0] == sibling.result ? 1 : 0];
  const bool fits = is_per_channel(graph[bias], graph[op.output].shape.size(), sibling.axes.result) &&
                    ir::element_count(graph[bias].shape).as_integer() == sibling.channels;
  return fits ? std::optional(bias) : std::nullopt;
}

/// Whether each input of `op` but the first is a single value, or a constant with a value for each channel.
bool scales_channels(const Graph& graph, const Operator& op, const Sibling& sibling) {
  const auto fits = [&](TensorId id) {
    return graph[id].shape.empty() || (is_per_channel(graph[id], graph[op.output].shape.size(), sibling.axes.result) &&
                                       ir::element_count(graph[id].shape).as_integer() == sibling.channels);
  };
  return op.inputs[0] == sibling.result && std::all_of(op.inputs.begin() + 1, op.inputs.end(), fits);
}

/// The formula of an Elementwise operator, applied to other elements.
Expr formula_over(const Operator& op, const std::vector<Expr>& elements) {
  return ir::rewrite(op.body,
                     [&](const Expr& node) { return node->op == Op::operand ? elements[node->integer] : node; });
}

/// What siblings must share of their scaling: its formulas, and its single values.
std::string scaling_key(const Graph& graph, const Sibling& sibling) {
  std::string key;
  for (const Operator& op : sibling.scaling) {
    std::vector<Expr> elements;
    for (const TensorId id : op.inputs) {
      elements.push_back(ir::operand(elements.size(), graph[id].type, {}));
      key += fmt::format("{} ", graph[id].shape.empty() ? id : -1);
    }
    key += ir::to_string(formula_over(op, elements)) + fmt::format(" {} ", formula_over(op, elements)->hash);
  }
  return key;
}

/// What they must share for a merged weight to stay as codes.
std::string codes_key(const Graph& graph, const Operator& op) {
  const auto* matmul = op.as<graph::Matmul>();
  const graph::Tensor& weight = graph[op.inputs[1]];
  const std::optional<Codes> codes =
      matmul != nullptr && !is_code(weight.type) ? find_codes(weight.constant) : std::nullopt;
  return codes ? fmt::format("{} {} {} {}", codes->bits, codes->block, !codes->fractional_zeros, matmul->may_quantise)
               : "";
}

std::optional<Sibling> as_sibling(const Graph& graph, const graph::Uses& uses, const Operator& op) {
  const bool has_codes = graph::multiplies_codes(graph, op) && graph[op.inputs[1]].constant != nullptr;
  const std::optional<ChannelAxes> axes = has_codes ? channel_axes(graph, op) : weight_channels(graph, op);
  if (!axes || !is_pointwise(graph, op)) return std::nullopt;
  Sibling sibling{op, *axes, graph[op.inputs[1]].constant->shape[axes->weight]};
  if (sibling.channels == 0 || sibling.channels % channel_multiple != 0) return std::nullopt;
  sibling.result = op.output;

  const auto only_reader = [&](bool converts = false) -> const Operator* {
    const TensorId id = sibling.result;
    if (uses.is_output[id] || uses.readers[id].size() != 1) return nullptr;
    const Operator& reader = graph.operators[uses.readers[id][0]];
    const bool alike = (converts || graph[reader.output].type == graph[id].type) &&
                       graph[reader.output].shape == graph[id].shape && reader.block == op.block;
    return alike && reader.traits().elementwise ? &reader : nullptr;
  };
  while (has_codes && (sibling.scaling.empty() || !is_float(graph[sibling.result].type))) {
    const Operator* reader = only_reader(true);
    if (reader == nullptr || graph::is_quantiser(graph, *reader) || !scales_channels(graph, *reader, sibling))
      return std::nullopt;
    sibling.result = sibling.scaling.emplace_back(*reader).output;
  }
  if (const Operator* reader = only_reader(); reader != nullptr && (sibling.bias = bias_of(graph, *reader, sibling))) {
    sibling.bias_origins = reader->origins;
    sibling.result = reader->output;
  }
  if (const Operator* reader = only_reader(); reader != nullptr && reader->inputs.size() == 1) {
    sibling.activation = *reader;
    sibling.formula = formula_over(*reader, {ir::operand(0, graph[sibling.result].type, {})});
    sibling.result = reader->output;
  }
  // A matmul can write an output, or its part of a concatenation, by itself. A slice would have to be copied there.
  const auto concatenates = [&](graph::OperatorId id) { return graph.operators[id].as<graph::Concat>() != nullptr; };
  if (uses.is_output[sibling.result] || std::ranges::any_of(uses.readers[sibling.result], concatenates))
    return std::nullopt;
  return sibling;
}

std::vector<Family> find_families(const Graph& graph) {
  const graph::Uses uses(graph);
  std::map<std::tuple<TensorId, size_t, DType, DType, size_t, graph::BlockId, std::string>, size_t> numbers;
  std::vector<Family> families;
  for (const Operator& op : graph.operators) {
    std::optional<Sibling> sibling = as_sibling(graph, uses, op);
    if (!sibling) continue;
    const std::tuple key(op.inputs[0], op.kind.index(), graph[op.inputs[1]].type, graph[sibling->result].type,
                         sibling->activation ? sibling->formula->hash : 0, op.block,
                         scaling_key(graph, *sibling) + codes_key(graph, op));
    const auto [entry, added] = numbers.emplace(key, families.size());
    if (added) families.emplace_back();
    std::vector<Sibling>& siblings = families[entry->second].siblings;
    if (added || siblings[0].formula == sibling->formula) siblings.push_back(std::move(*sibling));
  }
  std::erase_if(families, [](const Family& family) { return family.siblings.size() < 2; });
  return families;
}

TensorId merged_bias(Rewriter& graph, const std::vector<Sibling>& siblings) {
  graph::Builder& builder = graph.build();
  const graph::Tensor result = graph[siblings[0].result];
  std::vector<TensorId> parts;
  for (const Sibling& sibling : siblings) {
    std::vector<int64_t> shape(result.shape.size() - sibling.axes.result, 1);
    shape[0] = sibling.channels;
    const DType type = arithmetic_type(result.type);
    parts.push_back(
        sibling.bias ? graph.fold(builder.reshape(graph.fold(builder.cast(*sibling.bias, type)), ir::make_shape(shape)))
                     : builder.constant(graph::Array(type, shape)));
  }
  return graph.fold(builder.concat(parts, 0));
}

/// Step `number` of the siblings' scaling, applied to their merged matmul `x`.
TensorId merged_scaling(Rewriter& graph, const std::vector<Sibling>& siblings, size_t number, TensorId x) {
  graph::Builder& builder = graph.build();
  const Operator& op = siblings[0].scaling[number];
  std::vector<TensorId> inputs = op.inputs;
  inputs[0] = x;
  for (size_t i = 1; i < inputs.size(); ++i) {
    if (graph[inputs[i]].shape.empty()) continue;
    std::vector<TensorId> parts;
    for (const Sibling& sibling : siblings) {
      ir::Shape shape(graph[x].shape.size() - sibling.axes.result, 1);
      shape[0] = sibling.channels;
      parts.push_back(graph.fold(builder.reshape(sibling.scaling[number].inputs[i], shape)));
    }
    inputs[i] = graph.fold(builder.concat(parts, 0));
  }
  return builder.elementwise(op.label, graph[op.output].type, inputs,
                             [&](const std::vector<Expr>& in) { return formula_over(op, in); });
}

TensorId merge(Rewriter& graph, const std::vector<Sibling>& siblings) {
  const Sibling& first = siblings[0];
  const TensorId input = first.product.inputs[0];
  std::vector<TensorId> weights;
  std::array<std::vector<NodeId>, 3> origins;
  const auto add_origins = [&](size_t step, const std::vector<NodeId>& nodes) {
    origins[step].insert(origins[step].end(), nodes.begin(), nodes.end());
  };
  for (const Sibling& sibling : siblings) {
    weights.push_back(sibling.product.inputs[1]);
    add_origins(0, sibling.product.origins);
    for (const Operator& step : sibling.scaling) add_origins(0, step.origins);
    add_origins(1, sibling.bias_origins);
    if (sibling.activation) add_origins(2, sibling.activation->origins);
  }
  graph::Builder& builder = graph.build();
  const std::string name = graph[first.product.output].name + "_merged";
  builder.set_origin(origins[0], name + "_weight");
  const TensorId weight = graph.fold(builder.concat(weights, first.axes.weight));
  builder.set_origin(origins[0], name);
  const auto* convolution = first.product.as<graph::Convolution>();
  TensorId result =
      convolution != nullptr ? builder.convolution(input, weight, *convolution) : builder.matmul(input, weight);
  builder.graph().operators.back().kind = first.product.kind;
  for (size_t i = 0; i < first.scaling.size(); ++i) result = merged_scaling(graph, siblings, i, result);
  if (std::ranges::any_of(siblings, [](const Sibling& sibling) { return sibling.bias.has_value(); })) {
    builder.set_origin(origins[1], name + "_bias");
    const TensorId bias = merged_bias(graph, siblings);
    builder.set_origin(origins[1], name + "_add");
    result = builder.binary(Op::add, result, bias);
  }
  if (first.activation) {
    builder.set_origin(origins[2], name + "_" + first.activation->label);
    result = builder.elementwise(first.activation->label, graph[result].type, {result},
                                 [&](const std::vector<Expr>& x) { return formula_over(*first.activation, x); });
  }
  return result;
}

}  // namespace

void merge_siblings(Graph& graph, graph::Chooser& chooser) {
  struct Slice {
    Family* family;
    int64_t start;
  };
  std::vector<Family> families = find_families(graph);
  std::unordered_map<TensorId, Slice> slices;
  for (Family& family : families) {
    if (!chooser.choose("merge_siblings", graph, family.siblings[0].product, true)) continue;
    int64_t start = 0;
    for (const Sibling& sibling : family.siblings) {
      slices.emplace(sibling.result, Slice{&family, start});
      start += sibling.channels;
    }
  }
  Rewriter::sweep(graph, "merge_siblings", [&](Rewriter& rewriter, const Operator& op) {
    const auto found = slices.find(op.output);
    if (found == slices.end()) return;
    auto& [siblings, merged] = *found->second.family;
    if (merged < 0) merged = merge(rewriter, siblings);
    const graph::Tensor result = rewriter[op.output];
    const size_t axis = siblings[0].axes.result;
    rewriter.build().set_origin(op.origins, result.name);
    const TensorId slice = rewriter.build().slice(merged, axis, found->second.start, result.shape[axis]);
    rewriter.replace(slice, fmt::format("`{}` is a slice of one matmul, which replaces the {} that read `{}`.",
                                        result.name, siblings.size(), rewriter[siblings[0].product.inputs[0]].name));
  });
}

}  // namespace weft::passes
