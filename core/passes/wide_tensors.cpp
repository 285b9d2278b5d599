#include "passes/wide_tensors.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>
#include <ranges>
#include <unordered_map>

#include "graph/quantiser.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "passes/definitions.h"

// Two sweeps. The forward one estimates each value's size, taking for granted that inputs and the results of matmuls,
// convolutions and norms fit in 16 bits. The backward one finds the values whose readers need more than that.

namespace weft::passes {
namespace {

using ir::Expr;
using ir::Op;

constexpr int64_t least_statistic_terms = 64;
/// Gains beyond these leave an ordinary activation too little room in float16.
constexpr double least_gain = 0x1p-10;
constexpr double greatest_gain = 0x1p8;
/// Beyond this, and below `least_normal_f16`, even a matmul gives up its tensor cores.
constexpr double greatest_operand_gain = 0x1p12;
/// A constant of this size keeps a sum away from zero. A smaller one is a guard.
constexpr double least_offset = 0x1p-4;
/// Stands for faster growth than any polynomial has.
constexpr double exponential = 16;
/// A matmul of no more terms than this transforms coordinates, and gains nothing from tensor cores.
constexpr int64_t most_coordinates = 8;
/// How much of a large constant is read. The rest may not even be in memory yet.
constexpr int64_t sampled_elements = 1 << 14;

/// A value is about `gain * a^power`, where `a` is an ordinary activation.
struct Size {
  double power = 0;
  double gain = 1;
  Op clip = Op::constant;  ///< `min` or `max`, if that has just bounded it by a constant.
  bool pair = false;       ///< It multiplies two activations: a gate, or if it is summed, a term of a dot product.
  bool offset = false;     ///< A constant keeps it away from zero, as in `1 + exp(x)`.
  bool constant = false;   ///< It depends on no float input.
  bool computed = false;   ///< It comes from a matmul or a convolution, and not from an input of unknown scale.
};

/// What the readers of a value ask of it.
struct Needs {
  bool exact = false;    ///< Its absolute error counts, however large it is: it becomes a phase or a position.
  bool ranging = false;  ///< It becomes a divisor, or goes under a root or a logarithm, where all of its range counts.
  bool summed = false;   ///< A reduction adds it up.
  bool finite = false;   ///< Something other than a saturating function reads it.

  void operator|=(const Needs& other) {
    exact = exact || other.exact;
    ranging = ranging || other.ranging;
    summed = summed || other.summed;
    finite = finite || other.finite;
  }
};

int64_t elements(const graph::Tensor& tensor) { return ir::value_of(ir::element_count(tensor.shape)); }

Size of_constant(double magnitude) {
  return {.gain = magnitude, .offset = magnitude >= least_offset, .constant = true};
}

/// The greatest magnitude at the start of a constant. Nothing for a large recipe, which would be slow to run.
std::optional<double> sampled_peak(const graph::Tensor& tensor) {
  const int64_t count = elements(tensor);
  if (tensor.constant->body.defined() && count > sampled_elements) return std::nullopt;
  return peak_of(graph::materialize(*tensor.constant), 0, std::min(count, sampled_elements));
}

/// Only an extent, such as the count under a mean, has a known size.
Size of_integer(const Expr& value) {
  const auto varies = [](const Expr& node) {
    return node->op == Op::operand || node->op == Op::call || (node->op == Op::variable && !ir::is_symbol(node));
  };
  if (ir::any_of(value, varies)) return {.constant = true};
  return of_constant(std::abs(static_cast<double>(ir::value_of(value))));
}

Size sum_of(const Size& x, const Size& y) {
  return {.power = std::abs(x.power) > std::abs(y.power) ? x.power : y.power,
          .gain = std::max(x.gain, y.gain),
          .offset = x.offset || y.offset};
}

Size product_of(const Size& x, const Size& y) {
  // Gates multiply two activations all the time, and networks are trained to keep that in range.
  const auto is_ordinary = [](const Size& size) { return size.power >= 0 && size.power <= 1; };
  return {.power = is_ordinary(x) && is_ordinary(y) ? std::max(x.power, y.power) : x.power + y.power,
          .gain = x.gain * y.gain,
          .pair = x.pair || y.pair || (x.power == 1 && y.power == 1),
          .offset = x.offset && y.offset};
}

Size raised(const Size& x, double exponent) {
  if (exponent < 0 && x.offset && !x.constant) return {};
  return {.power = x.power * exponent, .gain = x.gain > 0 ? std::pow(x.gain, exponent) : 1, .offset = x.offset};
}

bool is_square(const Operator& op, const Expr& node) {
  if (node->op != Op::mul) return false;
  const Expr& x = node->args[0];
  const Expr& y = node->args[1];
  return x == y ||
         (x->op == Op::operand && y->op == Op::operand && input_of(op, x) == input_of(op, y) && x->args == y->args);
}

bool is_sum(const Expr& node) { return node->op == Op::reduce && static_cast<Op>(node->integer) == Op::add; }

bool is_layer(const Operator& op) { return product_operands(op) > 0 || op.traits().normalises; }

/// The input of a procedure that holds coordinates.
std::optional<TensorId> boxes_of(const Operator& op) {
  if (op.as<graph::Suppression>() != nullptr) return op.inputs[0];
  return op.as<graph::RoiAlign>() != nullptr ? std::optional(op.inputs[1]) : std::nullopt;
}

class Analysis {
 public:
  Analysis(const Graph& graph, DType narrow)
      : graph_(graph),
        short_range_(narrow == DType::f16),
        sizes_(graph.tensors.size()),
        needs_(graph.tensors.size()),
        result_(graph.tensors.size()) {}

