#include "codegen/codegen.h"

namespace weft::codegen {

std::vector<std::string> compiler_flags(const Target& target) {
  if (target.is_gpu()) {
    // Only Hopper's own architecture has `wgmma` and `setmaxnreg`.
    return {"-arch=" + target.architecture + (target.capability == 90 ? "a" : ""), "-std=c++17", "-minimal", "-w"};
  }
  // Nothing here changes what becomes of NaN or infinity.
  std::vector<std::string> flags = {"-std=c++17",
                                    "-O2",
                                    "-fPIC",
                                    "-w",
                                    "-ffp-contract=fast",
                                    "-fno-math-errno",
                                    "-fno-trapping-math",
                                    "-fno-strict-aliasing",
                                    "-fno-exceptions",
                                    "-fno-stack-protector"};
  // The generic tuning splits unaligned vectors, and that of newer compilers avoids chains of fused multiply-adds.
  if (target.architecture == "avx2") flags.insert(flags.end(), {"-march=x86-64-v3", "-mtune=skylake"});
  if (target.architecture == "avx512") {
    flags.insert(flags.end(), {"-march=x86-64-v4", "-mtune=skylake-avx512", "-mprefer-vector-width=512"});
    // GCC's loop vectoriser can turn a guarded load into a blend that reads past the buffer (its bug 110309).
    flags.insert(flags.end(), {"-fno-tree-vectorize", "-ftree-slp-vectorize"});
  }
  return flags;
}

}  // namespace weft::codegen
