// The compute definitions of the kinds that hold reductions.

#include <algorithm>

#include "graph/builder.h"
#include "ir/print.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "support/error.h"

namespace weft::graph {
namespace {

using ir::Expr;
using ir::Op;
using Sources = std::vector<Source>;

/// `term` of the elements of `x` that share the position `axes` outside the dimensions from `first` to before `last`.
Expr reduce_over(Op combine, const Source& x, ir::Indices axes, size_t first, size_t last,
                 const std::function<Expr(const Expr&)>& term) {
  ir::Indices variables;
  for (size_t i = first; i < last; ++i) axes[i] = variables.emplace_back(ir::range_variable("r", x.shape[i]));
  return ir::reduce(combine, variables, term(x(axes)));
}

Expr itself(const Expr& element) { return element; }

ir::Shape leading(const ir::Shape& shape, ptrdiff_t dropped) { return {shape.begin(), shape.end() - dropped}; }

Expr convolution_element(const Source& x, const Source& weight, const Convolution& attributes,
                         const ir::Indices& axes) {
  const Expr channel = ir::range_variable("c", weight.shape[1]);
  const Expr group = attributes.groups == 1 ? 0 : axes[1] / (weight.shape[0] / attributes.groups);
  ir::Indices variables = {channel};
  ir::Indices pixel = {axes[0], group * weight.shape[1] + channel};
  ir::Indices tap = {axes[1], channel};
  Expr inside = ir::boolean(true);
  for (size_t i = 0; i < attributes.strides.size(); ++i) {
    const Expr offset = tap.emplace_back(variables.emplace_back(ir::range_variable("k", weight.shape[i + 2])));
    const Expr position = pixel.emplace_back(axes[i + 2] * attributes.strides[i] + offset * attributes.dilations[i] -
                                             attributes.pads_before[i]);
    if (attributes.pads_before[i].as_integer() != 0) inside = inside && position >= 0;
    if (attributes.pads_after[i].as_integer() != 0) inside = inside && position < x.shape[i + 2];
  }
  const Expr value = ir::select(inside, x(pixel), ir::integer(0, arithmetic_type(x.type)));
  return ir::reduce(Op::add, variables, value * weight(tap));
}

Expr attention_element(const Sources& inputs, const Attention& attributes, const ir::Indices& axes) {
  const Source& q = inputs[0];
  const Source& k = inputs[1];
  const DType type = arithmetic_type(q.type);
  const Expr head = q.shape[1] == k.shape[1] ? axes[1] : ir::simplify(axes[1] / (q.shape[1] / k.shape[1]));
  const auto over_keys = [&](Op combine, const std::function<Expr(const Expr& score, const Expr& key)>& term) {
    const Expr key = ir::range_variable("t", k.shape[2]);
    const Expr d = ir::range_variable("d", q.shape[3]);
    Expr score = ir::reduce(Op::add, d, q({axes[0], axes[1], axes[2], d}) * k({axes[0], head, key, d})) *
                 ir::real(attributes.scale, type);
    if (inputs.size() > 3) {
      score = score + inputs[3](ir::broadcast_indices({axes[0], axes[1], axes[2], key}, inputs[3].shape));
    }
    return ir::reduce(combine, key, term(score, key));
  };
  const Expr peak = over_keys(Op::max, [](const Expr& score, const Expr&) { return score; });
  const Expr total = over_keys(Op::add, [&](const Expr& score, const Expr&) { return unary(Op::exp, score - peak); });
  const Expr mixed = over_keys(Op::add, [&](const Expr& score, const Expr& key) {
    return unary(Op::exp, score - peak) * inputs[2]({axes[0], head, key, axes[3]});
  });
  return attributes.zero_masked_rows ? ir::select(ir::equal(total, total), mixed / total, ir::real(0, type))
                                     : mixed / total;
}

}  // namespace

TensorId Builder::reduction(std::string label, Op combine, TensorId x, const std::vector<size_t>& axes,
                            bool keep_dimensions, bool average) {
  const ir::Shape from = graph_[x].shape;
  const auto reduced = [&](size_t axis) { return std::ranges::find(axes, axis) != axes.end(); };
  ir::Shape shape;
  for (size_t i = 0; i < from.size(); ++i) {
    if (!reduced(i) || keep_dimensions) shape.push_back(reduced(i) ? 1 : from[i]);
  }
  return add(std::move(label), Reduce{}, graph_[x].type, shape, {x}, [&](const Sources& in, const ir::Indices& out) {
    ir::Indices indices;
    ir::Indices variables;
    Expr count = 1;
    for (size_t i = 0; i < from.size(); ++i) {
      if (reduced(i)) count = count * from[i];
      indices.push_back(reduced(i) ? variables.emplace_back(ir::range_variable("r", from[i]))
                                   : out[keep_dimensions ? i : i - variables.size()]);
    }
    const Expr total = ir::reduce(combine, variables, in[0](indices));
    return average ? total / ir::cast(total->type, count) : total;
  });
}

TensorId Builder::reduce(Op combine, TensorId x, const std::vector<size_t>& axes, bool keep_dimensions) {
  std::string label = combine == Op::add ? "sum" : fmt::format("reduce_{}", name_of(combine));
  return reduction(std::move(label), combine, x, axes, keep_dimensions, false);
}

TensorId Builder::mean(TensorId x, const std::vector<size_t>& axes, bool keep_dimensions) {
  return reduction("mean", Op::add, x, axes, keep_dimensions, true);
}

TensorId Builder::matmul(TensorId a, TensorId b) {
  const ir::Shape left = graph_[a].shape;
  const ir::Shape right = graph_[b].shape;
  const std::string problem = fmt::format("{} cannot multiply {}", ir::to_string(left), ir::to_string(right));
  require(ir::boolean(left.size() >= 2 && right.size() >= 2), problem + ": each needs two dimensions");
  require(ir::equal(left.back(), right[right.size() - 2]), problem + ": the inner dimensions differ");
  ir::Shape shape = common_shape(leading(left, 2), leading(right, 2));
  shape.push_back(left[left.size() - 2]);
  shape.push_back(right.back());
  return add("matmul", Matmul{}, common_type({a, b}), shape, {a, b}, [&](const Sources& in, const ir::Indices& axes) {
    const Expr k = ir::range_variable("k", left.back());
    ir::Indices row = ir::broadcast_indices(leading(axes, 2), leading(left, 2));
    ir::Indices column = ir::broadcast_indices(leading(axes, 2), leading(right, 2));
    row.insert(row.end(), {axes[axes.size() - 2], k});
    column.insert(column.end(), {k, axes.back()});
    return ir::reduce(Op::add, k, in[0](row) * in[1](column));
  });
}

TensorId Builder::convolution(TensorId x, TensorId weight, Convolution attributes) {
  const ir::Shape image = graph_[x].shape;
  const ir::Shape filter = graph_[weight].shape;
  const size_t rank = attributes.strides.size();
  const std::string problem =
      fmt::format("a weight of {} does not suit an input of {}", ir::to_string(filter), ir::to_string(image));
  require(ir::boolean(image.size() == rank + 2 && filter.size() == rank + 2), problem);
  require(ir::equal(image[1], filter[1] * attributes.groups) && ir::equal(filter[0] % attributes.groups, 0),
          fmt::format("{} in {} groups: the channels differ", problem, attributes.groups));
  attributes.pads_before = ir::simplify(attributes.pads_before);
  attributes.pads_after = ir::simplify(attributes.pads_after);
  ir::Shape shape = {image[0], filter[0]};
  for (size_t i = 0; i < rank; ++i) {
    const Expr slack = image[i + 2] + attributes.pads_before[i] + attributes.pads_after[i] -
                       (filter[i + 2] - 1) * attributes.dilations[i] - 1;
    require(slack >= 0, problem + ": the filter is larger than the padded input");
    shape.push_back(slack / attributes.strides[i] + 1);
  }
  return add(
      "conv", attributes, common_type({x, weight}), shape, {x, weight},
      [&](const Sources& in, const ir::Indices& axes) { return convolution_element(in[0], in[1], attributes, axes); });
}

TensorId Builder::norm(TensorId x, Norm attributes) {
  const ir::Shape shape = graph_[x].shape;
  const DType type = arithmetic_type(graph_[x].type);
  const Expr count =
      ir::cast(type, ir::element_count({shape.begin() + static_cast<ptrdiff_t>(attributes.axis), shape.end()}));
  return add(attributes.centred ? "norm" : "rms_norm", attributes, graph_[x].type, shape, {x},
             [&](const Sources& in, const ir::Indices& axes) {
               const auto mean_of = [&](const std::function<Expr(const Expr&)>& term) {
                 return reduce_over(Op::add, in[0], axes, attributes.axis, shape.size(), term) / count;
               };
               const Expr mean = mean_of(itself);
               const auto centre = [&](const Expr& element) { return attributes.centred ? element - mean : element; };
               const Expr variance = mean_of([&](const Expr& element) { return centre(element) * centre(element); });
               return centre(in[0](axes)) / ir::unary(Op::sqrt, variance + ir::real(attributes.epsilon, type));
             });
}

TensorId Builder::softmax(TensorId x, size_t axis) {
  return add("softmax", Softmax{axis}, graph_[x].type, graph_[x].shape, {x},
             [&](const Sources& in, const ir::Indices& axes) {
               const Expr peak = reduce_over(Op::max, in[0], axes, axis, axis + 1, itself);
               const auto weight = [&](const Expr& element) { return ir::unary(Op::exp, element - peak); };
               return weight(in[0](axes)) / reduce_over(Op::add, in[0], axes, axis, axis + 1, weight);
             });
}

TensorId Builder::attention(TensorId q, TensorId k, TensorId v, std::optional<TensorId> bias, Attention attributes) {
  const ir::Shape queries = graph_[q].shape;
  const ir::Shape keys = graph_[k].shape;
  const ir::Shape values = graph_[v].shape;
  const std::string problem = fmt::format("queries of {}, keys of {} and values of {} do not agree",
                                          ir::to_string(queries), ir::to_string(keys), ir::to_string(values));
  require(ir::boolean(queries.size() == 4 && keys.size() == 4 && values.size() == 4), problem);
  for (size_t i = 0; i < 3; ++i) require(ir::equal(keys[i], values[i]), problem);
  require(ir::equal(queries[0], keys[0]), problem);
  require(ir::equal(queries[3], keys[3]), problem);
  require(keys[1] > 0 && ir::equal(queries[1] % keys[1], 0), problem);
  std::vector<TensorId> inputs = {q, k, v};
  if (bias) {
    const ir::Shape scores = {queries[0], queries[1], queries[2], keys[2]};
    const ir::Shape common = common_shape(scores, graph_[*bias].shape);
    const std::string message = fmt::format("a mask of {} does not suit scores of {}",
                                            ir::to_string(graph_[*bias].shape), ir::to_string(scores));
    require(ir::boolean(common.size() == 4), message);
    for (size_t i = 0; i < 4; ++i) require(ir::equal(common[i], scores[i]), message);
    inputs.push_back(*bias);
  }
  const DType type = common_type(inputs);
  return add("attention", attributes, type, {queries[0], queries[1], queries[2], values[3]}, std::move(inputs),
             [&](const Sources& in, const ir::Indices& axes) { return attention_element(in, attributes, axes); });
}

}  // namespace weft::graph
