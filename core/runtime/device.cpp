#include "runtime/device.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "runtime/error.h"

namespace weft::runtime {

void Queue::copy(void* to, const void* from, size_t bytes) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

Allocation Device::allocate(size_t bytes) {
  // Kernels stride through megabytes, which in small pages is more than the TLB holds.
  constexpr size_t huge_page = size_t{2} << 20;
  const bool huge = bytes >= huge_page;
  void* memory = nullptr;
  if (posix_memalign(&memory, huge ? huge_page : buffer_alignment, bytes == 0 ? 1 : bytes) != 0) {
    throw Error(Status::out_of_memory, "cannot allocate " + std::to_string(bytes) + " bytes");
  }
  if (huge) madvise(memory, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), std::free};
}

void Device::copy(void* to, const void* from, size_t bytes) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

void Device::fill(void* to, std::byte value, size_t bytes) {
  if (bytes > 0) std::memset(to, static_cast<int>(value), bytes);
}

}  // namespace weft::runtime
