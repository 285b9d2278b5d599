#include "codegen/stamps.h"

#include "support/error.h"

namespace weft::codegen {
namespace {

// The next kernel waits for whatever a stamp does at the end, so that is a few instructions and one plain store. Only
// the last blocks can be the last to end, so the others skip it. Neighbouring multiprocessors store to different cache
// lines. The prefetch loads the parameter, and translates its address, while the kernel still waits for its inputs.
constexpr std::string_view stamp_type = R"(
struct WeftStamp {
  unsigned long long* const slots;
  __device__ static unsigned long long now() {
    unsigned long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time) :: "memory");
    return time;
  }
  __device__ static bool is_late() { return blockIdx.x + 4096 >= gridDim.x; }
  __device__ unsigned long long* end() const {
    unsigned processor;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(processor));
    return slots + 1 + processor * 17 % WEFT_STAMP_ENDS;
  }
  __device__ WeftStamp(long long address) : slots((unsigned long long*)address) {
    if (threadIdx.x != 0) return;
    if (is_late()) asm volatile("prefetch.global.L2 [%0];" :: "l"(end()));
    if ((blockIdx.x | blockIdx.y | blockIdx.z) != 0) return;
    const unsigned long long time = now();
    slots[0] = time;
    atomicMax(slots + WEFT_STAMP_ENDS + 1, ~time);
    atomicAdd(slots + WEFT_STAMP_ENDS + 2, 1ull);
  }
  __device__ ~WeftStamp() {
    if (threadIdx.x % 32 == 0 && is_late()) *end() = now();
  }
};
)";

}  // namespace

Source with_stamps(Source source) {
  std::string& text = source.text;
  const size_t name = text.rfind(source.entry + "(");
  const size_t end = text.find(") {\n", name);
  ensure(end != std::string::npos, "the kernel {} has no signature", source.entry);
  text.replace(end, 4,
               fmt::format("{}const long long weft_stamps) {{\n  const WeftStamp weft_stamp(weft_stamps);\n",
                           text[end - 1] == '(' ? "" : ", "));
  text.insert(0, fmt::format("#define WEFT_STAMP_ENDS {}{}", stamp_ends, stamp_type));
  return source;
}

}  // namespace weft::codegen
