#include "codegen/harness.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "ir/shape.h"
#include "support/error.h"
#include "support/process.h"
#include "worker/nvrtc.h"

namespace weft::codegen::test {
namespace {

using ir::Expr;
using ir::Op;
using ir::Scalar;

class Interpreter {
 public:
  explicit Interpreter(Memory& memory) : memory_(memory) {}

  void loop(const Expr& variable, const ir::Block& body) {
    for (int64_t i = 0; i < value(ir::extent_of(variable)).integer; ++i) {
      variables_[variable.get()] = {.integer = i};
      block(body);
    }
  }

 private:
  void block(const ir::Block& body) {
    for (const ir::Statement& statement : body)
      std::visit([this](const auto& node) { this->run(node); }, statement.node);
  }
  void run(const ir::Let& let) { variables_[let.variable.get()] = value(let.value); }
  void run(const ir::Declare& declare) { memory_[declare.buffer].resize(ir::value_of(declare.buffer->shape[0])); }
  void run(const ir::Store& store) {
    memory_.at(store.buffer).at(value(store.indices[0]).integer) = value(store.value);
  }
  void run(const ir::For& each) { loop(each.variable, each.body); }
  void run(const ir::If& choice) { block(value(choice.condition).integer != 0 ? choice.then : choice.otherwise); }
  static void run(const ir::Perform& /*perform*/) {}

  Scalar value(const Expr& expr) {
    const std::vector<Expr>& args = expr->args;
    switch (expr->op) {
      case Op::constant: return expr->value;
      case Op::variable: return variables_.at(expr.get());
      case Op::load: return memory_.at(expr->buffer).at(value(args[0]).integer);
      case Op::select: return value(args[value(args[0]).integer != 0 ? 1 : 2]);
      case Op::cast: return ir::convert(value(args[0]), args[0]->type, expr->type);
      case Op::bitcast: {
        uint64_t bits = 0;
        ir::write_scalar(&bits, args[0]->type, value(args[0]));
        return ir::read_scalar(&bits, expr->type);
      }
      default:
        return ir::is_unary(expr->op) ? ir::apply(expr->op, args[0]->type, value(args[0]))
                                      : ir::apply(expr->op, args[0]->type, value(args[0]), value(args[1]));
    }
  }

