// A quantised weight arrives as a recipe: floats from codes, scales and zero points. Running it when the plan is built
// would store several times the file's bytes, so the arithmetic becomes an operator again, which fuses into its reader.

#include <algorithm>
#include <map>
#include <unordered_map>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "passes/codes.h"
#include "passes/definitions.h"
#include "passes/filter_codes.h"
#include "passes/passes.h"
#include "support/error.h"

namespace weft::passes {
namespace {

using graph::Constant;
using graph::ConstantPtr;
using ir::Expr;
using ir::Op;

/// Smaller weights stay in the caches anyway.
constexpr int64_t least_elements = 1 << 14;
/// Of the expanded weight's bytes. Half would take in mere casts.
constexpr double greatest_share = 0.45;
/// The same for a filter, which has its final type by then, and is known to come from codes.
constexpr double greatest_filter_share = 0.7;
/// On a GPU each filter's widening is a launch, so the smallest are expanded until that has added this share.
constexpr double spare_share = 0.1;
constexpr int word_bits = 32;

double bytes_of(const Constant& constant) {
  return static_cast<double>(ir::value_of(ir::element_count(ir::make_shape(constant.shape)))) * size_of(constant.type);
}

double bytes_of(const StoredDefinition& definition) {
  double total = 0;
  for (const ConstantPtr& input : definition.inputs) total += bytes_of(*input);
  return total;
}

/// Rewrites the definition of a [K, N] matrix so that neighbouring columns read neighbouring words. Each table keeps
/// one row for a block of equal ones, and the codes of consecutive rows share a word.
class Relayout {
 public:
  Relayout(const StoredDefinition& definition, const ir::Shape& shape)
      : old_(definition), shape_(shape), axes_(ir::axes_of(shape)) {}

  std::optional<StoredDefinition> run() && {
    result_.body = convert(old_.body);
    return regular_ ? std::optional(std::move(result_)) : std::nullopt;
  }

 private:
  Expr convert(const Expr& node) {
    const auto is_byte = [](const Expr& value) { return value->type == DType::u8 || value->type == DType::i8; };
    if (node->op == Op::cast && is_byte(node->args[0])) return ir::cast(node->type, codes(node->args[0]));
    if (node->op == Op::operand) return table(node);
    // What else depends on the position might guard a read, which a table of all positions would not.
    if (node->op == Op::variable) regular_ = false;
    if (node->op == Op::variable || node->args.empty()) return node;
    std::vector<Expr> arguments;
    arguments.reserve(node->args.size());
    for (const Expr& argument : node->args) arguments.push_back(convert(argument));
    return ir::with_args(node, std::move(arguments));
  }

  Expr table(const Expr& value) {
    const int64_t block = equal_rows(value, shape_);
    const ir::Shape shape = {ir::ceil_div(shape_[0], block), shape_[1]};
    const ir::Indices at = ir::axes_of(shape);
    const Expr body = ir::at(value, {at[0] * block, at[1]});
    const ConstantPtr values = derive(old_.inputs[value->integer]->type, shape, body);
    return result_.read(values, {axes_[0] / block, axes_[1]});
  }

  /// In i32.
  Expr codes(const Expr& value) {
    const auto [bits, least] = code_range(value);
    const int64_t block = equal_rows(value, shape_);
    const int64_t in_word = word_bits / bits;
    const int mask = (1 << bits) - 1;
    const ir::Shape shape = {ir::ceil_div(shape_[0], block * in_word), shape_[1]};
    const ir::Indices at = ir::axes_of(shape);
    Expr word = ir::integer(0, DType::u32);
    for (int64_t i = 0; i < in_word; ++i) {
      const Expr code = ir::at(value, {ir::minimum((at[0] * in_word + i) * block, shape_[0] - 1), at[1]});
      word = word + binary(Op::shift_left, ir::cast(DType::u32, ir::cast(DType::i32, code) - least), i * bits);
    }
    const Expr row = axes_[0] / block;
    const Expr stored = result_.read(derive(DType::u32, shape, word), {row / in_word, axes_[1]});
    const Expr field = binary(Op::shift_right, stored, ir::cast(DType::u32, row % in_word * bits));
    return ir::cast(DType::i32, binary(Op::bit_and, field, mask)) + least;
  }

