#include "simulator/bytecode.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "ir/rewrite.h"
#include "simulator/meanings.h"

namespace weft::simulator {
namespace {

using ir::Expr;
using ir::Op;
using Code = std::vector<Instruction>;

struct Value {
  /// Marks a value that depends on memory, and so lasts for one statement.
  static constexpr int fleeting = std::numeric_limits<int>::max();

  Slot slot = 0;
  int depth = 0;  ///< Of the outermost block in which it can be computed.
};

/// Numbers values, so that each is computed once, and outside the loops that it does not depend on.
class Compiler {
 public:
  Compiler(const ir::Kernel& kernel, const std::vector<int64_t>& symbols)
      : index_(kernel.wide_indices ? DType::i64 : DType::i32) {
    blocks_.emplace_back();
    result_.sites.emplace_back();
    result_.thread = bind(kernel.thread);
    result_.window = new_slot();
    for (size_t i = 0; i < 3; ++i) result_.block[i] = bind(kernel.block[i]);
    for (size_t i = 0; i < symbols.size(); ++i) {
      variables_[kernel.symbols[i]] = number(ir::convert({symbols[i]}, DType::i64, index_).integer);
    }
    for (size_t i = 0; i < kernel.globals.size(); ++i) add_array(kernel.globals[i].buffer, 0, std::ssize(arrays_));
    for (int i = 0; i < std::ssize(kernel.tensor_maps); ++i) add_array(kernel.tensor_maps[i].handle, 0, i);
    for (const auto& [buffer, offset] : kernel.shared) add_array(buffer, length_of(buffer), shared_base + offset);
    compile_block(kernel.body);
    emit({Opcode::exit});
  }

  Bytecode finish() && {
    result_.instructions = std::move(blocks_.front());
    return std::move(result_);
  }

 private:
  static int64_t length_of(const ir::Buffer& buffer) {
    ensure(buffer->shape.size() <= 1, "`{}` is not lowered to one dimension", buffer->name);
    return buffer->shape.empty() ? 1 : ir::value_of(buffer->shape[0]);
  }

  /// The type that the CUDA text computes in.
  DType held(DType type) const { return type == DType::index ? index_ : type; }

  int depth() const { return static_cast<int>(blocks_.size()) - 1; }
  Slot new_slot() { return result_.slot_count++; }

  Slot bind(const Expr& variable) {
    const Slot slot = new_slot();
    if (variable.defined()) variables_[variable] = {slot, depth()};
    return slot;
  }

  Value temporary() {
    if (temporaries_used_ == temporaries_.size()) temporaries_.push_back(new_slot());
    return {temporaries_[temporaries_used_++], Value::fleeting};
  }

  /// The constant with these bits.
  Value number(int64_t bits) {
    const auto [entry, is_new] = constants_.try_emplace(bits, result_.slot_count);
    if (is_new) result_.constants.emplace_back(new_slot(), ir::Scalar{bits});
    return {entry->second, 0};
  }

  int32_t add_array(const ir::Buffer& buffer, int64_t length, int64_t start) {
    result_.arrays.push_back({buffer, length, start});
    return arrays_[buffer.get()] = static_cast<int32_t>(result_.arrays.size()) - 1;
  }

  int32_t array_of(const ir::Buffer& buffer) const {
    const auto found = arrays_.find(buffer.get());
    ensure(found != arrays_.end(), "the kernel does not declare `{}`", buffer->name);
    return found->second;
  }

  void emit(Instruction instruction) {
    instruction.site = site_;
    blocks_.back().push_back(instruction);
  }

  void append(const Code& code) { blocks_.back().insert(blocks_.back().end(), code.begin(), code.end()); }

  Code nested(const std::function<void()>& body) {
    const auto outer_values = statement_values_;
    const int32_t outer_site = site_;
    blocks_.emplace_back();
    body();
    Code code = std::move(blocks_.back());
    blocks_.pop_back();
    statement_values_ = outer_values;
    site_ = outer_site;
    return code;
  }

