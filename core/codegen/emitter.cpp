#include "codegen/emitter.h"

#include <cctype>

#include "codegen/analysis.h"
#include "ir/rewrite.h"
#include "ir/simplify.h"
#include "support/hash.h"

namespace weft::codegen {
namespace {

using ir::Expr;
using ir::Op;

constexpr std::string_view scalar_types = R"(typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16, f16, bf16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
)";

/// Lower-case words joined by single underscores, starting with a letter.
std::string sanitise(std::string_view text, size_t limit) {
  std::string name;
  bool gap = false;
  for (const char character : text.substr(0, limit)) {
    const auto byte = static_cast<unsigned char>(character);
    const bool kept = byte < 128 && (name.empty() ? std::isalpha(byte) : std::isalnum(byte)) != 0;
    if (kept && gap) name += '_';
    if (kept) name += static_cast<char>(std::tolower(byte));
    gap = !kept && !name.empty();
  }
  return name.empty() ? "t" : name;
}

}  // namespace

Emitter::Scope::~Scope() {
  for (; emitter_.trail_.size() > mark_; emitter_.trail_.pop_back()) {
    emitter_.bindings_.find(emitter_.trail_.back())->second.pop_back();
  }
}

Emitter::Emitter(const ir::Kernel& kernel, Helpers helpers, DType index, std::string_view library)
    : kernel_(kernel), helpers_(std::move(helpers)), operators_(helpers_, index, library) {}

void Emitter::write(std::string_view text) {
  if (!text.empty()) code_.append(2 * depth_, ' ').append(text);
  code_ += '\n';
}

void Emitter::indented(const Action& body) {
  const Scope scope(*this);
  ++depth_;
  body();
  --depth_;
}

void Emitter::braces(std::string_view head, const Action& body) {
  line("{} {{", head);
  indented(body);
  write("}");
}

void Emitter::branch(const Expr& condition, const Action& then, const Action& otherwise) {
  std::string test;
  {
    // The branches may store to what the condition loaded.
    const Scope scope(*this);
    test = scalar(condition).code;
  }
  line("if ({}) {{", test);
  indented(then);
  if (otherwise) {
    write("} else {");
    indented(otherwise);
  }
  write("}");
}

void Emitter::loop(std::string_view variable, const Text& extent, int64_t unroll, const Action& body) {
  if (unroll > 0) write(unroll_pragma(unroll));
  braces(fmt::format("for ({0} {1} = 0; {1} < {2}; ++{1})", type_name(DType::index), variable,
                     extent.within(Precedence::sum)),
         body);
}

std::string Emitter::fresh_name(std::string_view hint) {
  // The number keeps it apart from keywords, types and helpers too.
  const std::string stem = sanitise(hint, 24);
  return fmt::format("{}_{}", stem, name_counts_[stem]++);
}

void Emitter::bind(const Expr& expr, Binding binding) {
  bindings_[expr].push_back(std::move(binding));
  trail_.push_back(expr);
}

const Emitter::Binding* Emitter::find(const Expr& expr) const {
  const auto found = bindings_.find(expr);
  return found == bindings_.end() || found->second.empty() ? nullptr : &found->second.back();
}

std::string Emitter::name_buffer(const ir::Buffer& buffer) { return buffers_[buffer] = fresh_name(buffer->name); }

const std::string& Emitter::name_of(const ir::Buffer& buffer) const {
  const auto found = buffers_.find(buffer);
  ensure(found != buffers_.end(), "kernel {} uses the undeclared buffer '{}'", kernel_.name, buffer->name);
  return found->second;
}

Text Emitter::define(std::string_view hint, DType type, const Text& value) {
  std::string name = fresh_name(hint);
  line("const {} {} = {};", type_name(type), name, value.code);
  return {std::move(name)};
}

void Emitter::define_index(const Expr& variable, std::string_view hint, std::string_view value) {
  if (!variable.defined() || variable->op != Op::variable) return;
  bind(variable, {define(hint, DType::index, {std::string(value)})});
}

Expr Emitter::expand(const Expr& index) const {
  return ir::simplify(ir::rewrite(index, [&](const Expr& node) {
    const auto found = index_lets_.find(node);
    return found == index_lets_.end() ? node : found->second;
  }));
}

Text Emitter::scalar(const Expr& expr) {
  for (const Expr& common : common_subexpressions(expr, [&](const Expr& node) { return find(node) != nullptr; })) {
    bind(common, {define("t", common->type, text(common))});
  }
  return text(expr);
}

std::string Emitter::element(const ir::Buffer& buffer, const Expr& index) {
  return fmt::format("{}[{}]", name_of(buffer), scalar(index).code);
}

Text Emitter::address(const Expr& node) {
  return {"&" + (node->args.empty() ? name_of(node->buffer) : element(node->buffer, node->args[0])),
          Precedence::prefix};
}