  std::vector<WideTensor> run() && {
    for (const Operator& op : graph_.operators) estimate(op);
    for (const graph::Port& port : graph_.outputs) needs_[port.tensor].finite = true;
    for (const Operator& op : std::views::reverse(graph_.operators)) {
      result_[op.output] = {hazard_of(op), has_wide_operands(op)};
      pass_needs(op);
    }
    return std::move(result_);
  }

 private:
  const Size& size_of(TensorId id) {
    std::optional<Size>& size = sizes_[id];
    if (!size) size = graph_[id].constant ? of_constant(sampled_peak(graph_[id]).value_or(1)) : Size{.power = 1};
    return *size;
  }

  void estimate(const Operator& op) {
    if (!is_float(op.body->type)) return;
    if (is_layer(op) || scales_codes(graph_, op)) {
      sizes_[op.output] = Size{.power = op.as<graph::Softmax>() != nullptr ? 0.0 : 1.0, .computed = true};
      return;
    }
    std::unordered_map<const ir::Node*, Size> sizes;
    ir::visit(op.body, [&](const Expr& node) {
      if (!is_float(node->type)) return;
      std::vector<Size> args;
      for (const Expr& arg : node->args) {
        if (is_float(arg->type)) args.push_back(sizes.at(arg.get()));
      }
      Size size = args.empty() ? of_leaf(op, node) : of_operation(op, node, args);
      if (!args.empty()) {
        size.constant = std::ranges::all_of(args, &Size::constant);
        size.computed = std::ranges::any_of(args, &Size::computed);
      }
      sizes[node.get()] = size;
    });
    sizes_[op.output] = sizes.at(op.body.get());
  }

  Size of_leaf(const Operator& op, const Expr& node) {
    if (const auto value = node.as_real()) return of_constant(std::isfinite(*value) ? std::abs(*value) : 0);
    if (node->op == Op::cast) return of_integer(node->args[0]);
    if (node->op != Op::operand) return {};
    const TensorId input = input_of(op, node);
    // The rows of an embedding table are activations.
    return op.traits().looks_up && graph_[input].constant && op.inputs.size() > 1 ? Size{.power = 1} : size_of(input);
  }