  void emit_branches(Slot condition, const Code& then, const Code& otherwise) {
    const auto length = [](const Code& code) { return static_cast<int32_t>(code.size()); };
    emit({.opcode = Opcode::skip_unless, .a = condition, .c = length(then) + (otherwise.empty() ? 1 : 2)});
    append(then);
    if (!otherwise.empty()) emit({.opcode = Opcode::skip, .c = length(otherwise) + 1});
    append(otherwise);
  }

  /// An instruction that depends on its operands alone.
  Value compute(Instruction instruction, Value a, Value b = {}, Value c = {}) {
    instruction.type = held(instruction.type);
    instruction.result_type = held(instruction.result_type);
    instruction.a = a.slot;
    instruction.b = b.slot;
    instruction.c = c.slot;
    const int level = std::max({a.depth, b.depth, c.depth});
    if (level == Value::fleeting) {
      instruction.to = temporary().slot;
      emit(instruction);
      return {instruction.to, level};
    }
    const Key key = {
        instruction.opcode, instruction.op, instruction.type, instruction.result_type, a.slot, b.slot, c.slot};
    const auto [entry, is_new] = numbered_.try_emplace(key, result_.slot_count);
    if (is_new) {
      instruction.to = new_slot();
      blocks_[level].push_back(instruction);
    }
    return {entry->second, level};
  }

  Value position(const ir::Indices& indices) { return indices.empty() ? number(0) : value(indices[0]); }

  Value shared_address(const Expr& expr) {
    ensure(expr->buffer->scope == ir::Scope::shared, "the address of `{}` is not a number", expr->buffer->name);
    const Value bytes = compute({Opcode::binary, Op::mul}, position(expr->args), number(size_of(expr->buffer->type)));
    const Value start = number(result_.arrays[array_of(expr->buffer)].start);
    return compute({Opcode::binary, Op::add}, bytes, compute({Opcode::binary, Op::add}, start, {result_.window}));
  }

  Value select(const Expr& expr) {
    const Value condition = value(expr->args[0]);
    std::array<Value, 2> sides;
    std::array<Code, 2> code;
    for (size_t i = 0; i < 2; ++i) code[i] = nested([&] { sides[i] = value(expr->args[i + 1]); });
    if (code[0].empty() && code[1].empty()) return compute({Opcode::select}, condition, sides[0], sides[1]);
    const Value chosen = temporary();
    for (size_t i = 0; i < 2; ++i) code[i].push_back({.opcode = Opcode::move, .to = chosen.slot, .a = sides[i].slot});
    emit_branches(condition.slot, code[0], code[1]);
    return chosen;
  }

  Value call(const Expr& expr) {
    Call call = {find_meaning(expr->name)};
    ensure(call.meaning != nullptr, "the simulator does not know `{}`", expr->name);
    for (const Expr& argument : expr->args) {
      if (argument->op == Op::address && argument->buffer->scope != ir::Scope::shared) {
        call.arguments.push_back({position(argument->args).slot, array_of(argument->buffer)});
      } else {
        call.arguments.push_back({value(argument).slot});
      }
    }
    const Value result = temporary();
    emit({.opcode = Opcode::call, .to = result.slot, .c = static_cast<int32_t>(result_.calls.size())});
    result_.calls.push_back(std::move(call));
    return result;
  }

  Value load(const Expr& expr) {
    const Slot index = position(expr->args).slot;
    const Value result = temporary();
    emit({.opcode = Opcode::load, .to = result.slot, .a = index, .c = array_of(expr->buffer)});
    return result;
  }

  Value variable(const Expr& expr) const {
    const auto found = variables_.find(expr);
    ensure(found != variables_.end(), "the kernel does not bind `{}`", expr->name);
    return found->second;
  }

  Value arithmetic(const Expr& expr) {
    ensure(ir::is_unary(expr->op) || ir::is_binary(expr->op), "a lowered kernel has no `{}`", name_of(expr->op));
    const DType type = expr->args[0]->type;
    const Value left = value(expr->args[0]);
    if (ir::is_unary(expr->op)) return compute({Opcode::unary, expr->op, type}, left);
    return compute({Opcode::binary, expr->op, type}, left, value(expr->args[1]));
  }

