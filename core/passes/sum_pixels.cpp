// A norm or a mean over a large image need not read it for its sums: the convolution that makes the image sums each run
// of eight pixels on its way, and only those sums are read.

#include <algorithm>
#include <numeric>

#include "graph/choices.h"
#include "graph/part_moments.h"
#include "graph/pixel_sums.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "passes/definitions.h"
#include "passes/image_rows.h"
#include "support/error.h"

namespace weft::passes {
namespace {

using graph::PixelSums;
using graph::Source;
using ir::Expr;
using ir::Op;

/// Smaller images are read again from the L2 cache, in less time than a kernel takes to start.
constexpr int64_t least_elements = 1 << 20;
/// From here on it is the default.
constexpr int64_t many_elements = 1 << 23;
/// A convolution that sums this many terms hides even the longest such epilogue.
constexpr int64_t hiding_terms = 512;
/// Results of the kernel that reads the sums.
constexpr int64_t wanted_results = 1 << 15;
/// More would be slow to join.
constexpr int64_t most_parts = 256;

/// The convolution that is likely to have `image` in its epilogue: of several, the last.
const Operator* convolution_before(const Rewriter& graph, TensorId image, int depth = 0) {
  constexpr int deepest = 6;
  const Operator* op = graph.producer(image);
  if (op == nullptr || !op->injective()) return op;
  const bool changes_only_rank = op->traits().view && graph[op->inputs[0]].shape.size() != graph[image].shape.size();
  if (depth == deepest || !(op->traits().elementwise || changes_only_rank)) return nullptr;
  const Operator* last = nullptr;
  for (const TensorId input : op->inputs) {
    if (ir::element_count(graph[input].shape) != ir::element_count(graph[image].shape)) continue;
    const Operator* found = convolution_before(graph, input, depth + 1);
    if (found != nullptr && (last == nullptr || found->output > last->output)) last = found;
  }
  return last;
}

int64_t size_of_image(const Rewriter& graph, TensorId image) {
  return ir::value_of(ir::element_count(graph[image].shape));
}

class Summing {
 public:
  Summing(const Graph& graph, graph::Chooser& chooser) : images_(images_of(graph)), chooser_(chooser) {}

  void sum_for_norm(Rewriter& graph, const Operator& op) {
    const Rows rows = rows_of(graph, op, images_);
    const int64_t group = rows.group.as_integer().value_or(0);
    if (!rows.channels_last || group == 0) return;
    const PixelSums kind = {std::gcd(group, int64_t{8}), 2};
    const TensorId sums = sums_of(graph, op, rows.source, kind);
    if (sums < 0) return;

    graph::Builder& builder = graph.build();
    const ir::Shape image = graph[rows.source].shape;
    const Expr columns = graph[sums].shape[1];
    const Expr runs = runs_of(image);
    const int64_t wanted_parts = std::clamp<int64_t>(wanted_results / ir::value_of(image[0] * columns), 1, most_parts);
    const int64_t length = std::max<int64_t>(16, ir::value_of(ir::ceil_div(runs, wanted_parts)));
    const Expr part_count = ir::simplify(ir::ceil_div(runs, length));
    const std::string name = graph[op.output].name;
    builder.set_origin(op.origins, name + "_parts");
    const TensorId parts =
        builder.compute("partial_moments", DType::f32, {image[0], part_count, columns}, {sums},
                        [&](const std::vector<Source>& in, const ir::Indices& at) {
                          const Expr within = ir::range_variable("run", length);
                          const Expr run = at[1] * length + within;
                          const Expr term = in[0]({at[0] * runs + ir::minimum(run, runs - 1), at[2]});
                          return ir::reduce(Op::add, within, ir::simplify(ir::select(run < runs, term, ir::real(0))));
                        });

    const graph::Norm norm = *op.as<graph::Norm>();
    const int64_t members = group / kind.channels;
    builder.set_origin(op.origins, name + "_moments");
    const TensorId moments = builder.compute(
        "moments", DType::f32, {2, image[0], 1, graph[op.output].shape[1]}, {parts},
        [&](const std::vector<Source>& in, const ir::Indices& at) {
          const auto average = [&](int64_t power) {
            const Expr part = ir::range_variable("part", part_count);
            const Expr member = ir::range_variable("member", members);
            const Expr sum = in[0]({at[1], part, (at[3] * members + member) * 2 + power});
            return ir::reduce(Op::add, {part, member}, sum) / ir::cast(DType::f32, runs * PixelSums::pixels * group);
          };
          // Where the mean is large, this difference loses less than rounding the image to 16 bits already has.
          const Expr mean = norm.centred ? average(0) : ir::real(0);
          const Expr variance = ir::maximum(average(1) - mean * mean, 0);
          return ir::select(ir::equal(at[0], 0), mean, 1 / ir::unary(Op::sqrt, variance + ir::real(norm.epsilon)));
        });
    builder.set_origin(op.origins, name);
    const TensorId normalised =
        graph::normalised_pixels(builder, pixels_of(builder, rows), moments, {norm, graph[op.output].type});
    replace_by_pixels(graph, op, rows, normalised, description(graph, op));
  }