  ConstantPtr derive(DType type, const ir::Shape& shape, const Expr& body) {
    ConstantPtr& recipe = recipes_[body];
    if (!recipe) recipe = graph::derive_constant(type, ir::values_of(shape), ir::simplify(body), old_.inputs);
    return recipe;
  }

  const StoredDefinition& old_;
  ir::Shape shape_;
  ir::Indices axes_;
  StoredDefinition result_;
  std::unordered_map<Expr, ConstantPtr, ir::ExprHash> recipes_;
  bool regular_ = true;
};

/// Makes `op` compute its input of that number, which is a constant, by `definition`.
void read_codes(Rewriter& graph, const Operator& op, size_t number, const StoredDefinition& definition) {
  const graph::Tensor weight = graph[op.inputs[number]];
  graph::Builder& builder = graph.build();
  builder.set_origin(op.origins, weight.name + "_codes");
  std::vector<TensorId> inputs;
  inputs.reserve(definition.inputs.size());
  for (const ConstantPtr& input : definition.inputs) inputs.push_back(builder.constant(input));
  Operator reader = op;
  reader.inputs[number] = builder.compute(std::string(widening_label), weight.type, weight.shape, inputs,
                                          [&](const auto&, const auto&) { return definition.body; });
  graph.redefine(std::move(reader),
                 fmt::format("`{}` stays quantised, in {:.0f}% of the bytes, and is widened where it is read.",
                             weight.name, 100 * bytes_of(definition) / bytes_of(*weight.constant)));
}

void keep(Rewriter& graph, const Operator& op, bool matmuls) {
  const bool product = matmuls && op.as<graph::Matmul>() != nullptr && !op.as<graph::Matmul>()->may_quantise;
  if (!product && op.as<graph::Gather>() == nullptr) return;
  if (op.inputs.size() != 2) return;
  const size_t number = product ? 1 : 0;
  const graph::Tensor weight = graph[op.inputs[number]];
  const auto elements = [](const ir::Shape& shape) { return ir::value_of(ir::element_count(shape)); };
  if (!weight.constant || arithmetic_type(weight.type) != DType::f32 || elements(weight.shape) < least_elements) return;
  if (product ? weight.shape.size() != 2 : elements(graph[op.output].shape) >= elements(weight.shape)) return;

  const auto is_compact = [&](const std::optional<StoredDefinition>& definition) {
    return definition && bytes_of(*definition) <= greatest_share * bytes_of(*weight.constant);
  };
  std::optional<StoredDefinition> definition = inline_recipe(weight.constant);
  if (is_compact(definition) && product) definition = Relayout(*definition, weight.shape).run();
  if (!is_compact(definition)) return;

  read_codes(graph, op, number, *definition);
}

/// A filter as a [K, N] matrix: a column for each output channel, and in it the input channels of tap after tap. The
/// first `outer` dimensions number the output channels.
class FilterMatrix {
 public:
  FilterMatrix(const ir::Shape& filter, ptrdiff_t outer)
      : axes_(ir::axes_of(filter)),
        outer_(outer),
        channels_(filter.begin(), filter.begin() + outer),
        terms_(filter.begin() + outer, filter.end()) {
    std::rotate(terms_.begin(), terms_.begin() + 1, terms_.end());
    shape_ = {ir::element_count(terms_), ir::element_count(channels_)};
  }

  const ir::Shape& shape() const { return shape_; }

  ConstantPtr of(const ConstantPtr& filter) const {
    const ir::Indices at = ir::axes_of(shape_);
    ir::Indices term = ir::unflatten(at[0], terms_);
    std::rotate(term.begin(), term.end() - 1, term.end());
    ir::Indices place = ir::unflatten(at[1], channels_);
    place.insert(place.end(), term.begin(), term.end());
    return graph::derive_constant(filter->type, ir::values_of(shape_), ir::operand(0, filter->type, place), {filter});
  }

  /// A definition of the matrix, over the filter's axes.
  Expr as_filter(const Expr& body) const {
    ir::Indices term(axes_.begin() + outer_, axes_.end());
    std::rotate(term.begin(), term.begin() + 1, term.end());
    const Expr channel = ir::flatten({axes_.begin(), axes_.begin() + outer_}, channels_);
    return ir::simplify(ir::at(body, {ir::flatten(term, terms_), channel}));
  }