  Value evaluate(const Expr& expr) {
    switch (expr->op) {
      case Op::constant: return number(std::bit_cast<int64_t>(expr->value));
      case Op::variable: return variable(expr);
      case Op::load: return load(expr);
      case Op::address: return shared_address(expr);
      case Op::call: return call(expr);
      case Op::select: return select(expr);
      case Op::cast: return compute({Opcode::cast, expr->op, expr->args[0]->type, expr->type}, value(expr->args[0]));
      case Op::bitcast:
        return compute({Opcode::bitcast, expr->op, expr->args[0]->type, expr->type}, value(expr->args[0]));
      default: return arithmetic(expr);
    }
  }

  Value value(const Expr& expr) {
    if (expr->args.empty() || expr->op == Op::variable) return evaluate(expr);
    if (const auto found = statement_values_.find(expr.get()); found != statement_values_.end()) return found->second;
    const Value result = evaluate(expr);
    statement_values_[expr.get()] = result;
    return result;
  }

  Value lasting(const Expr& expr) {
    const Value result = value(expr);
    if (result.depth != Value::fleeting) return result;
    const Slot slot = new_slot();
    emit({.opcode = Opcode::move, .to = slot, .a = result.slot});
    return {slot, depth()};
  }

  void compile_statement(const ir::Let& let) { variables_[let.variable] = lasting(let.value); }
  void compile_statement(const ir::Perform& perform) { call(perform.call); }

  void compile_statement(const ir::Declare& declare) {
    const int64_t length = length_of(declare.buffer);
    emit({.opcode = Opcode::declare, .c = add_array(declare.buffer, length, result_.slot_count)});
    result_.slot_count += static_cast<Slot>(length);
  }

  void compile_statement(const ir::Store& store) {
    const Slot index = position(store.indices).slot;
    emit({.opcode = Opcode::store, .a = index, .b = value(store.value).slot, .c = array_of(store.buffer)});
  }

  void compile_statement(const ir::For& loop) {
    const Value extent = lasting(ir::extent_of(loop.variable));
    const Value is_entered = compute({Opcode::binary, Op::less}, number(0), extent);
    Slot counter = 0;
    Code body = nested([&] {
      counter = bind(loop.variable);
      compile_block(loop.body);
    });
    body.push_back({.opcode = Opcode::repeat, .to = counter, .a = extent.slot, .c = -static_cast<int>(body.size())});
    emit({.opcode = Opcode::move, .to = counter, .a = number(0).slot});
    emit_branches(is_entered.slot, body, {});
  }

  void compile_statement(const ir::If& branch) {
    const Slot condition = value(branch.condition).slot;
    const Code then = nested([&] { compile_block(branch.then); });
    emit_branches(condition, then, nested([&] { compile_block(branch.otherwise); }));
  }

  void compile_block(const ir::Block& block) {
    // A generated statement is blamed on the nearest one around it that a script wrote.
    const int32_t outer_site = site_;
    for (const ir::Statement& statement : block) {
      site_ = statement.source.line == 0 ? outer_site : static_cast<int32_t>(result_.sites.size());
      if (statement.source.line != 0) result_.sites.push_back(statement.source);
      statement_values_.clear();
      temporaries_used_ = 0;
      std::visit([this](const auto& node) { compile_statement(node); }, statement.node);
    }
  }

  using Key = std::tuple<Opcode, Op, DType, DType, Slot, Slot, Slot>;

  DType index_;
  Bytecode result_;
  std::vector<Code> blocks_;  ///< The code so far of each open block, outermost first.
  int32_t site_ = 0;
  std::unordered_map<Expr, Value, ir::ExprHash> variables_;
  std::unordered_map<const ir::BufferInfo*, int32_t> arrays_;
  std::unordered_map<int64_t, Slot> constants_;
  std::map<Key, Slot> numbered_;
  std::map<const ir::Node*, Value> statement_values_;
  std::vector<Slot> temporaries_;
  size_t temporaries_used_ = 0;
};

}  // namespace

Bytecode compile(const ir::Kernel& kernel, const std::vector<int64_t>& symbols) {
  return Compiler(kernel, symbols).finish();
}

}  // namespace weft::simulator
