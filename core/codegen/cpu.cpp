#include <algorithm>
#include <bit>

#include "codegen/vector_loop.h"
#include "ir/rewrite.h"

namespace weft::codegen {
namespace {

using ir::Expr;
using ir::Op;

constexpr std::string_view library = "__builtin_";

/// The element of the vector that holds `expr`: an index takes 32 bits where they are enough.
DType lane_type(const Expr& expr) {
  if (expr->type != DType::index) return expr->type;
  const bool fits = expr->bounds.min >= std::numeric_limits<int32_t>::min() &&
                    expr->bounds.max <= std::numeric_limits<int32_t>::max();
  return fits ? DType::i32 : DType::i64;
}

/// Whether a vector of it fills one register exactly.
bool is_word(const Expr& expr) { return expr->type == DType::boolean || size_of(lane_type(expr)) == 4; }

bool is_dot_product(const Expr& call) { return call->name.starts_with("dot_"); }

bool has_vector_form(const Expr& node) {
  if (node->op == Op::variable || node->args.empty()) return false;
  const Expr& operand = node->args[0];
  if (node->op == Op::cast) {
    const bool saturates = is_float(operand->type) && is_integer(node->type);
    return (!saturates || is_code(node->type)) && size_of(lane_type(operand)) <= 4 && size_of(lane_type(node)) <= 4;
  }
  if (node->op == Op::call) return is_dot_product(node);
  if (node->op >= Op::bit_and && node->op <= Op::bit_xor && is_code(node->type)) return true;
  if (!is_word(node) || !std::ranges::all_of(node->args, is_word)) return false;
  switch (node->op) {
    case Op::select:
    case Op::logical_and:
    case Op::logical_or:
    case Op::logical_not: return true;
    case Op::div:
    case Op::round:
    case Op::exp:
    case Op::log:
    case Op::sin:
    case Op::cos:
    case Op::erf:
    case Op::tanh: return operand->type == DType::f32;
    case Op::shift_right: return operand->type == DType::u32;
    case Op::bitcast:
    case Op::add:
    case Op::sub:
    case Op::mul:
    case Op::min:
    case Op::max:
    case Op::neg:
    case Op::abs:
    case Op::bit_and:
    case Op::bit_or:
    case Op::bit_xor:
    case Op::bit_not: return operand->type != DType::boolean;
    default: return ir::is_comparison(node->op) && operand->type != DType::boolean;
  }
}

/// Lanes are the vector extensions of GCC and Clang, at most one register of 32-bit elements wide.
class CpuVectorLoop final : public VectorLoop {
 public:
  CpuVectorLoop(Emitter& emitter, int lanes)
      : VectorLoop(emitter, lanes), operators_(emitter.helpers(), DType::i32, library, lanes) {}

 private:
  Type type_of(const Expr& value) const { return {lane_type(value), lanes()}; }

  std::string declaration(const Expr& value, std::string_view name) override {
    return fmt::format("{} {}", emitter().helpers().type(type_of(value)), name);
  }

  bool has_masks() const override { return true; }
  bool is_vector_operation(const Expr& node) const override { return has_vector_form(node); }
  bool moves_run(const ir::Buffer& buffer, const Expr& /*start*/) const override {
    return buffer->type != DType::index;
  }

  Text helper(std::string_view name, DType element, const std::vector<Text>& arguments) {
    return call_text(emitter().helpers().function(name, {element, lanes()}), arguments);
  }

  Text place(const ir::Buffer& buffer, const Expr& start) { return {"&" + emitter().element(buffer, start)}; }

  Text lane_numbers() {
    std::string numbers = "0";
    for (int i = 1; i < lanes(); ++i) numbers += fmt::format(", {}", i);
    return {fmt::format("{}{{{}}}", emitter().helpers().type(type_of(lane())), numbers)};
  }

  std::optional<Text> as_expression(const Expr& value, const Guard& guard) override {
    if (is_uniform(value, guard)) return helper("broadcast", lane_type(value), {emitter().scalar(value)});
    if (value == lane()) return lane_numbers();
    if (const Emitter::Binding* known = emitter().find(value)) return Text{known->lanes};
    if (needs_control(value, guard)) return std::nullopt;
    if (value->op == Op::load) {
      const std::optional<Expr> start = vector_start(value->buffer, value->args[0]);
      if (!start) return std::nullopt;
      return helper("load", value->type, {place(value->buffer, *start)});
    }
    if (!has_vector_form(value)) return std::nullopt;
    const bool quantises = rounds_to_byte(value);
    std::vector<Text> operands;
    for (const Expr& argument : quantises ? value->args[0]->args : value->args) {
      const std::optional<Text> text = as_expression(argument, guard);
      operands.push_back(text ? *text : Text{named(argument, guard)});
    }
    if (quantises) return helper("quantise", value->type, operands);
    if (value->op == Op::call) return helper(value->name, value->type, operands);
    return value->op == Op::select ? conditional_text(operands[0], operands[1], operands[2])
                                   : operators_.apply(value, operands);
  }

  Text operand(const Expr& value) {
    const std::optional<Text> text = expression(value, {});
    return text ? *text : Text{named(value, {})};
  }

