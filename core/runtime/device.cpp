#include "runtime/device.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "runtime/error.h"

namespace weft::runtime {
namespace {

class HostReservation : public Reservation {
 public:
  explicit HostReservation(int64_t bytes)
      : bytes_((bytes / page + 1) * page),
        address_(mmap(nullptr, bytes_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    if (address_ == MAP_FAILED) {
      throw Error(Status::out_of_memory, "cannot reserve " + std::to_string(bytes) + " bytes of addresses");
    }
  }
  HostReservation(const HostReservation&) = delete;
  HostReservation& operator=(const HostReservation&) = delete;
  ~HostReservation() override { munmap(address_, bytes_); }

  std::byte* address() const override { return static_cast<std::byte*>(address_); }
  int64_t page_bytes() const override { return page; }

  void map(int64_t number) override {
    if (mprotect(address() + number * page, page, PROT_READ | PROT_WRITE) != 0) {
      throw Error(Status::out_of_memory, "the system has no more memory for this process");
    }
  }

  void unmap(int64_t number) override {
    madvise(address() + number * page, page, MADV_DONTNEED);
    mprotect(address() + number * page, page, PROT_NONE);
  }

 private:
  static constexpr int64_t page = 64 << 10;  // A multiple of every system's own.
  int64_t bytes_;
  void* address_;
};

}  // namespace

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

std::unique_ptr<Reservation> Device::reserve(int64_t bytes) { return std::make_unique<HostReservation>(bytes); }

void Device::copy(void* to, const void* from, size_t bytes) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

void Device::fill(void* to, std::byte value, size_t bytes) {
  if (bytes > 0) std::memset(to, static_cast<int>(value), bytes);
}

}  // namespace weft::runtime
