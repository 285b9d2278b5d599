#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <new>

#include "export/shipped/interface.h"
#include "runtime/executable.h"

// What the files of the C interface share.

namespace weft::shipped {

struct ModelHandle {
  std::shared_ptr<const runtime::Executable> loaded;
};

const runtime::Plan& shipped_plan();
/// Keeps the text for `last_error`.
weft_status report(runtime::Status status, const char* text);

/// No exception crosses the interface.
weft_status guarded(const auto& action) {
  try {
    action();
    return WEFT_OK;
  } catch (const runtime::Error& error) {
    return report(error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return report(runtime::Status::out_of_memory, "out of memory");
  } catch (const std::exception& error) {
    return report(runtime::Status::internal, error.what());
  }
}

/// As `guarded`, for one thread at a time. Another gets the complaint.
weft_status exclusively(std::atomic<bool>& running, const char* complaint, const auto& action) {
  if (running.exchange(true, std::memory_order_acquire)) return report(runtime::Status::invalid_argument, complaint);
  const weft_status status = guarded(action);
  running.store(false, std::memory_order_release);
  return status;
}

inline void require(bool condition, const char* complaint) {
  if (!condition) throw runtime::Error(runtime::Status::invalid_argument, complaint);
}

}  // namespace weft::shipped
