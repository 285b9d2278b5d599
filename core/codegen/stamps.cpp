#include "codegen/stamps.h"

#include "support/error.h"

namespace weft::codegen {
namespace {

// The next kernel waits for whatever a stamp does at the end, so that is one reading of the timer and one plain store.
// Its address is found while the kernel still waits for its inputs, and the shuffle keeps ptxas from moving that work
// to the end. Only the last blocks can be the last to end, so the others skip the store. Neighbouring multiprocessors
// store to different cache lines.
constexpr std::string_view stamp_type = R"(
struct WeftStamp {
  unsigned long long* end;
  __device__ static unsigned long long now() {
    unsigned long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time) :: "memory");
    return time;
  }
  __device__ static unsigned processor() {
    unsigned number;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(number));
    return number;
  }
  __device__ WeftStamp(long long address) {
    unsigned long long* const slots = (unsigned long long*)address;
    if ((threadIdx.x | blockIdx.x | blockIdx.y | blockIdx.z) == 0) {
      const unsigned long long time = now();
      slots[0] = time;
      atomicMax(slots + WEFT_STAMP_ENDS + 1, ~time);
      atomicAdd(slots + WEFT_STAMP_ENDS + 2, 1ull);
    }
    const bool stores = threadIdx.x % 32 == 0 && blockIdx.x + 4096 >= gridDim.x;
    end = stores ? slots + 1 + processor() * 17 % WEFT_STAMP_ENDS : nullptr;
    end = (unsigned long long*)__shfl_sync(__activemask(), (unsigned long long)end, threadIdx.x % 32);
  }
  __device__ ~WeftStamp() {
    if (end) *end = now();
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
