#include "onnx/known_values.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "onnx/limits.h"
#include "support/error.h"

namespace weft::onnx {
namespace {

using graph::TensorId;
using ir::Expr;
using ir::Op;

/// The most arithmetic that one operator may cost the import.
constexpr double max_work = 1e8;
/// The largest expression that an element may grow to.
constexpr uint32_t max_expression = 2000;
/// `index` arithmetic never wraps, so it takes only factors below the first, and terms and results below the second.
constexpr int64_t factor_limit = int64_t{1} << 31;
constexpr int64_t term_limit = int64_t{1} << 60;

bool has_symbol(const Expr& expr) {
  return ir::any_of(expr, [](const Expr& node) {
    return ir::is_symbol(node) || (node->op == Op::reduce && !ir::extent_of(node->args[0]).as_integer());
  });
}

std::optional<int64_t> short_length(const ir::Shape& shape) {
  const auto count = ir::fixed_extents(shape) ? ir::element_count(shape).as_integer() : std::nullopt;
  return count && *count <= max_list_length ? count : std::nullopt;
}

/// Whether a tensor is short enough to be fixed at compile time.
bool is_argument(const ir::Shape& shape) { return short_length(shape).value_or(max_list_length) <= max_bound_elements; }

Expr divide_towards_zero(const Expr& left, const Expr& right) {
  const Expr size = ir::maximum(left, -left) / ir::maximum(right, -right);
  return ir::provably(left >= 0 && right > 0) ? left / right : ir::select(left * right < 0, -size, size);
}

/// A float that is exactly `numerator / denominator`, as are `height * 0.5` and `height / 32`.
struct Ratio {
  Expr numerator;
  int64_t denominator = 1;
};

std::optional<Ratio> as_ratio(const Expr& value) {
  constexpr int64_t finest = 1024;
  if (const auto real = value.as_real()) {
    for (int64_t denominator = 1; denominator <= finest && std::abs(*real) < 0x1p24; denominator *= 2) {
      const double scaled = *real * static_cast<double>(denominator);
      if (scaled == std::floor(scaled)) return Ratio{static_cast<int64_t>(scaled), denominator};
    }
    return std::nullopt;
  }
  if (value->op == Op::cast && !is_half(value->type)) {
    if (is_float(value->args[0]->type)) return as_ratio(value->args[0]);
    const auto whole = as_extent(value->args[0]);
    return whole ? std::optional(Ratio{*whole}) : std::nullopt;
  }
  const auto left = value->args.empty() ? std::nullopt : as_ratio(value->args[0]);
  if (!left || left->denominator > finest * finest) return std::nullopt;
  if (value->op == Op::floor) return Ratio{left->numerator / left->denominator};
  if (value->op == Op::ceil) return Ratio{ir::ceil_div(left->numerator, left->denominator)};
  // Any other quotient was rounded, and more arithmetic could carry that error across a whole number.
  if (!std::has_single_bit(static_cast<uint64_t>(left->denominator))) return std::nullopt;
  const auto right = is_binary(value->op) ? as_ratio(value->args[1]) : std::nullopt;
  if (!right || right->denominator > finest || finest % right->denominator != 0) return std::nullopt;
  const int64_t common = left->denominator * right->denominator;
  if (value->op == Op::mul) return Ratio{left->numerator * right->numerator, common};
  if (value->op == Op::add || value->op == Op::sub || value->op == Op::min || value->op == Op::max) {
    return Ratio{binary(value->op, left->numerator * right->denominator, right->numerator * left->denominator), common};
  }
  const int64_t divisor = right->numerator.as_integer().value_or(0);
  if (value->op != Op::div || divisor <= 0) return std::nullopt;
  return Ratio{left->numerator * right->denominator, left->denominator * divisor};
}

/// Restates one step of integer arithmetic on extents in `index`, which the simplifier understands.
Expr lift(const Expr& node) {
  const bool wide = node->type == DType::i64 || node->type == DType::i32;
  if (!wide && !is_comparison(node->op)) return node;
  if (node->op == Op::cast && is_float(node->args[0]->type))
    return ir::cast(node->type, as_extent(node).value_or(node));
  std::vector<Expr> args;
  bool in_reach = true;
  for (const Expr& arg : node->args) {
    const auto extent = arg->type == DType::boolean ? std::optional(arg) : as_extent(arg);
    if (!extent) return node;
    const int64_t value = extent->as_integer().value_or(0);
    const int64_t limit = node->op == Op::add || node->op == Op::sub ? term_limit : factor_limit;
    in_reach = in_reach && value <= limit && value >= -limit;
    args.push_back(*extent);
  }
  // Files write "to the end" as a minimum with the largest integer.
  for (size_t i = 0; i < 2 && node->op == Op::min && !in_reach; ++i) {
    if (args[i]->bounds.max <= args[1 - i]->bounds.min) return node->args[i];
  }
  if (!in_reach) return node;
  if (args.empty() || node->op == Op::operand || node->op == Op::reduce || node->op == Op::bitcast) return node;
  if (node->op == Op::cast) return ir::cast(node->type, ir::cast(DType::index, args[0]));
  if (node->op == Op::div) return ir::cast(node->type, divide_towards_zero(args[0], args[1]));
  if (node->op == Op::rem) return ir::cast(node->type, args[0] - divide_towards_zero(args[0], args[1]) * args[1]);
  // A shift depends on the width of its type.
  if (node->op == Op::shift_left || node->op == Op::shift_right) return node;
  const Expr result = ir::with_args(node, std::move(args));
  const bool grows = node->op == Op::add || node->op == Op::sub || node->op == Op::mul;
  if (grows && (result->bounds.min < -term_limit || result->bounds.max > term_limit)) return node;
  return ir::cast(node->type, result);
}

/// Writes out the short reductions, such as the product of a shape.
Expr unroll(const Expr& body) {
  return ir::rewrite(body, [](const Expr& node) {
    if (node->op != Op::reduce) return node;
    const auto steps = ir::extent_of(node->args[0]).as_integer();
    if (!steps || *steps > max_expression / node->size) return node;
    const auto combine = static_cast<Op>(node->integer);
    Expr total = ir::constant(node->type, ir::identity_of(combine, node->type));
    for (int64_t i = 0; i < *steps; ++i) {
      const Expr term = ir::substitute(node->args[1], {node->args[0]}, {i});
      total = i == 0 ? term : binary(combine, total, term);
    }
    return total;
  });
}

[[noreturn]] void ask_for(const std::set<std::string>& inputs) {
  std::string names;
  std::string options;
  for (const std::string& name : inputs) {
    names += fmt::format("{}`{}`", names.empty() ? "" : ", ", name);
    options += fmt::format(" --bind {}=FILE", name);
  }
  fail(ErrorKind::unsupported, "a shape depends on the values of the input{} {}: give them with{}",
       inputs.size() > 1 ? "s" : "", names, options);
}

/// `value` as a cast to an integer type of 32 bits or more leaves it, if `index` holds that.
std::optional<Expr> wrapped(const Expr& value, DType type) {
  const int64_t least = is_unsigned(type) ? 0 : INT32_MIN;
  constexpr int64_t span = int64_t{1} << 32;
  if (type == DType::i64 || ir::provably(value >= least && value < least + span)) return value;
  if (type == DType::u64) return ir::provably(value >= 0) ? std::optional(value) : std::nullopt;
  return (value - least) % span + least;
}

/// As `as_extent`, with a boolean as 0 or 1.
std::optional<Expr> as_number(const Expr& value) {
  if (value->type != DType::boolean) return as_extent(value);
  const bool is_real = ir::any_of(value, [](const Expr& node) { return is_float(node->type); });
  return is_real ? std::nullopt : std::optional(ir::select(value, Expr(1), Expr(0)));
}

}  // namespace

std::optional<Expr> as_extent(const Expr& value) {
  if (value->type == DType::index) return value;
  if (!is_integer(value->type)) return std::nullopt;
  if (const auto number = value.as_integer()) return Expr(*number);
  if (value->op != Op::cast || size_of(value->type) < 4) return std::nullopt;
  const Expr& source = value->args[0];
  if (source->type == DType::index) return wrapped(source, value->type);
  const auto ratio = is_float(source->type) ? as_ratio(source) : std::nullopt;
  return ratio ? std::optional(divide_towards_zero(ratio->numerator, ratio->denominator)) : std::nullopt;
}

void KnownValues::catch_up() {
  for (size_t id = facts_.size(); id < graph_.tensors.size(); ++id) {
    const graph::ConstantPtr& constant = graph_.tensors[id].constant;
    facts_.push_back({constant ? Dependence::constants : Dependence::data, -1, constant != nullptr, constant});
    facts_.back().has_data = facts_.back().is_bound = constant != nullptr;
    if (id >= graph_.inputs.size()) continue;
    const std::string& name = graph_.inputs[id].name;
    facts_.back().has_data = is_argument(graph_.tensors[id].shape) && options_.data.contains(name);
    facts_.back().is_bound = facts_.back().has_data && options_.bound.contains(name);
  }
  for (; operators_seen_ < graph_.operators.size(); ++operators_seen_) {
    const graph::Operator& op = graph_.operators[operators_seen_];
    const bool may_be_random = op.inputs.empty();
    Dependence most = Dependence::constants;
    for (const TensorId input : op.inputs) most = std::max(most, facts_[input].dependence);
    if (most == Dependence::constants && (!ir::fixed_extents(graph_[op.output].shape) || has_symbol(op.body))) {
      most = Dependence::shapes;
    }
    const bool random = may_be_random && ir::uses(op.body, graph::random_symbol());
    const bool unknowable = random || op.traits().procedure;
    Fact& fact =
        facts_[op.output] = {unknowable ? Dependence::data : most, static_cast<graph::OperatorId>(operators_seen_)};
    if (fact.dependence != Dependence::data) continue;
    fact.has_data = fact.is_bound = !unknowable && is_argument(graph_[op.output].shape);
    for (const TensorId input : op.inputs) {
      fact.has_data = fact.has_data && facts_[input].has_data;
      fact.is_bound = fact.is_bound && facts_[input].is_bound;
    }
  }
}

Dependence KnownValues::dependence(TensorId tensor) {
  catch_up();
  return facts_[tensor].dependence;
}

void KnownValues::mark_as_shape(TensorId tensor) {
  catch_up();
  facts_[tensor].dependence = std::max(facts_[tensor].dependence, Dependence::shapes);
}

void KnownValues::bind(TensorId input) {
  const auto place = std::ranges::find(graph_.inputs, input, &graph::Port::tensor);
  if (place == graph_.inputs.end()) return;
  graph::Port& port = *place;
  const graph::Tensor& tensor = graph_[input];
  if (!is_argument(tensor.shape)) return;
  const auto found = options_.data.find(port.name);
  if (found == options_.data.end()) {
    facts_[input].lacking = {port.name};
    return;
  }
  graph::Array values(tensor.type, found->second.shape());
  for (int64_t i = 0; i < values.size(); ++i) {
    values.set(i, ir::convert(found->second.at(i), found->second.type(), tensor.type));
  }
  facts_[input].recipe = port.required = graph::make_constant(values);
}

void KnownValues::examine(TensorId tensor) {
  std::vector<TensorId> pending = {tensor};
  while (!pending.empty()) {
    const TensorId id = pending.back();
    if (facts_[id].examined) {
      pending.pop_back();
      continue;
    }
    if (facts_[id].producer < 0) {
      bind(id);
    } else {
      const graph::Operator& op = graph_.operators[facts_[id].producer];
      for (const TensorId input : op.inputs) {
        if (!facts_[input].examined) pending.push_back(input);
      }
      if (pending.back() != id) continue;
      derive(op);
    }
    facts_[id].examined = true;
  }
}

void KnownValues::derive(const graph::Operator& op) {
  if (op.traits().procedure) return;
  const graph::Tensor& output = graph_[op.output];
  const auto extents = ir::fixed_extents(output.shape);
  if (!extents || static_cast<double>(ir::value_of(ir::element_count(output.shape))) + flops(graph_, op) > max_work) {
    return;
  }
  const auto hopeless = [&](TensorId input) {
    return !facts_[input].recipe && !facts_[input].elements && facts_[input].lacking.empty();
  };
  if (std::ranges::none_of(op.inputs, hopeless)) {
    for (const TensorId input : op.inputs) {
      facts_[op.output].lacking.insert(facts_[input].lacking.begin(), facts_[input].lacking.end());
    }
  }
  std::vector<graph::ConstantPtr> inputs;
  for (const TensorId input : op.inputs) inputs.push_back(facts_[input].recipe);
  if (std::ranges::count(inputs, nullptr) == 0 && !has_symbol(op.body)) {
    facts_[op.output].recipe = derive_constant(output.type, *extents, op.body, std::move(inputs));
    return;
  }
  const auto count = short_length(output.shape);
  if (!count) return;
  const Expr body = unroll(op.body);
  std::vector<Expr> elements;
  for (int64_t i = 0; i < *count; ++i) {
    const Expr value = ir::rewrite(ir::at(body, ir::unflatten(i, output.shape)), [&](const Expr& node) {
      return node->op == Op::operand ? element(op.inputs[node->integer], node->args).value_or(node) : lift(node);
    });
    const auto unresolved = [](const Expr& node) { return node->op == Op::operand || node->op == Op::reduce; };
    if (value->size > max_expression || ir::any_of(value, unresolved)) return;
    elements.push_back(ir::simplify(value));
  }
  facts_[op.output].elements = std::move(elements);
  facts_[op.output].lacking.clear();
}

std::optional<Expr> KnownValues::element(TensorId tensor, const ir::Indices& indices) {
  Fact& fact = facts_[tensor];
  const ir::Shape& shape = graph_[tensor].shape;
  if (!fact.recipe && !fact.elements) return std::nullopt;
  const auto position = ir::flatten(indices, shape).as_integer();
  if (!position) return std::nullopt;
  const DType type = arithmetic_type(graph_[tensor].type);
  // Only a side of a select that is not chosen reads outside.
  if (*position < 0 || *position >= ir::value_of(ir::element_count(shape))) return ir::integer(0, type);
  if (fact.elements) return (*fact.elements)[*position];
  if (fact.recipe->body.defined()) fact.recipe = graph::make_constant(materialize(*fact.recipe));
  return ir::constant(type, fact.recipe->stored.at(*position));
}

std::optional<std::vector<Expr>> KnownValues::elements(TensorId tensor) {
  const auto count = short_length(graph_[tensor].shape);
  if (!count) return std::nullopt;
  if (*count == 0) return std::vector<Expr>();
  catch_up();
  examine(tensor);
  Fact& fact = facts_[tensor];
  if (!fact.lacking.empty()) ask_for(fact.lacking);
  if (!fact.recipe) return fact.elements;
  if (fact.recipe->body.defined()) fact.recipe = graph::make_constant(materialize(*fact.recipe));
  std::vector<Expr> values;
  for (int64_t i = 0; i < *count; ++i) {
    values.push_back(ir::constant(arithmetic_type(fact.recipe->type), fact.recipe->stored.at(i)));
  }
  return values;
}

bool KnownValues::is_known(TensorId tensor, bool strictly) {
  catch_up();
  return strictly ? facts_[tensor].is_bound : facts_[tensor].has_data;
}

void KnownValues::roll_back(const graph::Builder::Checkpoint& checkpoint) {
  facts_.resize(std::min(facts_.size(), checkpoint.tensors));
  operators_seen_ = std::min(operators_seen_, checkpoint.operators);
}

ir::Shape KnownValues::extents(TensorId tensor, const Reader& read) {
  Found found;
  return extents(tensor, read, found, 0);
}

const ir::Shape& KnownValues::extents(TensorId tensor, const Reader& read, Found& found, int depth) {
  if (const auto earlier = found.find(tensor); earlier != found.end()) return earlier->second;
  if (const auto known = is_known(tensor) ? elements(tensor) : std::nullopt) {
    ir::Shape list;
    for (const Expr& element : *known) {
      // The device computes what is no integer arithmetic, such as a square root. Equal elements stay equal.
      const auto extent = as_number(element);
      list.push_back(extent ? *extent : read(tensor)[std::ranges::find(*known, element) - known->begin()]);
    }
    return found[tensor] = std::move(list);
  }
  std::optional<ir::Shape> list;
  if (facts_[tensor].producer >= 0 && depth < max_nesting) {
    const graph::Operator op = graph_.operators[facts_[tensor].producer];  // Reading adds operators.
    list = through(op, read, found, depth + 1);
  }
  return found[tensor] = list ? std::move(*list) : read(tensor);
}

/// The result of `op` from its inputs' extents, if it is integer arithmetic on them.
std::optional<ir::Shape> KnownValues::through(const graph::Operator& op, const Reader& read, Found& found, int depth) {
  const auto is_list = [&](TensorId id) {
    const DType type = graph_[id].type;
    return is_argument(graph_[id].shape) && (type == DType::i64 || type == DType::i32 || type == DType::boolean);
  };
  // A remainder or a mask may well be taken of a number that is too large to be read.
  const auto is_foreign = [](const Expr& node) {
    const auto is_operand = [](const Expr& inner) { return inner->op == Op::operand; };
    const auto looks_up = [&](const Expr& index) { return ir::any_of(index, is_operand); };
    return is_float(node->type) || node->op == Op::reduce || (node->op >= Op::bit_and && node->op <= Op::shift_right) ||
           (node->type != DType::index && (node->op == Op::rem || node->op == Op::floor_mod)) ||
           (is_operand(node) && std::ranges::any_of(node->args, looks_up));
  };
  if (!is_list(op.output) || !std::ranges::all_of(op.inputs, is_list) || ir::any_of(op.body, is_foreign)) {
    return std::nullopt;
  }
  const ir::Shape shape = graph_[op.output].shape;
  ir::Shape list;
  for (int64_t i = 0; i < short_length(shape); ++i) {
    const Expr value = ir::rewrite(ir::at(op.body, ir::unflatten(i, shape)), [&](const Expr& node) {
      if (node->op != Op::operand) return lift(node);
      const TensorId input = op.inputs[node->integer];
      const auto position = ir::flatten(node->args, graph_[input].shape).as_integer();
      if (!position || *position < 0 || position >= short_length(graph_[input].shape)) return node;
      const Expr& extent = extents(input, read, found, depth)[*position];
      return node->type == DType::boolean ? ir::not_equal(extent, 0) : ir::cast(node->type, extent);
    });
    const auto extent = value->size <= max_expression ? as_number(ir::simplify(value)) : std::nullopt;
    if (!extent || ir::any_of(*extent, [](const Expr& node) { return node->op == Op::operand; })) return std::nullopt;
    list.push_back(*extent);
  }
  return list;
}

}  // namespace weft::onnx