 private:
  ir::Indices axes_;
  ptrdiff_t outer_;
  ir::Shape channels_;
  ir::Shape terms_;
  ir::Shape shape_;
};

/// Unlike the recipe that they were found in, this has no choice between merged siblings.
StoredDefinition definition_of(const Codes& codes, const ir::Shape& shape) {
  StoredDefinition definition;
  const ir::Indices at = ir::axes_of(shape);
  const ir::Indices block = {at[0] / codes.block, at[1]};
  const auto code = [&](const ConstantPtr& table, const ir::Indices& place) {
    const Expr byte = definition.read(table, place);
    return ir::cast(DType::i32, codes.bits == 4 ? binary(Op::bit_and, byte, 15) : byte);
  };
  const Expr own = code(codes.codes, at);
  const Expr centred = own - (codes.zeros ? code(codes.zeros, block) : ir::integer(codes.zero, DType::i32));
  definition.body = ir::simplify(ir::cast(DType::f32, centred) * definition.read(codes.scales, block));
  return definition;
}

/// Nothing unless `op` is a convolution or a recurrent layer whose weight is much smaller as codes.
std::optional<StoredDefinition> filter_codes(const Graph& graph, const Operator& op) {
  const bool recurs = op.as<graph::Recurrence>() != nullptr;
  if (!recurs && op.as<graph::Convolution>() == nullptr && op.as<graph::TransposedConvolution>() == nullptr)
    return std::nullopt;
  const graph::Tensor& filter = graph[op.inputs[1]];
  if (!filter.constant || is_code(filter.type) || arithmetic_type(filter.type) != DType::f32) return std::nullopt;
  if (ir::value_of(ir::element_count(filter.shape)) < least_elements) return std::nullopt;
  const std::optional<StoredDefinition> stored = inline_recipe(filter.constant);
  const auto is_byte = [](const ConstantPtr& input) { return size_of(input->type) == 1; };
  if (!stored || std::ranges::none_of(stored->inputs, is_byte)) return std::nullopt;

  const FilterMatrix matrix(filter.shape, recurs ? 2 : 1);
  const ConstantPtr values = matrix.of(filter.constant);
  const std::optional<Codes> codes = find_codes(values);
  std::optional<StoredDefinition> definition =
      codes && !codes->fractional_zeros ? definition_of(*codes, matrix.shape()) : inline_recipe(values);
  if (definition) definition = Relayout(*definition, matrix.shape()).run();
  if (!definition || bytes_of(*definition) > greatest_filter_share * bytes_of(*filter.constant)) return std::nullopt;
  definition->body = matrix.as_filter(definition->body);
  return definition;
}

}  // namespace

void keep_codes(Graph& graph, bool matmuls) {
  Rewriter::sweep(graph, "keep_codes", [&](Rewriter& rewriter, const Operator& op) { keep(rewriter, op, matmuls); });
}

void keep_filter_codes(Graph& graph, graph::Chooser& chooser, bool gpu) {
  std::unordered_map<TensorId, StoredDefinition> definitions;  // By the convolution's result.
  std::map<double, double> growth;                             // What expanding all filters of one size would add.
  double spare = 0;
  for (const Operator& op : graph.operators) {
    std::optional<StoredDefinition> definition = filter_codes(graph, op);
    if (!definition) continue;
    growth[bytes_of(*definition)] += bytes_of(*graph[op.inputs[1]].constant) - bytes_of(*definition);
    spare += gpu ? spare_share * bytes_of(*definition) : 0;
    definitions[op.output] = std::move(*definition);
  }
  double expanded_size = 0;
  for (const auto& [size, added] : growth) {
    spare -= added;
    if (spare >= 0) expanded_size = size;
  }
  Rewriter::sweep(graph, "keep_filter_codes", [&](Rewriter& rewriter, const Operator& op) {
    const auto found = definitions.find(op.output);
    if (found == definitions.end()) return;
    if (chooser.choose(codes_choice, rewriter.tensors(), op, bytes_of(found->second) > expanded_size))
      read_codes(rewriter, op, 1, found->second);
  });
}

}  // namespace weft::passes
