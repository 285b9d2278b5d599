#include "runtime/cuda/reservation.h"

#include <set>
#include <utility>

namespace weft::runtime::cuda {
namespace {

class GpuReservation : public Reservation {
 public:
  GpuReservation(ContextPtr context, int device, int64_t bytes)
      : context_(std::move(context)), properties_{.location = {.device = device}} {
    const Scope scope(context_);
    driver().page_size(&page_bytes_, &properties_, 0);
    bytes_ = (bytes / page_bytes_ + 1) * page_bytes_;
    driver().reserve_addresses(&address_, bytes_, 0, nullptr, 0);
  }
  GpuReservation(const GpuReservation&) = delete;
  GpuReservation& operator=(const GpuReservation&) = delete;

  ~GpuReservation() override {
    // This fails only once the driver has shut down, and taken the memory with it.
    if (driver().push_context.unchecked(context_.get()) != 0) return;
    for (const int64_t page : mapped_) driver().unmap_page.unchecked(place_of(page), page_bytes_);
    driver().free_addresses.unchecked(address_, bytes_);
    Handle popped = nullptr;
    driver().pop_context.unchecked(&popped);
  }

  std::byte* address() const override { return static_cast<std::byte*>(address_); }
  int64_t page_bytes() const override { return static_cast<int64_t>(page_bytes_); }

  void map(int64_t page) override {
    const Scope scope(context_);
    uint64_t memory = 0;
    driver().create_page(&memory, page_bytes_, &properties_, 0);
    Result result = driver().map_page.unchecked(place_of(page), page_bytes_, 0, memory, 0);
    driver().release_page(memory);  // The mapping keeps it alive.
    check(driver().map_page.name, result);
    const PageAccess access = {properties_.location};
    result = driver().allow_access.unchecked(place_of(page), page_bytes_, &access, 1);
    if (result != 0) driver().unmap_page(place_of(page), page_bytes_);
    check(driver().allow_access.name, result);
    mapped_.insert(page);
  }

  void unmap(int64_t page) override {
    const Scope scope(context_);
    driver().unmap_page(place_of(page), page_bytes_);
    mapped_.erase(page);
  }

 private:
  std::byte* place_of(int64_t page) const { return static_cast<std::byte*>(address_) + page * page_bytes_; }

  ContextPtr context_;
  PageProperties properties_;
  size_t page_bytes_ = 0;
  size_t bytes_ = 0;
  void* address_ = nullptr;
  std::set<int64_t> mapped_;
};

}  // namespace

std::unique_ptr<Reservation> reserve_on_gpu(const ContextPtr& context, int device, int64_t bytes) {
  return std::make_unique<GpuReservation>(context, device, bytes);
}

}  // namespace weft::runtime::cuda
