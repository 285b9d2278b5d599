#include <algorithm>
#include <numeric>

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
  Expr terms_in(const Expr& part) const {
    ir::Shape extents = extents_;
    extents[along_] = ir::minimum(extents_[along_] - part * length_, length_);
    return ir::element_count(extents);
  }
  ir::Indices first_of(const Expr& part) const {
    ir::Indices indices(extents_.size(), 0);
    indices[along_] = part * length_;
    return indices;
  }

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

void split_reduce(Rewriter& graph, const Operator& op, graph::Chooser& chooser) {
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
  const bool idles =
      results * terms >= least_elements && terms >= 16 * least_part_terms && 16 * results <= wanted_results;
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

bool is_worth_splitting(const Rows& rows, size_t rank, int64_t count, int64_t length) {
  // One kernel would read a row of an image in vectors no wider than its channels allow, and only if
  // `reorder_group_norms` has it go pixel by pixel.
  const int64_t lanes = rank == 4 ? std::gcd(ir::value_of(rows.group), 8) : 1;
  const int64_t slowdown = 16 / (rows.channels_last ? lanes : 8);
  if (length < 8 * least_part_terms || count * length * slowdown < 8 * least_elements) {
    return length > 16 * most_terms;
  }
  return rows.channels_last || length > most_terms;
}

/// Each part sums the distances from its own first element, and their squares. The difference of those two moments
/// then stays accurate where the mean is large.
void split_norm(Rewriter& graph, const Operator& op, const std::vector<bool>& is_image, graph::Chooser& chooser) {
  const graph::Norm norm = *op.as<graph::Norm>();
  const graph::Tensor result = graph[op.output];
  const auto leading = [](const ir::Shape& shape, size_t count) {
    return ir::Shape(shape.begin(), shape.begin() + static_cast<ptrdiff_t>(count));
  };
  const Rows rows = rows_of(graph, op, is_image);
  const ir::Shape source = graph[rows.source].shape;
  const ir::Shape slices = leading(source, rows.axis);
  const ir::Shape slice(source.begin() + static_cast<ptrdiff_t>(rows.axis), source.end());
  const ir::Shape row_shape = leading(result.shape, norm.axis);
  const Expr length = ir::simplify(ir::element_count(slice) * rows.group);
  const bool pays = is_worth_splitting(rows, source.size(), count_of(row_shape), ir::value_of(length));
  if (!is_never_empty(slice) || !splits(graph, op, chooser, ir::value_of(length), pays)) return;

  const DType type = arithmetic_type(result.type);
  const Cut cut(slice, count_of(slices), rows.channels_last ? wanted_results : wanted_row_parts);
  const auto pivot = [&](const Source& x, const ir::Indices& at, const Expr& part) {
    return norm.centred ? x(joined(at, cut.first_of(part))) : ir::real(0, type);
  };
  graph::Builder& builder = graph.build();
  builder.set_origin(op.origins, result.name + "_parts");
  const TensorId parts =
      builder.compute("partial_moments", type, joined({2, cut.parts()}, slices), {rows.source},
                      [&](const std::vector<Source>& in, const ir::Indices& axes) {
                        const ir::Indices at(axes.begin() + 2, axes.end());
                        return cut.reduce(Op::add, axes[1], [&](const ir::Indices& within) {
                          const Expr distance = in[0](joined(at, within)) - pivot(in[0], at, axes[1]);
                          return distance * ir::select(ir::equal(axes[0], 0), ir::real(1, type), distance);
                        });
                      });

  builder.set_origin(op.origins, result.name + "_moments");
  const TensorId moments = builder.compute(
      "moments", type, joined({2}, row_shape), {parts, rows.source},
      [&](const std::vector<Source>& in, const ir::Indices& axes) {
        using Term = std::function<Expr(const Expr& count, const Expr& start, const Expr& sum, const Expr& squares)>;
        const auto average = [&](const Term& term) {
          const Expr part = ir::range_variable("part", cut.parts());
          const Expr member = ir::range_variable("member", rows.group);
          ir::Indices at(axes.begin() + 1, axes.end());
          if (!at.empty()) at.back() = at.back() * rows.group + member;
          const Expr value = term(ir::cast(type, cut.terms_in(part)), pivot(in[1], at, part),
                                  in[0](joined({0, part}, at)), in[0](joined({1, part}, at)));
          return ir::reduce(Op::add, {part, member}, value) / ir::cast(type, length);
        };
        const Expr mean = !norm.centred ? ir::real(0, type)
                                        : average([](const Expr& count, const Expr& start, const Expr& sum,
                                                     const Expr&) { return count * start + sum; });
        const Expr variance = average([&](const Expr& count, const Expr& start, const Expr& sum, const Expr& squares) {
          const Expr offset = start - mean;
          return norm.centred ? squares + offset * (2 * sum + count * offset) : squares;
        });
        const Expr deviation = ir::unary(Op::sqrt, ir::maximum(variance, 0) + ir::real(norm.epsilon, type));
        return ir::select(ir::equal(axes[0], 0), mean, 1 / deviation);
      });

  normalise_by(graph, op, moments,
               fmt::format("`{}` has {} rows of {} elements, so their moments are summed in parts, across the device.",
                           result.name, count_of(row_shape), ir::value_of(length)));
}

}  // namespace

void split_reductions(Graph& graph, graph::Chooser& chooser) {
  const std::vector<bool> is_image = images_of(graph);
  Rewriter::sweep(graph, "split_reductions", [&](Rewriter& rewriter, const Operator& op) {
    if (op.as<graph::Norm>() != nullptr) split_norm(rewriter, op, is_image, chooser);
    if (op.as<graph::Reduce>() != nullptr) split_reduce(rewriter, op, chooser);
  });
}

}  // namespace weft::passes
