#include <algorithm>

#include "codegen/vector_loop.h"
#include "ir/intrinsics.h"
#include "ir/mailboxes.h"
#include "ir/rewrite.h"
#include "ir/simplify.h"
#include "ir/statistic.h"

namespace weft::codegen {
namespace {

using ir::Expr;
using ir::Op;

constexpr int widest_access = 16;

int64_t offset_of(const ir::Kernel& kernel, const ir::Buffer& buffer) {
  const auto found = std::ranges::find(kernel.shared, buffer, &ir::SharedBuffer::buffer);
  return found == kernel.shared.end() ? 0 : found->offset;
}

/// A kernel that stores only floats of 16 bits or fewer may use functions that are as accurate as those, and much
/// cheaper. So may one that multiplies such floats. A statistic only sums up such floats, and so does not count.
std::vector<std::string_view> features_of(const ir::Kernel& kernel, const Target& target) {
  const auto is_long = [mailboxes = ir::mailboxes_of(kernel)](const ir::GlobalBuffer& global) {
    return global.written && !is_only_stored(global.buffer->type) && global.buffer->name != ir::statistic_name &&
           !mailboxes.contains(global.buffer);
  };
  std::vector<std::string_view> features;
  if (std::ranges::none_of(kernel.globals, is_long)) features.emplace_back("short_results");
  if (ir::calls(kernel.body, "wgmma") || ir::calls(kernel.body, "mma")) features.emplace_back("short_operands");
  if (target.has_fp8()) features.emplace_back("fp8");
  return features;
}

/// The i8 or u8 that `node` converts to i32 or f32. Undefined for any other node.
Expr widened_byte(const Expr& node) {
  if (node->op != Op::cast || (node->type != DType::i32 && node->type != DType::f32)) return {};
  const Expr& operand = node->args[0];
  if (operand->type == DType::i32) return widened_byte(operand);
  return is_code(operand->type) && is_integer(operand->type) ? operand : Expr();
}

/// Lanes are arrays, which unrolling turns into registers. Only accesses, roundings to 16 or 8 bits and conversions of
/// bytes are vectors.
class CudaVectorLoop final : public VectorLoop {
 public:
  CudaVectorLoop(Emitter& emitter, const ir::Kernel& kernel, int lanes) : VectorLoop(emitter, lanes), kernel_(kernel) {}

 private:
  std::string declaration(const Expr& value, std::string_view name) override {
    return fmt::format("alignas({}) {} {}[{}]", widest_access, emitter().type_name(value->type), name, lanes());
  }

  bool has_masks() const override { return false; }

  bool is_vector_operation(const Expr& node) const override {
    if (widened_byte(node).defined()) return lanes() % 4 == 0;
    if (node->op != Op::cast || node->args[0]->type != DType::f32) return false;
    return (is_half(node->type) && lanes() % 2 == 0) || (is_code(node->type) && lanes() % 4 == 0);
  }

  bool as_statements(const std::string& name, const Expr& value, const Guard& guard) override {
    if (value->op == Op::load && emitter().find(value) == nullptr) {
      const std::optional<Expr> start = vector_start(value->buffer, value->args[0]);
      if (!start) return false;
      copy(name, "&" + emitter().element(value->buffer, *start), value->buffer, *start);
      if (holds_bytes(value->buffer)) {
        emitter().loop("each", {std::to_string(lanes())}, lanes(),
                       [&] { emitter().line("{0}[each] = ((const u8*){0})[each] != 0;", name); });
      }
      return true;
    }
    if (!is_vector_operation(value)) return false;
    if (const Expr byte = widened_byte(value); byte.defined()) {
      const std::string bytes = named(byte, guard);
      const std::string widen =
          emitter().helpers().function(value->type == DType::f32 ? "widen_four" : "extend_four", {byte->type});
      emitter().loop("four", {std::to_string(lanes() / 4)}, lanes() / 4,
                     [&] { emitter().line("{}(&{}[4 * four], ((const u32*){})[four]);", widen, name, bytes); });
      return true;
    }
    const bool rounds = rounds_to_byte(value);
    const std::string singles = named(rounds ? value->args[0]->args[0] : value->args[0], guard);
    if (is_code(value->type)) {
      const std::string narrow = emitter().helpers().function(rounds ? "round_four" : "narrow_four", {value->type});
      emitter().loop("four", {std::to_string(lanes() / 4)}, lanes() / 4,
                     [&] { emitter().line("((u32*){})[four] = {}(&{}[4 * four]);", name, narrow, singles); });
      return true;
    }
    const std::string narrow = emitter().helpers().function("narrow_pair", {value->type});
    emitter().loop("pair", {std::to_string(lanes() / 2)}, lanes() / 2, [&] {
      emitter().line("((u32*){0})[pair] = {1}({2}[2 * pair], {2}[2 * pair + 1]);", name, narrow, singles);
    });
    return true;
  }

  /// The widest access that divides the run, and to which its start is provably aligned.
  int access_bytes(const ir::Buffer& buffer, const Expr& start) const {
    const int size = size_of(buffer->type);
    const Expr expanded = emitter().expand(start);
    int bytes = widest_access;
    while (bytes > size && (lanes() * size % bytes != 0 || offset_of(kernel_, buffer) % bytes != 0 ||
                            !ir::provably_multiple(expanded, bytes / size))) {
      bytes /= 2;
    }
    return bytes;
  }

  bool moves_run(const ir::Buffer& buffer, const Expr& start) const override {
    // Bytes that move as words stay four to a register.
    return (buffer->scope != ir::Scope::registers || is_code(buffer->type)) &&
           access_bytes(buffer, start) > size_of(buffer->type);
  }

