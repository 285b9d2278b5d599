#include "runtime/shapes.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "runtime/error.h"

namespace weft::runtime {
namespace {

using std::to_string;

int64_t divide_down(int64_t left, int64_t right) {
  if (right == 0) return 0;
  return left / right - (left % right != 0 && (left < 0) != (right < 0) ? 1 : 0);
}

/// Sizes that come from data may be absurd. They stay large, and so fail the limit on memory.
int64_t saturated(__int128 value) {
  constexpr int64_t most = int64_t{1} << 62;
  return static_cast<int64_t>(std::clamp<__int128>(value, -most, most));
}

int64_t apply(Operation operation, int64_t first, int64_t second, int64_t third) {
  switch (operation) {
    case Operation::add: return saturated(__int128{first} + second);
    case Operation::sub: return saturated(__int128{first} - second);
    case Operation::mul: return saturated(__int128{first} * second);
    case Operation::div: return divide_down(first, second);
    case Operation::mod: return second == 0 ? 0 : first - divide_down(first, second) * second;
    case Operation::min: return std::min(first, second);
    case Operation::max: return std::max(first, second);
    case Operation::equal: return first == second ? 1 : 0;
    case Operation::less: return first < second ? 1 : 0;
    case Operation::select: return first != 0 ? second : third;
    default: throw Error(Status::internal, "the plan holds an unknown operation");
  }
}

std::string shape_text(std::span<const int64_t> shape) {
  std::string text;
  for (const int64_t extent : shape) text += (text.empty() ? "" : ", ") + to_string(extent);
  return "[" + text + "]";
}

std::string title(const char* side, const Port& port) { return side + (" '" + port.name + "'"); }

void check_count(const char* side, size_t given, size_t wanted) {
  if (given == wanted) return;
  throw Error(Status::invalid_argument, "the model has " + to_string(wanted) + " " + side + (wanted == 1 ? "" : "s") +
                                            ", but the call has " + to_string(given));
}

void check_type(const char* side, const Port& port, const TensorRef& tensor) {
  if (tensor.type == port.type) return;
  throw Error(Status::wrong_type, title(side, port) + " has type " + std::string(name_of(tensor.type)) +
                                      ", but the model has " + std::string(name_of(port.type)));
}

std::vector<std::vector<ExprId>> find_dependents(const Plan& plan) {
  std::vector<std::vector<ExprId>> dependents(plan.symbols.size());
  std::vector<std::vector<int64_t>> used(plan.expressions.size());
  for (size_t id = 0; id < used.size(); ++id) {
    const auto& [operation, value, arguments] = plan.expressions[id];
    if (operation == Operation::symbol) used[id] = {value};
    for (size_t i = 0; i < arguments.size() && operation > Operation::symbol; ++i) {
      std::vector<int64_t> both;
      std::ranges::set_union(used[id], used[arguments[i]], std::back_inserter(both));
      used[id] = std::move(both);
    }
    for (const int64_t symbol : used[id]) dependents[symbol].push_back(static_cast<ExprId>(id));
  }
  return dependents;
}

bool allows(const Symbol& symbol, int64_t value) { return value >= symbol.min && value <= symbol.max; }

}  // namespace

std::string outside_range(const Symbol& symbol, int64_t value) {
  return "'" + symbol.name + "' is " + to_string(value) + ", outside its range " + to_string(symbol.min) + ".." +
         to_string(symbol.max);
}

Shapes::Shapes(const Plan& plan, size_t variant)
    : plan_(&plan), symbols_(plan.variants.at(variant).point), given_(symbols_), values_(plan.expressions.size()) {
  evaluate();
}

void Shapes::evaluate(size_t id) {
  const auto& [operation, value, arguments] = plan_->expressions[id];
  if (operation == Operation::constant) {
    values_[id] = value;
  } else if (operation == Operation::symbol) {
    values_[id] = symbols_[value];
  } else {
    values_[id] = apply(operation, values_[arguments[0]], values_[arguments[1]], values_[arguments[2]]);
  }
}

void Shapes::evaluate() {
  for (size_t id = 0; id < values_.size(); ++id) evaluate(id);
}

void Shapes::assign(int32_t symbol, int64_t value) {
  if (dependents_.empty()) dependents_ = find_dependents(*plan_);
  if (symbols_[symbol] == value) return;
  symbols_[symbol] = value;
  for (const ExprId id : dependents_[symbol]) evaluate(id);
}

void Shapes::require(ExprId condition, const std::string& message) const {
  if (values_[condition] != 0) return;
  const std::vector<std::vector<ExprId>> dependents = find_dependents(*plan_);
  std::string point;
  for (size_t i = 0; i < symbols_.size(); ++i) {
    if (plan_->symbols[i].giver != Giver::caller && !std::ranges::binary_search(dependents[i], condition)) continue;
    point += (point.empty() ? " (" : ", ") + plan_->symbols[i].name + " = " + to_string(symbols_[i]);
  }
  throw Error(Status::wrong_shape, message + point + (point.empty() ? "" : ")"));
}

void Shapes::set_symbols(std::span<const int64_t> symbols) {
  check_count("symbol", symbols.size(), symbols_.size());
  for (size_t i = 0; i < symbols.size(); ++i) {
    const Symbol& symbol = plan_->symbols[i];
    if (!allows(symbol, symbols[i])) throw Error(Status::wrong_shape, outside_range(symbol, symbols[i]));
  }
  if (!std::equal(symbols.begin(), symbols.end(), symbols_.begin())) {
    std::copy(symbols.begin(), symbols.end(), symbols_.begin());
    evaluate();
  }
  for (const Requirement& requirement : plan_->requirements) require(requirement.condition, requirement.message);
}

void Shapes::set_inputs(std::span<const TensorRef> inputs) {
  check_count("input", inputs.size(), plan_->inputs.size());
  // Backwards, so that a symbol takes its first value, and a later one that differs is the mistake.
  for (size_t i = inputs.size(); i-- > 0;) {
    const Port& port = plan_->inputs[i];
    const std::span<const int64_t> shape = inputs[i].shape;
    check_type("input", port, inputs[i]);
    if (shape.size() != port.shape.size()) check_extents("input", port, inputs[i]);
    for (size_t axis = shape.size(); axis-- > 0;) {
      const Expression& extent = plan_->expressions[port.shape[axis]];
      if (extent.operation != Operation::symbol) continue;
      if (const Symbol& symbol = plan_->symbols[extent.value]; !allows(symbol, shape[axis])) {
        throw Error(Status::wrong_shape, title("input", port) + " has shape " + shape_text(shape) + ", so " +
                                             outside_range(symbol, shape[axis]));
      }
      given_[extent.value] = shape[axis];
    }
  }
  set_symbols(given_);
  for (size_t i = 0; i < inputs.size(); ++i) check_extents("input", plan_->inputs[i], inputs[i]);
}

void Shapes::check_outputs(std::span<const TensorRef> outputs) const {
  check_count("output", outputs.size(), plan_->outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    check_type("output", plan_->outputs[i], outputs[i]);
    if (!plan_->outputs[i].found) check_output(i, outputs[i]);
  }
}

void Shapes::check_output(size_t number, const TensorRef& tensor) const {
  check_extents("output", plan_->outputs[number], tensor);
}

void Shapes::check_extents(const char* side, const Port& port, const TensorRef& tensor) const {
  const auto agrees = [&](ExprId wanted, int64_t given) { return values_[wanted] == given; };
  if (std::equal(port.shape.begin(), port.shape.end(), tensor.shape.begin(), tensor.shape.end(), agrees)) return;
  std::string wanted = describe(port);
  if (const std::string here = shape_text(shape(port)); tensor.shape.size() == port.shape.size() && here != wanted) {
    wanted += ", which here is " + here;
  }
  throw Error(Status::wrong_shape,
              title(side, port) + " has shape " + shape_text(tensor.shape) + ", but the model has " + wanted);
}

std::vector<int64_t> Shapes::shape(const Port& port) const {
  std::vector<int64_t> extents;
  for (const ExprId extent : port.shape) extents.push_back(values_[extent]);
  return extents;
}

int64_t Shapes::bytes(const Port& port) const {
  int64_t bytes = size_of(port.type);
  for (const ExprId extent : port.shape) bytes *= values_[extent];
  return bytes;
}

std::string Shapes::describe(const Port& port) const {
  std::string text;
  for (const ExprId id : port.shape) {
    const Expression& extent = plan_->expressions[id];
    if (!text.empty()) text += ", ";
    if (extent.operation == Operation::constant) {
      text += to_string(extent.value);
    } else {
      const bool given = extent.operation == Operation::symbol && plan_->symbols[extent.value].giver == Giver::caller;
      text += given ? plan_->symbols[extent.value].name : "?";
    }
  }
  return "[" + text + "]";
}

size_t Shapes::variant() const {
  const auto work = [&](const std::vector<int64_t>& sizes) {
    double product = 1;
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (plan_->symbols[i].giver == Giver::caller) product *= static_cast<double>(std::max<int64_t>(sizes[i], 1));
    }
    return product;
  };
  // A schedule loses little on less work than it was tuned for, and may need a whole wave more for slightly more.
  const auto distance = [&](const Variant& variant) {
    const double spare = work(variant.point) - work(symbols_);
    return std::pair(spare < 0, std::abs(spare));
  };
  const auto nearer = [&](const Variant& x, const Variant& y) { return distance(x) < distance(y); };
  const std::vector<Variant>& variants = plan_->variants;
  return static_cast<size_t>(std::min_element(variants.begin(), variants.end(), nearer) - variants.begin());
}

}  // namespace weft::runtime