Text Emitter::text(const Expr& expr) {
  if (const Binding* binding = find(expr)) return binding->scalar;
  switch (expr->op) {
    case Op::constant: return operators_.constant(expr);
    case Op::select: return select(expr);
    case Op::address: return address(expr);
    case Op::load:
      ensure(expr->args.size() == 1, "kernel {} has not flattened '{}'", kernel_.name, expr->buffer->name);
      if (holds_bytes(expr->buffer)) {
        return {fmt::format("((const u8*){})[{}] != 0", name_of(expr->buffer), text(expr->args[0]).code),
                Precedence::comparison};
      }
      return {fmt::format("{}[{}]", name_of(expr->buffer), text(expr->args[0]).code)};
    case Op::variable: fail(ErrorKind::internal, "kernel {} uses '{}' outside its scope", kernel_.name, expr->name);
    case Op::operand:
    case Op::reduce: fail(ErrorKind::internal, "kernel {} still has a '{}'", kernel_.name, ir::name_of(expr->op));
    default: break;
  }
  std::vector<Text> operands;
  operands.reserve(expr->args.size());
  for (const Expr& argument : expr->args) operands.push_back(text(argument));
  return expr->op == Op::call ? intrinsic(expr, operands) : operators_.apply(expr, operands);
}

Text Emitter::select(const Expr& expr) {
  const Text condition = text(expr->args[0]);
  std::array<Text, 2> values;
  std::array<std::string, 2> lines;
  for (size_t side = 0; side < 2; ++side) {
    code_.swap(lines[side]);
    indented([&] { values[side] = scalar(expr->args[side + 1]); });
    code_.swap(lines[side]);
  }
  if (lines[0].empty() && lines[1].empty()) {
    const Text choice = conditional_text(condition, values[0], values[1]);
    // Between two literals it would be an `int`, and might overflow in what follows.
    return expr->type == DType::index ? call_text(type_name(expr->type), {choice}) : choice;
  }
  const std::string name = fresh_name("t");
  line("{} {};", type_name(expr->type), name);
  for (size_t side = 0; side < 2; ++side) {
    write(side == 0 ? fmt::format("if ({}) {{", condition.code) : "} else {");
    code_ += lines[side];
    line("  {} = {};", name, values[side].code);
  }
  write("}");
  return {name};
}

void Emitter::block(const ir::Block& statements) {
  for (const ir::Statement& each : statements) statement(each);
}

void Emitter::statement(const ir::Statement& statement) {
  std::visit([this](const auto& node) { this->emit(node); }, statement.node);
}

void Emitter::emit(const ir::Let& let) {
  Text value;
  {
    const Scope scope(*this);
    value = scalar(let.value);
  }
  bind(let.variable, {define(let.variable->name, let.variable->type, value)});
  if (let.variable->type == DType::index) index_lets_[let.variable] = expand(let.value);
}

void Emitter::emit(const ir::Declare& declare) {
  const ir::Buffer& buffer = declare.buffer;
  line("{}{} {}[{}];", is_code(buffer->type) ? "alignas(16) " : "", type_name(buffer->type), name_buffer(buffer),
       std::max<int64_t>(1, buffer->shape.at(0)->bounds.max));
}

void Emitter::emit(const ir::Store& store) {
  ensure(store.indices.size() == 1, "kernel {} has not flattened '{}'", kernel_.name, store.buffer->name);
  const Scope scope(*this);
  const Text value = scalar(store.value);
  line("{} = {};", element(store.buffer, store.indices[0]), value.code);
}

void Emitter::emit(const ir::For& loop) {
  const Expr& extent = ir::extent_of(loop.variable);
  if (extent->bounds.max < 1) return;
  if (loop.kind == ir::Loop::vector) {
    vector_loop(loop);
    return;
  }
  if (extent.as_integer() == 1) {
    const Scope scope(*this);
    bind(loop.variable, {define(loop.variable->name, DType::index, {"0"})});
    block(loop.body);
    return;
  }
  Text limit;
  {
    const Scope scope(*this);
    limit = scalar(extent);
  }
  if (!is_pure(extent)) limit = define("extent", DType::index, limit);
  const std::string name = fresh_name(loop.variable->name);
  this->loop(name, limit, loop.kind == ir::Loop::unrolled ? extent->bounds.max : serial_unroll(loop), [&] {
    bind(loop.variable, {{name}});
    block(loop.body);
  });
}

void Emitter::emit(const ir::If& choice) {
  const Action otherwise = [&] { block(choice.otherwise); };
  branch(
      choice.condition, [&] { block(choice.then); }, choice.otherwise.empty() ? Action() : otherwise);
}

void Emitter::emit(const ir::Perform& perform) {
  const Scope scope(*this);
  if (const Text call = scalar(perform.call); !call.code.empty()) line("{};", call.code);
}

void Emitter::body() {
  for (const ir::SharedBuffer& shared : kernel_.shared) {
    line("{0}* const {1} = ({0}*)(shared + {2});", type_name(shared.buffer->type), name_buffer(shared.buffer),
         shared.offset);
  }
  block(kernel_.body);
}

Source Emitter::finish(std::string_view qualifiers) const {
  std::string text = fmt::format("{}#define HELPER {}\n\n{}{}", scalar_types, qualifiers, helpers_.text(), code_);
  std::string entry = fmt::format("{}_{:016x}", sanitise(kernel_.name, 64), hash64(text));
  constexpr std::string_view placeholder = "ENTRY";
  text.replace(text.rfind(placeholder), placeholder.size(), entry);
  return {std::move(text), std::move(entry)};
}

}  // namespace weft::codegen
