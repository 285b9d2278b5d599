#include "support/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <mutex>
#include <thread>
#include <vector>

#include "support/file.h"

namespace weft {
namespace {

thread_local bool inside_loop = false;

int count_threads() {
  cpu_set_t allowed;
  int64_t threads = std::thread::hardware_concurrency();
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) threads = CPU_COUNT(&allowed);
  if (const std::string limit = "/sys/fs/cgroup/cpu.max"; exists(limit)) {
    long quota = 0;
    long period = 0;
    if (std::sscanf(read_file(limit).c_str(), "%ld %ld", &quota, &period) == 2 && period > 0) {
      threads = std::min<int64_t>(threads, (quota + period - 1) / period);
    }
  }
  return static_cast<int>(std::max<int64_t>(threads, 1));
}

}  // namespace

int available_threads() {
  static const int threads = count_threads();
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
