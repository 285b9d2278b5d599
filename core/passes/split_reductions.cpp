#include <algorithm>
#include <numeric>

#include "graph/part_moments.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "passes/definitions.h"
#include "passes/image_rows.h"
#include "passes/passes.h"
#include "support/error.h"

// A kernel gives each result to one block at most, so a few long reductions leave most of a device idle. Here they
// become two kernels: one reduces parts of each row, and the next combines the parts.

namespace weft::passes {
namespace {

using graph::Source;
using ir::Expr;
using ir::Op;

/// Results that keep a device busy, where neighbours share a vector and threads share a reduction.
constexpr int64_t wanted_results = 1 << 15;
/// The same of a norm whose rows lie along memory. More would make its moments slow to combine.
constexpr int64_t wanted_row_parts = 1 << 11;
constexpr int64_t most_parts = 1024;
constexpr int64_t least_part_terms = 256;
/// Below this many elements, one more kernel costs more than it saves.
constexpr int64_t least_elements = 1 << 20;
/// Longer sums are split whatever their number, since float32 loses their last terms.
constexpr int64_t most_terms = 1 << 16;
/// Of a norm's kernels on a GPU: two for each multiprocessor of a large one.
constexpr int64_t wanted_blocks = 264;
/// Of a pixel, since a thread of those kernels keeps to one.
constexpr int64_t most_vectors = 512;
/// Each block that normalises can join so many moments for itself. More take a kernel of their own.
constexpr int64_t most_moments_for_a_block = 8 * wanted_blocks;
/// A GPU's L2 cache holds a tensor of this size between two kernels. Of a larger one, a norm's own templates read rows
/// up to the second size only once.
constexpr int64_t cached_bytes = 24 << 20;
constexpr int64_t cached_row_bytes = 12 << 20;
/// A small cluster's shared memory holds a row of this size, and so many fill a GPU.
constexpr int64_t cluster_bytes = 768 << 10;
constexpr int64_t least_clusters = 32;

/// The terms of a reduction over `extents`, with the largest of those cut into parts.
class Cut {
 public:
  Cut(ir::Shape extents, int64_t results, int64_t wanted_in_all = wanted_results) : extents_(std::move(extents)) {
    const std::vector<int64_t> sizes = ir::values_of(extents_);
    along_ = static_cast<size_t>(std::ranges::max_element(sizes) - sizes.begin());
    const int64_t terms = ir::value_of(ir::element_count(extents_));
    const int64_t wanted = std::max(wanted_in_all / results, 4 * terms / most_terms);
    const int64_t parts = std::clamp<int64_t>(wanted, 1, std::clamp<int64_t>(terms / least_part_terms, 1, most_parts));
    length_ = (sizes[along_] + parts - 1) / parts;
    // Parts that divide the extent need no guard, and so keep their vector loads.
    for (int64_t length = length_; length <= std::min(2 * length_, length_ + most_terms); ++length) {
      if (!ir::provably_multiple(extents_[along_], length)) continue;
      if (!ir::provably_multiple(extents_[along_], length_) || (length % 8 == 0 && length_ % 8 != 0)) length_ = length;
    }
  }

  Expr parts() const { return ir::simplify(ir::ceil_div(extents_[along_], length_)); }
  int64_t length() const { return length_; }

  /// Reduces `term` of each position within a part.
  Expr reduce(Op combine, const Expr& part, const std::function<Expr(const ir::Indices&)>& term) const {
    ir::Indices variables;
    for (size_t i = 0; i < extents_.size(); ++i) {
      variables.push_back(ir::range_variable("r", i == along_ ? length_ : extents_[i]));
    }
    ir::Indices indices = variables;
    const Expr position = part * length_ + variables[along_];
    const bool is_even = ir::provably_multiple(extents_[along_], length_);
    indices[along_] = is_even ? position : ir::minimum(position, extents_[along_] - 1);
    const Expr value = term(indices);
    const Expr nothing = ir::constant(value->type, ir::identity_of(combine, value->type));
    return ir::reduce(combine, variables, is_even ? value : ir::select(position < extents_[along_], value, nothing));
  }

