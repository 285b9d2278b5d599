#include "ir/print.h"

#include <fmt/core.h>

#include <cmath>
#include <unordered_map>

#include "ir/kernel.h"

namespace weft::ir {
namespace {

struct Infix {
  std::string_view text;
  int precedence = 0;  ///< 0 if the operation is written as a call.
};

constexpr int prefix_precedence = 11;

Infix infix_of(Op op) {
  switch (op) {
    case Op::logical_or: return {"or", 2};
    case Op::logical_and: return {"and", 3};
    case Op::equal: return {"==", 4};
    case Op::not_equal: return {"!=", 4};
    case Op::less: return {"<", 4};
    case Op::less_equal: return {"<=", 4};
    case Op::bit_or: return {"|", 5};
    case Op::bit_xor: return {"^", 6};
    case Op::bit_and: return {"&", 7};
    case Op::shift_left: return {"<<", 8};
    case Op::shift_right: return {">>", 8};
    case Op::add: return {"+", 9};
    case Op::sub: return {"-", 9};
    case Op::mul: return {"*", 10};
    case Op::div:
    case Op::floor_div: return {"/", 10};
    case Op::rem:
    case Op::floor_mod: return {"%", 10};
    default: return {};
  }
}

std::string literal(const Node& node) {
  if (node.type == DType::boolean) return node.value.integer != 0 ? "true" : "false";
  if (node.type == DType::u64) return std::to_string(static_cast<uint64_t>(node.value.integer));
  if (!is_float(node.type)) return std::to_string(node.value.integer);
  if (std::isinf(node.value.real)) return node.value.real > 0 ? "infinity" : "-infinity";
  const std::string text = node.type == DType::f64 ? fmt::format("{}", node.value.real)
                                                   : fmt::format("{}", static_cast<float>(node.value.real));
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

class Printer {
 public:
  std::string expression(const Expr& expr, int context = 0) {
    const std::vector<Expr>& args = expr->args;
    const auto bracket = [&](int precedence, const std::string& text) {
      return precedence < context ? "(" + text + ")" : text;
    };
    if (const Infix infix = infix_of(expr->op); infix.precedence > 0) {
      const std::string left = expression(args[0], infix.precedence);
      return bracket(infix.precedence,
                     fmt::format("{} {} {}", left, infix.text, expression(args[1], infix.precedence + 1)));
    }
    switch (expr->op) {
      case Op::constant: return literal(*expr.get());
      case Op::variable: return expr->integer > 0 ? name(expr->integer, expr->name) : expr->name;
      case Op::operand: return fmt::format("${}[{}]", expr->integer, list(args));
      case Op::load: return element(expr->buffer, args);
      case Op::address: return args.empty() ? name(expr->buffer) : "&" + element(expr->buffer, args);
      case Op::reduce: {
        const std::string range = expression(args[0] < extent_of(args[0]));
        return fmt::format("reduce_{}({}: {})", name_of(static_cast<Op>(expr->integer)), range, expression(args[1]));
      }
      case Op::call: return fmt::format("{}({})", expr->name, list(args));
      case Op::select: {
        const std::string condition = expression(args[0], 2);
        const std::string yes = expression(args[1], 2);
        return bracket(1, fmt::format("{} ? {} : {}", condition, yes, expression(args[2], 1)));
      }
      case Op::cast: return fmt::format("{}({})", name_of(expr->type), list(args));
      case Op::bitcast: return fmt::format("bitcast({}, {})", name_of(expr->type), list(args));
      case Op::neg: return "-" + expression(args[0], prefix_precedence);
      case Op::logical_not: return bracket(3, "not " + expression(args[0], prefix_precedence));
      default: return fmt::format("{}({})", name_of(expr->op), list(args));
    }
  }

  std::string list(const std::vector<Expr>& exprs) {
    std::string text;
    for (const Expr& expr : exprs) text += (text.empty() ? "" : ", ") + expression(expr);
    return text;
  }

  std::string kernel(const Kernel& kernel) {
    line("kernel " + kernel.name + " {");
    ++depth_;
    for (const GlobalBuffer& global : kernel.globals) {
      const char* access = global.constant ? "constant " : "in ";
      line((global.written ? "out " : access) + declaration(global.buffer));
    }
    for (const TensorMap& map : kernel.tensor_maps) {
      line(fmt::format("let {} = {}_map({}, extents [{}], strides [{}], box [{}], swizzle {})", name(map.handle),
                       map.im2col ? "im2col" : "tiled", name(map.source), list(map.extents), list(map.strides),
                       list({map.box.begin(), map.box.end()}), map.swizzle));
    }
    line(fmt::format("launch grid({}) block({}){}", list({kernel.grid.begin(), kernel.grid.end()}), kernel.threads,
                     kernel.cluster > 1 ? fmt::format(" cluster({})", kernel.cluster) : ""));
    for (const SharedBuffer& shared : kernel.shared) {
      line(fmt::format("shared {} at {}", declaration(shared.buffer), shared.offset));
    }
    --depth_;
    block(kernel.body);
    line("}");
    return text_;
  }

 private:
  /// Tells apart things that were given one name.
  const std::string& name(int64_t serial, const std::string& wanted) {
    const auto [entry, added] = names_.try_emplace(serial, wanted);
    if (added && counts_[wanted]++ > 0) entry->second += "_" + std::to_string(counts_[wanted]);
    return entry->second;
  }

  const std::string& name(const Buffer& buffer) { return name(buffer->serial, buffer->name); }

  std::string element(const Buffer& buffer, const Indices& indices) { return name(buffer) + "[" + list(indices) + "]"; }

  std::string declaration(const Buffer& buffer) {
    return fmt::format("{}: {}[{}]", name(buffer), name_of(buffer->type), list(buffer->shape));
  }

  void line(const std::string& text) { text_ += std::string(2 * depth_, ' ') + text + "\n"; }

  void block(const Block& statements) {
    ++depth_;
    for (const Statement& next : statements) std::visit([&](const auto& node) { statement(node); }, next.node);
    --depth_;
  }

  void statement(const Let& let) { line(fmt::format("let {} = {}", expression(let.variable), expression(let.value))); }
  void statement(const Declare& declare) { line("register " + declaration(declare.buffer)); }
  void statement(const Store& store) { line(element(store.buffer, store.indices) + " = " + expression(store.value)); }
  void statement(const Perform& perform) { line(expression(perform.call)); }

  void statement(const For& loop) {
    constexpr std::array<std::string_view, 3> ranges = {"range", "unroll", "vector"};
    line(fmt::format("for {} in {}({}) {{", expression(loop.variable), ranges[static_cast<size_t>(loop.kind)],
                     expression(extent_of(loop.variable))));
    block(loop.body);
    line("}");
  }

  void statement(const If& branch) {
    line("if " + expression(branch.condition) + " {");
    block(branch.then);
    if (!branch.otherwise.empty()) {
      line("} else {");
      block(branch.otherwise);
    }
    line("}");
  }

  std::unordered_map<int64_t, std::string> names_;
  std::unordered_map<std::string, int> counts_;
  std::string text_;
  size_t depth_ = 0;
};

}  // namespace

std::string to_string(const Expr& expr) { return Printer().expression(expr); }
std::string to_string(const Shape& shape) { return "[" + Printer().list(shape) + "]"; }
std::string to_string(const Kernel& kernel) { return Printer().kernel(kernel); }

}  // namespace weft::ir