  /// For a function of one sum over all pixels of each channel.
  void sum_for_mean(Rewriter& graph, const Operator& op) {
    if (!has_free_inputs(op) || op.inputs.size() != 1 || graph[op.inputs[0]].shape.size() < 3) return;
    const ir::Shape image = graph[op.inputs[0]].shape;
    const Expr whole = op.body->op == Op::div ? op.body->args[0] : op.body;
    Expr term = whole;
    ir::Indices pixel;
    for (; term->op == Op::reduce && term->integer == static_cast<int64_t>(Op::add); term = term->args[1]) {
      pixel.push_back(term->args[0]);
    }
    if (term->op != Op::operand || pixel.empty()) return;
    auto next = pixel.begin();
    for (size_t axis = 0; axis < image.size(); ++axis) {
      const Expr& index = term->args[axis];
      if (axis < 2) {
        if (std::ranges::any_of(pixel, [&](const Expr& variable) { return ir::uses(index, variable); })) return;
      } else if (next != pixel.end() && index == *next && ir::extent_of(index) == image[axis]) {
        ++next;
      } else if (image[axis].as_integer() != 1) {
        return;
      }
    }
    const auto is_operand = [](const Expr& node) { return node->op == Op::operand; };
    if (next != pixel.end() || (whole != op.body && ir::any_of(op.body->args[1], is_operand))) return;
    const TensorId sums = sums_of(graph, op, op.inputs[0], {});
    if (sums < 0) return;

    const Expr run = ir::range_variable("run", runs_of(image));
    const Expr sum = ir::operand(0, DType::f32, {term->args[0] * runs_of(image) + run, term->args[1]});
    Operator mean = op;
    mean.inputs = {sums};
    mean.body =
        ir::rewrite(op.body, [&](const Expr& node) { return node == whole ? ir::reduce(Op::add, run, sum) : node; });
    graph.redefine(std::move(mean), description(graph, op));
  }

 private:
  static Expr runs_of(const ir::Shape& image) {
    return ir::simplify(ir::element_count({image.begin() + 2, image.end()}) / PixelSums::pixels);
  }

  static std::string description(const Rewriter& graph, const Operator& op) {
    return fmt::format("`{}` takes its sums from the epilogue of the convolution before it.", graph[op.output].name);
  }

  /// -1 unless a convolution can make them, and is to.
  TensorId sums_of(Rewriter& graph, const Operator& op, TensorId image, PixelSums kind) {
    const int64_t size = size_of_image(graph, image);
    const Operator* convolution = size >= least_elements ? convolution_before(graph, image) : nullptr;
    if (convolution == nullptr || convolution->block != op.block || summing_.contains(convolution->output) ||
        !pixel_summing_form(graph.tensors(), *convolution, image)) {
      return -1;
    }
    // The templates load by TMA, which an input of the model, with its channels first, does not suit.
    if (graph.producer(convolution->inputs[0]) == nullptr) return -1;
    const int64_t terms = ir::value_of(summed_terms(graph.tensors(), *convolution).value_or(0));
    const bool pays = size >= many_elements && (kind.channels >= 4 || terms >= hiding_terms);
    if (!chooser_.choose("sum_pixels", graph.tensors(), op, pays)) return -1;
    summing_.insert(convolution->output);
    graph.build().set_origin(op.origins, graph[op.output].name + "_sums");
    return pixel_sums(graph.build(), image, kind);
  }

  std::set<TensorId> images_;
  graph::Chooser& chooser_;
  std::set<TensorId> summing_;  ///< A convolution has one statistic at most.
};

}  // namespace

void sum_pixels(Graph& graph, graph::Chooser& chooser) {
  Summing summing(graph, chooser);
  Rewriter::sweep(graph, "sum_pixels", [&](Rewriter& rewriter, const Operator& op) {
    if (op.as<graph::Norm>() != nullptr) summing.sum_for_norm(rewriter, op);
    if (op.as<graph::Reduce>() != nullptr) summing.sum_for_mean(rewriter, op);
  });
}

}  // namespace weft::passes
