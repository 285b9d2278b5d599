#include "support/parallel.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/processor.h"

namespace weft {
namespace {

thread_local bool inside_loop = false;

}  // namespace

int available_threads() {
  static const int threads = runtime::usable_processors();
  return threads;
}

void parallel_for(int64_t count, const std::function<void(int64_t)>& body) {
  const int64_t threads = std::min<int64_t>(count, available_threads());
  if (inside_loop || threads <= 1) {
    for (int64_t i = 0; i < count; ++i) body(i);
    return;
  }
  std::atomic<int64_t> next = 0;
  std::mutex mutex;
  int64_t first_failure = count;
  std::exception_ptr error;
  const auto work = [&] {
    inside_loop = true;
    for (int64_t i = next++; i < count; i = next++) {
      try {
        body(i);
      } catch (...) {
        next = count;
        const std::lock_guard lock(mutex);
        if (i < first_failure) error = std::current_exception();
        first_failure = std::min(first_failure, i);
      }
    }
    inside_loop = false;
  };
  {
    std::vector<std::jthread> helpers;
    for (int64_t i = 1; i < threads; ++i) helpers.emplace_back(work);
    work();
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace weft
