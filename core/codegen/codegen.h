#pragma once

#include <string>

#include "ir/kernel.h"
#include "target/target.h"

namespace weft::codegen {

/// A translation unit that includes no header and defines one `extern "C"` function, `entry`. Equal kernels give
/// equal text, and no text from a model is in it.
struct Source {
  std::string text;
  std::string entry;  ///< The kernel's name and a hash of the text, so that different kernels link together.
};

/// CUDA C++ for NVRTC. The entry takes each global as a pointer, each tensor map by value and each symbol as a 64-bit
/// integer. It needs `dynamic_shared_bytes(kernel)`, and a launch in clusters of `kernel.cluster`.
Source emit_cuda(const ir::Kernel& kernel, const Target& target);
int64_t dynamic_shared_bytes(const ir::Kernel& kernel);

/// C++ with vector extensions. The entry runs the blocks from `begin` to below `end`, x fastest:
///
///     void entry(void* const* globals, const int64_t* symbols, void* shared, int64_t begin, int64_t end)
///
/// `shared` is `kernel.shared_bytes` of the calling thread's own, aligned to 64.
Source emit_cpu(const ir::Kernel& kernel, const Target& target);
/// Whether it has an instruction that a processor with plain AVX-512 lacks.
bool needs_vnni(const Source& source);

/// What NVRTC or the C++ compiler needs for that text on `target`.
std::vector<std::string> compiler_flags(const Target& target);

}  // namespace weft::codegen