  Memory& memory_;
  std::map<const ir::Node*, Scalar> variables_;
};

/// Memory that ends, as nearly as its alignment allows, where a page that faults begins.
class FencedMemory {
 public:
  FencedMemory(size_t bytes, size_t alignment) {
    const auto page = static_cast<size_t>(getpagesize());
    length_ = (bytes / page + 2) * page;
    pages_ =
        static_cast<std::byte*>(mmap(nullptr, length_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(pages_ + length_ - page, page, PROT_NONE);
    data_ = pages_ + (length_ - page - bytes) / alignment * alignment;
  }
  FencedMemory(const FencedMemory&) = delete;
  FencedMemory& operator=(const FencedMemory&) = delete;
  ~FencedMemory() { munmap(pages_, length_); }

  std::byte* data() const { return data_; }

 private:
  size_t length_;
  std::byte* pages_;
  std::byte* data_;
};

/// CUDA text behind the entry of a CPU kernel.
Source on_host(const ir::Kernel& kernel, const Source& cuda) {
  std::string arguments;
  for (size_t i = 0; i < kernel.globals.size(); ++i) {
    arguments += fmt::format("{}({}*)globals[{}]", i > 0 ? ", " : "", name_of(kernel.globals[i].buffer->type), i);
  }
  constexpr std::string_view keywords = R"(
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
static struct { unsigned x, y, z; } blockIdx, threadIdx;
)";
  return {fmt::format("{}{}extern \"C\" void launch(void* const* globals, const i64*, void*, i64, i64 end) {{\n"
                      "  for (blockIdx.x = 0; blockIdx.x < end; ++blockIdx.x) {}({});\n}}\n",
                      keywords, cuda.text, cuda.entry, arguments),
          "launch"};
}

template <class Function>
Function* symbol_in(void* library, const std::string& name) {
  void* found = dlsym(library, name.c_str());
  ensure(found != nullptr, "there is no symbol {}", name);
  return reinterpret_cast<Function*>(found);
}

void* build(const Source& source, Command command) {
  const TemporaryFolder folder;
  command.insert(command.end(), {"-shared", "-x", "c++", "-", "-o", folder / "kernel.so"});
  const ProcessResult result = run_process(command, source.text);
  ensure(result.status.ok(), "{}\n{}", result.errors, source.text);
  void* library = dlopen((folder / "kernel.so").c_str(), RTLD_NOW);
  ensure(library != nullptr, "the kernel does not load");
  return library;
}

}  // namespace

ir::Kernel make_kernel(const std::vector<ir::Buffer>& inputs, const std::vector<ir::Buffer>& outputs, int64_t blocks) {
  ir::Kernel kernel;
  kernel.name = "test";
  for (const ir::Buffer& buffer : inputs) kernel.globals.push_back({buffer});
  for (const ir::Buffer& buffer : outputs) kernel.globals.push_back({buffer, true});
  kernel.grid[0] = blocks;
  for (size_t i = 0; i < kernel.block.size(); ++i) kernel.block[i] = ir::range_variable("block", kernel.grid[i]);
  kernel.thread = ir::range_variable("thread", 1);
  return kernel;
}

ir::Statement store(const ir::Buffer& buffer, const Expr& index, const Expr& value) {
  return {ir::Store{buffer, {index}, value}};
}

Memory interpret(const ir::Kernel& kernel, Memory memory) {
  Interpreter(memory).loop(kernel.block[0], kernel.body);
  return memory;
}

void launch(const ir::Kernel& kernel, const Target& target, const std::vector<std::span<std::byte>>& globals,
            const ir::SymbolValues& symbols, const std::string& compiler) {
  const Source source = target.is_gpu() ? on_host(kernel, emit_cuda(kernel, target)) : emit_cpu(kernel, target);
  Command command = target.is_gpu() ? Command{"-fPIC", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"}
                                    : compiler_flags(target);
  command.insert(command.begin(), compiler);
  void* library = build(source, command);

  std::vector<std::unique_ptr<FencedMemory>> regions;
  std::vector<void*> copies;
  for (const std::span<std::byte> global : globals) {
    regions.push_back(std::make_unique<FencedMemory>(global.size(), target.is_gpu() ? 16 : 1));
    std::ranges::copy(global, regions.back()->data());
    copies.push_back(regions.back()->data());
  }
  // Scratch memory starts as NaN, so that a result which depends on what was never written shows.
  const FencedMemory shared(kernel.shared_bytes, 64);
  std::fill_n(shared.data(), kernel.shared_bytes, std::byte{0xFF});
  const int64_t blocks = ir::value_of(ir::element_count({kernel.grid.begin(), kernel.grid.end()}), symbols);
  symbol_in<void(void* const*, const int64_t*, void*, int64_t, int64_t)>(library, source.entry)(
      copies.data(), ir::values_of(kernel.symbols, symbols).data(), shared.data(), 0, blocks);
  for (size_t g = 0; g < globals.size(); ++g) std::copy_n(regions[g]->data(), globals[g].size(), globals[g].data());
  dlclose(library);
}

Memory execute(const ir::Kernel& kernel, const Target& target, Memory memory, const std::string& compiler) {
  std::vector<std::vector<std::byte>> bytes;
  for (const ir::GlobalBuffer& global : kernel.globals) {
    bytes.emplace_back(memory.at(global.buffer).size() * size_of(global.buffer->type));
  }
  const auto for_each_element = [&](const auto& action) {
    for (size_t g = 0; g < bytes.size(); ++g) {
      const ir::Buffer& buffer = kernel.globals[g].buffer;
      std::byte* place = bytes[g].data();
      for (Scalar& element : memory.at(buffer)) {
        action(place, buffer->type, element);
        place += size_of(buffer->type);
      }
    }
  };
  for_each_element(ir::write_scalar);
  launch(kernel, target, {bytes.begin(), bytes.end()}, {}, compiler);
  for_each_element([](const void* place, DType type, Scalar& element) { element = ir::read_scalar(place, type); });
  return memory;
}

std::vector<Target> host_levels() {
  const std::string widest = host_cpu().architecture;
  if (widest == "neon") return {host_cpu()};
  std::vector<Target> levels;
  for (const char* level : {"sse2", "avx2", "avx512"}) {
    levels.push_back(host_cpu(level));
    if (level == widest) break;
  }
  return levels;
}

std::optional<std::string> compile_to_ptx(const ir::Kernel& kernel, const Target& target) {
  if (worker::serve_compiler({target, protocol::Describe{}}).device.toolchain.empty()) return std::nullopt;
  const Source source = emit_cuda(kernel, target);
  const protocol::Reply reply = worker::serve_compiler(
      {target, protocol::Compile{.module = {.sources = {source}}, .listing = protocol::Listing::ptx}});
  ensure(!reply.binaries.empty(), "{}\n{}", reply.measurement.reason, source.text);
  return reply.binaries[0];
}

}  // namespace weft::codegen::test