  /// Whether `value` adds a product to a sum in registers, and the processor can do that in place.
  bool is_accumulation(const ir::Buffer& buffer, const Expr& value) const {
    return buffer->scope == ir::Scope::registers && value->op == Op::add && value->args[0]->buffer == buffer &&
           value->args[1]->op == Op::mul && lanes() >= 4 && emitter().helpers().has("accumulate", type_of(value));
  }

  void store_run(const ir::Buffer& buffer, const Expr& start, const Expr& value) override {
    const auto accumulation = [&] {
      const std::vector<Expr>& factors = value->args[1]->args;
      return helper("accumulate", value->type, {operand(value->args[0]), operand(factors[0]), operand(factors[1])});
    };
    const Text stored = is_accumulation(buffer, value) ? accumulation() : operand(value);
    emitter().line("{};", helper("store", buffer->type, {place(buffer, start), stored}).code);
  }

  Operators operators_;
};

std::vector<std::string_view> features_of(const Target& target) {
  if (target.vnni != 0) return {"x86_v3", "x86_v4", "vnni"};
  if (target.architecture == "avx512") return {"x86_v3", "x86_v4"};
  if (target.architecture == "avx2") return {"x86_v3"};
  return {};
}

class CpuEmitter final : public Emitter {
 public:
  CpuEmitter(const ir::Kernel& kernel, const Target& target)
      : Emitter(kernel, Helpers("cpu.inc", features_of(target)), DType::i64, library),
        lanes_(target.vector_bytes / size_of(DType::f32)) {}

  Source source() {
    // Compilers heed `restrict` only on parameters, hence two functions.
    std::string parameters;
    std::string arguments;
    for (size_t i = 0; i < kernel().globals.size(); ++i) {
      const ir::GlobalBuffer& global = kernel().globals[i];
      const std::string pointer = fmt::format("{}{}*", global.written ? "" : "const ", type_name(global.buffer->type));
      parameters += fmt::format("\n    {} __restrict {},", pointer, name_buffer(global.buffer));
      arguments += fmt::format("({})globals[{}], ", pointer, i);
    }
    braces(fmt::format("static void run({}\n    const i64* symbols, u8* __restrict shared, i64 begin, i64 end)",
                       parameters),
           [&] { blocks(); });
    line("");
    braces("extern \"C\" void ENTRY(void* const* globals, const i64* symbols, void* shared, i64 begin, i64 end)",
           [&] { line("run({}symbols, (u8*)shared, begin, end);", arguments); });
    return finish("static inline __attribute__((always_inline))");
  }

 private:
  void blocks() {
    const ir::Kernel& kernel = this->kernel();
    for (size_t i = 0; i < kernel.symbols.size(); ++i) {
      define_index(kernel.symbols[i], "extent", fmt::format("symbols[{}]", i));
    }
    braces("for (i64 task = begin; task < end; ++task)", [&] {
      const Expr task = ir::variable("task", DType::index, {.min = 0});
      bind(task, {{"task"}});
      Expr rest = task;
      for (size_t i = 0; i < kernel.block.size(); ++i) {
        // An empty grid has no task, so its extents may be taken as positive.
        const Expr extent = ir::maximum(kernel.grid[i], 1);
        define_index(kernel.block[i], "block", scalar(rest % extent).code);
        rest = rest / extent;
      }
      define_index(kernel.thread, "thread", "0");
      body();
    });
  }

  std::string unroll_pragma(int64_t count) const override { return fmt::format("#pragma GCC unroll {}", count); }
  int64_t serial_unroll(const ir::For& /*loop*/) const override { return 0; }

  /// Whole registers first, and then ever narrower vectors for the rest.
  void vector_loop(const ir::For& loop) override {
    const int64_t extent = ir::value_of(ir::extent_of(loop.variable));
    int64_t done = 0;
    if (const int64_t count = extent / lanes_; count > 1) {
      const Expr part = ir::range_variable("part", count);
      const std::string name = fresh_name("part");
      this->loop(name, {std::to_string(count)}, count, [&] {
        bind(part, {{name}});
        CpuVectorLoop(*this, static_cast<int>(lanes_)).emit(loop, part * lanes_);
      });
      done = count * lanes_;
    }
    while (done < extent) {
      const auto lanes = static_cast<int>(std::bit_floor(static_cast<uint64_t>(extent - done)));
      CpuVectorLoop(*this, lanes).emit(loop, done);
      done += lanes;
    }
  }

  Text intrinsic(const Expr& call, const std::vector<Text>& arguments) override {
    if (call->name == "wait_for_inputs" || call->name == "launch_next") return {};
    if (call->name == "exp2") return call_text("__builtin_exp2f", arguments);
    if (is_dot_product(call)) return call_text(helpers().function(call->name, {call->type}), arguments);
    if (call->name == "load_word")
      return call_text(helpers().function("load", {call->type}),
                       {{"(const u32*)" + arguments[0].within(Precedence::prefix)}});
    if (call->name == "prefetch") return call_text("__builtin_prefetch", arguments);
    fail(ErrorKind::unsupported, "the CPU has no intrinsic '{}'", call->name);
  }

  int64_t lanes_;
};

}  // namespace

Source emit_cpu(const ir::Kernel& kernel, const Target& target) { return CpuEmitter(kernel, target).source(); }

bool needs_vnni(const Source& source) { return source.text.find("\"vpdpbusd ") != std::string::npos; }

}  // namespace weft::codegen