  void copy(const std::string& to, const std::string& from, const ir::Buffer& buffer, const Expr& start) {
    const int bytes = access_bytes(buffer, start);
    const std::string word = bytes > 4 ? fmt::format("uint{}", bytes / 4) : fmt::format("u{}", 8 * bytes);
    for (int i = 0; i < lanes() * size_of(buffer->type) / bytes; ++i) {
      emitter().line("(({0}*){1})[{3}] = ((const {0}*){2})[{3}];", word, to, from, i);
    }
  }

  void store_run(const ir::Buffer& buffer, const Expr& start, const Expr& value) override {
    const std::string name = named(value, {});
    copy("&" + emitter().element(buffer, start), name, buffer, start);
  }

  const ir::Kernel& kernel_;
};

class CudaEmitter final : public Emitter {
 public:
  CudaEmitter(const ir::Kernel& kernel, const Target& target)
      : Emitter(kernel, Helpers("cuda.inc", features_of(kernel, target)), kernel.wide_indices ? DType::i64 : DType::i32,
                ""),
        target_(target) {}

  Source source() {
    const ir::Kernel& kernel = this->kernel();
    const std::string blocks = kernel.min_blocks > 0 ? fmt::format(", {}", kernel.min_blocks) : "";
    braces(fmt::format("extern \"C\" __global__ void __launch_bounds__({}{}) ENTRY({})", kernel.threads, blocks,
                       parameters()),
           [&] {
             define_variables();
             body();
           });
    return finish("__device__ __forceinline__");
  }

 private:
  std::string parameters() {
    std::string list;
    const auto add = [&](const std::string& parameter) { list += (list.empty() ? "\n    " : ",\n    ") + parameter; };
    for (const ir::GlobalBuffer& global : kernel().globals) {
      // A restricted pointer that is only read loads through the incoherent cache, and its loads may move above
      // `wait_for_inputs`. That is right for weights alone. Loads of what other threads write must not cross a barrier.
      bool loaded = false;
      const auto loads = [&](const Expr& node) { return node->op == Op::load && node->buffer == global.buffer; };
      if (global.written)
        ir::visit_expressions(kernel().body, [&](const Expr& expr) { loaded = loaded || ir::any_of(expr, loads); });
      add(fmt::format("{}{}*{} {}", global.written ? "" : "const ", type_name(global.buffer->type),
                      (global.written && !loaded) || global.constant ? " __restrict__" : "",
                      name_buffer(global.buffer)));
    }
    for (const ir::TensorMap& map : kernel().tensor_maps) {
      helpers().define("struct alignas(64) TensorMap {\n  u64 opaque[16];\n};\n");
      add("const __grid_constant__ TensorMap " + name_buffer(map.handle));
    }
    for (size_t i = 0; i < kernel().symbols.size(); ++i) add(fmt::format("const i64 symbol{}", i));
    return list;
  }

  void define_variables() {
    const ir::Kernel& kernel = this->kernel();
    for (size_t i = 0; i < kernel.symbols.size(); ++i) {
      define_index(kernel.symbols[i], "extent", fmt::format("symbol{}", i));
    }
    for (size_t i = 0; i < kernel.block.size(); ++i) {
      define_index(kernel.block[i], "block", fmt::format("blockIdx.{}", "xyz"[i]));
    }
    define_index(kernel.thread, "thread", "threadIdx.x");
    if (!kernel.shared.empty()) {
      line("extern __shared__ __align__(1024) u8 shared[];");
      line("const {} shared_base = __cvta_generic_to_shared(shared);", type_name(DType::index));
    }
  }

  std::string unroll_pragma(int64_t count) const override { return fmt::format("#pragma unroll {}", count); }

  /// A loop around intrinsics is a pipeline that its author has unrolled as far as it should be.
  int64_t serial_unroll(const ir::For& loop) const override {
    bool performs = false;
    ir::visit_statements(loop.body, [&](const ir::Statement& statement) {
      performs = performs || std::holds_alternative<ir::Perform>(statement.node);
    });
    return performs ? 1 : 0;
  }

  void vector_loop(const ir::For& loop) override {
    CudaVectorLoop(*this, kernel(), static_cast<int>(ir::value_of(ir::extent_of(loop.variable)))).emit(loop, 0);
  }

  Text intrinsic(const Expr& call, const std::vector<Text>& arguments) override {
    const ir::Intrinsic* known = ir::find_intrinsic(call->name);
    if (known == nullptr || !known->runs_on(target_.capability)) {
      fail(ErrorKind::unsupported, "{} has no intrinsic '{}'", target_.architecture, call->name);
    }
    std::vector<std::string> codes;
    codes.reserve(arguments.size());
    for (const Text& argument : arguments) codes.push_back(argument.code);
    const ir::CudaCall text = ir::cuda_call(call, codes);
    helpers().define(text.definition);
    return {text.expression};
  }

  Text address(const Expr& node) override {
    if (node->buffer->scope != ir::Scope::shared) return Emitter::address(node);
    const Expr bytes = node->args.at(0) * size_of(node->buffer->type) + offset_of(kernel(), node->buffer);
    return {"shared_base + " + scalar(bytes).within(Precedence::sum), Precedence::sum};
  }

  const Target& target_;
};

}  // namespace

Source emit_cuda(const ir::Kernel& kernel, const Target& target) { return CudaEmitter(kernel, target).source(); }

int64_t dynamic_shared_bytes(const ir::Kernel& kernel) { return kernel.shared_bytes; }

}  // namespace weft::codegen
