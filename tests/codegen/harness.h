#pragma once

#include <cstddef>
#include <map>
#include <span>

#include "codegen/codegen.h"
#include "ir/rewrite.h"

namespace weft::codegen::test {

/// The elements of each buffer.
using Memory = std::map<ir::Buffer, std::vector<ir::Scalar>>;

/// A kernel of `blocks` blocks of one thread, with no body yet.
ir::Kernel make_kernel(const std::vector<ir::Buffer>& inputs, const std::vector<ir::Buffer>& outputs, int64_t blocks);
ir::Statement store(const ir::Buffer& buffer, const ir::Expr& index, const ir::Expr& value);

/// What the kernel leaves in memory by the meaning of its IR, one scalar at a time.
Memory interpret(const ir::Kernel& kernel, Memory memory);

/// Compiles the generated code and runs it on copies of `globals`, each followed by a page that faults. CUDA text is
/// compiled for the host, which works for kernels that need no PTX, and traps on a misaligned access.
void launch(const ir::Kernel& kernel, const Target& target, const std::vector<std::span<std::byte>>& globals,
            const ir::SymbolValues& symbols = {}, const std::string& compiler = "c++");
/// The same, on memory as `interpret` takes it.
Memory execute(const ir::Kernel& kernel, const Target& target, Memory memory, const std::string& compiler = "c++");

/// Each level of vectors that this machine can run.
std::vector<Target> host_levels();

/// The PTX that NVRTC makes of the kernel after checking that it assembles, or nothing without NVRTC.
std::optional<std::string> compile_to_ptx(const ir::Kernel& kernel, const Target& target);

}  // namespace weft::codegen::test