  /// `args` are the sizes of the node's float arguments.
  static Size of_operation(const Operator& op, const Expr& node, const std::vector<Size>& args) {
    const Size& x = args.front();
    const Size& y = args.back();
    switch (node->op) {
      case Op::add:
      case Op::sub: return sum_of(x, y);
      case Op::select: {
        Size either = sum_of(x, y);
        either.offset = x.offset && y.offset;
        return either;
      }
      case Op::min:
      case Op::max: {
        // The bound of a clip says nothing of the size of what it clips.
        Size clipped = x.constant == y.constant ? sum_of(x, y) : (x.constant ? y : x);
        if (x.constant != y.constant && (x.constant ? x : y).gain <= greatest_gain) {
          if (clipped.clip == (node->op == Op::min ? Op::max : Op::min)) clipped.power = 0;
          clipped.clip = node->op;
        }
        clipped.offset = node->op == Op::max && (x.offset || y.offset);
        return clipped;
      }
      case Op::mul: return is_square(op, node) ? raised(x, 2) : product_of(x, y);
      case Op::div: return product_of(x, raised(y, -1));
      case Op::sqrt: return raised(x, 0.5);
      case Op::pow:
        if (const auto exponent = node->args[1].as_real()) return raised(x, *exponent);
        [[fallthrough]];
      case Op::exp:
      case Op::sinh:
      case Op::cosh: return {.power = x.constant && y.constant ? 0 : exponential};
      case Op::reduce: return of_reduction(op, node, x);
      case Op::call:
      case Op::cast:
      case Op::neg:
      case Op::abs:
      case Op::floor:
      case Op::ceil:
      case Op::round: return x;
      default: return {};
    }
  }

  static Size of_reduction(const Operator& op, const Expr& node, Size term) {
    if (static_cast<Op>(node->integer) == Op::mul) return {.power = exponential};
    if (!is_sum(node)) return term;
    if (term.pair) term.power = std::max(term.power, 2.0);
    // A weighted sum, as in a resize, is taken to keep the scale of what it sums, as a matmul does.
    const auto weighs = [&](const Expr& part) {
      return part->op == Op::mul && is_float(part->type) && !is_square(op, part);
    };
    if (ir::any_of(node->args[1], weighs)) return {.power = term.power};
    const Expr& terms = ir::extent_of(node->args[0]);
    term.gain *= std::max(of_integer(terms).gain, 1.0);
    return term;
  }

  Hazard hazard_of(const Operator& op) {
    if (!is_float(op.body->type)) return Hazard::none;
    const Needs& needs = needs_[op.output];
    const Size& size = size_of(op.output);
    if (needs.exact) return Hazard::position;
    if (is_statistic(graph_, op)) return Hazard::sum;
    if (!is_layer(op) && size.gain >= least_statistic_terms && ir::any_of(op.body, is_sum)) return Hazard::sum;
    if (!short_range_) return Hazard::none;
    if (needs.ranging) return Hazard::divisor;
    if (!needs.finite) return Hazard::none;
    if (size.power < 0 || size.power > 1 || (size.pair && needs.summed)) return Hazard::power;
    return is_outside(size.gain, least_gain, greatest_gain) ? Hazard::scale : Hazard::none;
  }

  static bool is_outside(double gain, double least, double greatest) {
    return (gain > 0 && gain < least) || gain > greatest;
  }

  bool transforms_positions(const Operator& op) const {
    return needs_[op.output].exact && op.as<graph::Matmul>() != nullptr &&
           (*summed_terms(graph_, op))->bounds.max <= most_coordinates;
  }

  bool has_wide_operands(const Operator& op) {
    if (product_operands(op) == 0 || graph::multiplies_codes(graph_, op)) return false;
    if (transforms_positions(op)) return true;
    const auto is_unsafe = [&](TensorId id) {
      // A weighted sum of squares under a root or a logarithm is a norm or a spectrum, and no ordinary layer.
      return leaves_range(id) || (needs_[op.output].ranging && size_of(id).power > 1);
    };
    return short_range_ && std::ranges::any_of(std::span(op.inputs).first(product_operands(op)), is_unsafe);
  }

  bool leaves_range(TensorId operand) {
    const Size& size = size_of(operand);
    const graph::Tensor& tensor = graph_[operand];
    if (!tensor.constant) return size.computed && is_outside(size.gain, least_normal_f16, greatest_operand_gain);
    if (is_half(tensor.type) || !is_outside(size.gain, least_normal_f16, largest_f16)) return false;
    const graph::Array values = graph::materialize(*tensor.constant);
    return is_outside(peak_of(values, 0, values.size()), least_normal_f16, largest_f16);
  }