 private:
  ir::Shape extents_;
  size_t along_ = 0;
  int64_t length_ = 1;
};

int64_t count_of(const ir::Shape& shape) { return ir::value_of(ir::element_count(shape)); }

bool is_never_empty(const ir::Shape& shape) {
  return std::ranges::all_of(shape, [](const Expr& extent) { return extent->bounds.min > 0; });
}

template <class List>
List joined(List list, const List& more) {
  list.insert(list.end(), more.begin(), more.end());
  return list;
}

/// The reduction of a definition that is one function of one reduction, such as a mean.
Expr sole_reduction(const Expr& expr) {
  const auto is_reduction = [](const Expr& node) { return node->op == Op::reduce; };
  const auto reduces = [&](const Expr& part) { return ir::any_of(part, is_reduction); };
  if (is_reduction(expr)) return expr;
  if (expr->op == Op::select || std::ranges::count_if(expr->args, reduces) != 1) return {};
  return sole_reduction(*std::ranges::find_if(expr->args, reduces));
}

/// Whether to split an operator's rows. It is a choice point unless they are too short to cut, or so long that one sum
/// would lose accuracy.
bool splits(const Rewriter& graph, const Operator& op, graph::Chooser& chooser, int64_t terms, bool by_default) {
  if (terms < 8 * least_part_terms || (by_default && terms > most_terms)) return by_default;
  return chooser.choose("split_reductions", graph.tensors(), op, by_default);
}

void split_reduce(Rewriter& graph, const Operator& op, const std::set<TensorId>& images, graph::Chooser& chooser) {
  const Expr whole = has_free_inputs(op) ? sole_reduction(op.body) : Expr();
  if (!whole.defined() || whole->type == DType::index) return;
  const auto combine = static_cast<Op>(whole->integer);
  ir::Indices variables;
  ir::Shape extents;
  Expr term = whole;
  for (; term->op == Op::reduce && term->integer == whole->integer; term = term->args[1]) {
    extents.push_back(ir::extent_of(variables.emplace_back(term->args[0])));
  }
  const graph::Tensor result = graph[op.output];
  const int64_t results = count_of(result.shape);
  const int64_t terms = count_of(extents);
  int64_t largest_input = 0;
  for (const TensorId input : op.inputs) largest_input = std::max(largest_input, count_of(graph[input].shape));
  // A scan or a sort reads its input many times over, and its parts would be larger than that.
  if (results == 0 || terms > 4 * largest_input / results || !is_never_empty(extents)) return;
  const bool is_long = terms >= 16 * least_part_terms && 16 * results <= wanted_results;
  // Of an image, a block reads the sums of many channels together, so a few thousand sums are still few blocks.
  const bool is_large_image = images.contains(op.inputs.front()) && results * terms >= 8 * least_elements &&
                              terms >= 8 * least_part_terms && 4 * results <= wanted_results;
  const bool idles = results * terms >= least_elements && (is_long || is_large_image);
  if (ir::any_of(term, [](const Expr& node) { return node->op == Op::reduce; })) return;
  if (!splits(graph, op, chooser, terms, idles || terms > most_terms)) return;

  const Cut cut(extents, results);
  graph::Builder& builder = graph.build();
  builder.set_origin(op.origins, result.name + "_parts");
  const TensorId parts = builder.compute("partial_" + op.label, whole->type, joined(result.shape, {cut.parts()}),
                                         op.inputs, [&](const std::vector<Source>&, const ir::Indices& axes) {
                                           return cut.reduce(combine, axes.back(), [&](const ir::Indices& at) {
                                             return ir::substitute(term, variables, at);
                                           });
                                         });
  Operator last = op;
  last.inputs.push_back(parts);
  const Expr part = ir::range_variable("part", cut.parts());
  const Expr total =
      ir::reduce(combine, part, ir::operand(op.inputs.size(), whole->type, joined(ir::axes_of(result.shape), {part})));
  last.body = ir::rewrite(op.body, [&](const Expr& node) { return node == whole ? total : node; });
  prune_inputs(last);
  graph.redefine(std::move(last), fmt::format("`{}` reduces {} terms for each result, so it does that in {} parts.",
                                              result.name, terms, ir::value_of(cut.parts())));
}

bool is_worth_splitting(const Rows& rows, const graph::Tensor& source, int64_t count, int64_t length,
                        int64_t capability) {
  // One kernel would read a row of an image in vectors no wider than its channels allow, and only if
  // `reorder_group_norms` has it go pixel by pixel.
  const int64_t lanes = source.shape.size() == 4 ? std::gcd(ir::value_of(rows.group), 8) : 1;
  const int64_t slowdown = 16 / (rows.channels_last ? lanes : 8);
  if (length < 8 * least_part_terms || count * length * slowdown < 8 * least_elements) {
    return length > 16 * most_terms;
  }
  const int64_t row_bytes = length * size_of(source.type);
  const bool reads_once = capability > 0 && row_bytes <= cached_row_bytes && count * row_bytes > cached_bytes;
  const bool fills_clusters = capability >= 90 && row_bytes <= cluster_bytes && count >= least_clusters;
  return rows.channels_last || (length > most_terms && !reads_once && !fills_clusters);
}

void split_norm(Rewriter& graph, const Operator& op, const std::set<TensorId>& images, int64_t capability,
                graph::Chooser& chooser) {
  const graph::Norm norm = *op.as<graph::Norm>();
  const Rows rows = rows_of(graph, op, images);
  const graph::Tensor source = graph[rows.source];
  const ir::Shape slice(source.shape.begin() + static_cast<ptrdiff_t>(rows.axis), source.shape.end());
  const Expr length = ir::simplify(ir::element_count(slice) * rows.group);
  const int64_t terms = ir::value_of(length);
  const int64_t count = count_of(source.shape) / std::max<int64_t>(terms, 1);
  if (count == 0 || !rows.group.as_integer() || !is_never_empty(slice)) return;
  // No template takes float64. Those that a GPU has keep even the longest sum accurate.
  const bool has_templates = capability > 0 && arithmetic_type(source.type) == DType::f32;
  const bool pays = is_worth_splitting(rows, source, count, terms, has_templates ? capability : 0);
  const bool is_split = has_templates && terms > most_terms
                            ? chooser.choose("split_reductions", graph.tensors(), op, pays)
                            : splits(graph, op, chooser, terms, pays);
  if (!is_split) return;

  // A GPU's templates take a vector at a time, and sum the channels of a group together. A CPU's vectors run along
  // the row, or across all the channels.
  const int64_t all_channels = rows.channels_last ? ir::value_of(source.shape[1]) : 1;
  const bool gpu = has_templates && all_channels / std::gcd(all_channels, 8) <= most_vectors;
  int64_t width = gpu ? 8 : 1;
  while (!ir::provably_multiple(length, width)) width /= 2;
  const int64_t group = rows.channels_last ? ir::value_of(rows.group) : width;
  const int64_t channels = gpu ? group : 1;
  const std::string name = graph[op.output].name;
  graph::Builder& builder = graph.build();
  builder.set_origin(op.origins, name + "_pixels");
  const TensorId pixels = pixels_of(builder, rows, width);
  const ir::Shape shape = graph[pixels].shape;
  const int64_t batch = ir::value_of(shape[0]);
  const int64_t sets = ir::value_of(shape[2]) / channels;
  const int64_t part_length =
      gpu ? ir::value_of(ir::ceil_div(shape[1], std::max<int64_t>(wanted_blocks / batch, 1) * 8) * 8)
          : Cut({shape[1]}, batch * sets, rows.channels_last ? wanted_results : wanted_row_parts).length();

  builder.set_origin(op.origins, name + "_parts");
  TensorId moments = graph::part_moments(builder, pixels, norm, part_length, channels);
  const bool joined = !gpu || graph[moments].shape[2]->bounds.max > most_moments_for_a_block / sets;
  builder.set_origin(op.origins, name + "_moments");
  if (joined) moments = graph::joined_moments(builder, moments, norm, part_length, shape[1], group / channels);
  std::string description = fmt::format(
      "`{}` has {} rows of {} elements, so their moments are summed in parts, across the device.", name, count, terms);
  builder.set_origin(op.origins, name);
  if (!gpu) return normalise_by(graph, op, moments, std::move(description));
  const TensorId normalised =
      graph::normalised_pixels(builder, pixels, moments, {norm, graph[op.output].type, part_length, joined});
  replace_by_pixels(graph, op, rows, normalised, std::move(description));
}

}  // namespace

void split_reductions(Graph& graph, int64_t capability, graph::Chooser& chooser) {
  const std::set<TensorId> images = images_of(graph);
  Rewriter::sweep(graph, "split_reductions", [&](Rewriter& rewriter, const Operator& op) {
    if (op.as<graph::Norm>() != nullptr) split_norm(rewriter, op, images, capability, chooser);
    if (op.as<graph::Reduce>() != nullptr) split_reduce(rewriter, op, images, chooser);
  });
}

}  // namespace weft::passes