  void pass_needs(const Operator& op) {
    if (is_layer(op)) {
      for (const TensorId input : op.inputs) needs_[input] |= {.exact = transforms_positions(op), .finite = true};
      return;
    }
    if (const auto boxes = boxes_of(op)) needs_[*boxes].exact = true;
    // An error before a quantiser's rounding costs one step of it at most.
    const bool quantises = graph::is_quantiser(graph_, op);
    std::vector<Expr> nodes;
    ir::visit(op.body, [&](const Expr& node) { nodes.push_back(node); });
    std::unordered_map<const ir::Node*, Needs> needs = {{op.body.get(), needs_[op.output]}};
    for (const Expr& node : std::views::reverse(nodes)) {
      const Needs own = needs[node.get()];
      if (node->op == Op::operand && is_float(node->type)) needs_[input_of(op, node)] |= own;
      for (size_t i = 0; i < node->args.size(); ++i) {
        if (!is_float(node->args[i]->type)) continue;
        Needs passed = needs_of_argument(op, node, i, own);
        passed.exact = passed.exact && !quantises;
        needs[node->args[i].get()] |= passed;
      }
    }
  }

  static Needs needs_of_argument(const Operator& op, const Expr& node, size_t number, const Needs& own) {
    Needs result = {.exact = own.exact && is_float(node->type), .summed = is_sum(node), .finite = true};
    const std::optional<double> other = node->args[node->args.size() - 1 - number].as_real();
    switch (node->op) {
      case Op::sin:
      case Op::cos:
      case Op::tan:
      case Op::floor:
      case Op::ceil:
      case Op::round:
      case Op::rem: result.exact = true; break;
      case Op::cast:
        result.exact = result.exact || is_integer(node->type);
        result.ranging = own.ranging;
        break;
      case Op::tanh:
      case Op::erf: result.finite = false; break;
      case Op::sqrt:
      case Op::log: result.ranging = true; break;
      case Op::div: result.ranging = number == 1 || own.ranging; break;
      case Op::pow: result.ranging = number == 0 && other.value_or(0) < 1; break;
      case Op::add:
        result.ranging = own.ranging;
        result.finite = own.finite;
        break;
      case Op::mul:
        result.ranging = own.ranging && !is_square(op, node);
        result.finite = own.finite || (other && std::abs(*other) < least_gain);
        break;
      case Op::max:
      case Op::min:
      case Op::select:
      case Op::neg: result.ranging = own.ranging; break;
      default: break;
    }
    return result;
  }

  const Graph& graph_;
  bool short_range_;
  std::vector<std::optional<Size>> sizes_;
  std::vector<Needs> needs_;
  std::vector<WideTensor> result_;
};

}  // namespace

std::string_view describe(Hazard hazard) {
  switch (hazard) {
    case Hazard::position: return "become phases, coordinates or integers";
    case Hazard::divisor: return "become divisors, or go under roots or logarithms";
    case Hazard::power: return "are squares, reciprocals or exponentials";
    case Hazard::scale: return "are scaled or shifted by very large or very small constants";
    case Hazard::sum: return "are statistics or long sums";
    default: return "";
  }
}

std::vector<WideTensor> find_wide_tensors(const Graph& graph, DType narrow) { return Analysis(graph, narrow).run(); }

bool is_statistic(const Graph& graph, const Operator& op) {
  return op.as<graph::Reduce>() != nullptr && !op.inputs.empty() &&
         elements(graph[op.inputs[0]]) >= least_statistic_terms * elements(graph[op.output]);
}

double peak_of(const graph::Array& values, int64_t first, int64_t count) {
  double peak = 0;
  const auto scan = [&](const auto& element) {
    for (int64_t i = first; i < first + count; ++i) {
      const double magnitude = std::abs(element(i));
      if (magnitude > peak && std::isfinite(magnitude)) peak = magnitude;
    }
  };
  if (values.type() == DType::f32) {
    scan([bytes = values.bytes().data()](int64_t i) {
      float value = 0;
      std::memcpy(&value, bytes + i * sizeof value, sizeof value);
      return value;
    });
  } else {
    scan([&](int64_t i) { return values.real_at(i); });
  }
  return peak;
}

}  // namespace weft::passes
