#include "runtime/thread_pool.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>

namespace weft::runtime {
namespace {

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Spins until `ready`, or for about `limit`. Yielding now and then lets the awaited thread have this processor.
bool spin_until(const auto& ready, std::chrono::microseconds limit) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  do {
    for (int i = 0; i < 1024; ++i) {
      if (ready()) return true;
      relax();
    }
    std::this_thread::yield();
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

/// Longer than the gaps between a model's kernels, and short enough that an idle service uses no processor.
constexpr std::chrono::microseconds spin_time{1000};

}  // namespace

ThreadPool::ThreadPool(int threads) : size_(std::max(threads, 1)), process_(getpid()) {
  try {
    for (int thread = 1; thread < size_; ++thread) {
      helpers_.emplace_back([this, thread] {
        while (await_work()) work(thread);
      });
    }
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

bool ThreadPool::is_forked() const { return getpid() != process_; }

void ThreadPool::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

/// Chunks shrink as the loop drains, so there are few of them, and the threads end together.
int64_t ThreadPool::chunk(int64_t unclaimed) const { return std::max<int64_t>(1, unclaimed / (2 * size_)); }

void ThreadPool::run(int64_t count, Body body, const void* data) {
  for (int64_t first = 0; first < count;) {
    if (size_ > 1 && count - first > 1 && !busy_.exchange(true, std::memory_order_acquire)) {
      share(first, count, body, data);
      busy_.store(false, std::memory_order_release);
      return;
    }
    const int64_t end = size_ == 1 ? count : first + chunk(count - first);
    body(data, 0, first, end);
    first = end;
  }
}

void ThreadPool::share(int64_t first, int64_t count, Body body, const void* data) {
  body_ = body;
  data_ = data;
  end_ = count;
  unfinished_.store(count - first, std::memory_order_relaxed);
  // Sequentially consistent, as the sleeper's side is: it sees this work, or this thread sees it.
  unclaimed_ = count - first;
  // In a forked child the sleepers do not exist, and one of them may have held the mutex.
  if (sleepers_ > 0 && !is_forked()) {
    const std::lock_guard lock(mutex_);
    wake_.notify_all();
  }
  work(0);
  const auto finished = [this] { return unfinished_.load(std::memory_order_acquire) == 0; };
  while (!spin_until(finished, 20 * spin_time)) std::this_thread::sleep_for(spin_time / 10);
}

void ThreadPool::work(int thread) {
  // A count left over from an earlier loop is harmless: if the exchange succeeds, it is also this loop's.
  for (int64_t left = unclaimed_.load(std::memory_order_relaxed); left > 0;) {
    const int64_t taken = chunk(left);
    if (!unclaimed_.compare_exchange_weak(left, left - taken, std::memory_order_acquire, std::memory_order_relaxed)) {
      continue;
    }
    body_(data_, thread, end_ - left, end_ - left + taken);
    unfinished_.fetch_sub(taken, std::memory_order_release);
    left = unclaimed_.load(std::memory_order_relaxed);
  }
}

bool ThreadPool::await_work() {
  const auto called = [this] { return unclaimed_ > 0 || stopping_; };
  if (!spin_until(called, spin_time)) {
    std::unique_lock lock(mutex_);
    ++sleepers_;
    // Once only: a thread that wakes too late for one loop should be spinning when the next comes.
    if (!called()) wake_.wait(lock);  // NOLINT(bugprone-spuriously-wake-up-functions)
    --sleepers_;
  }
  return !stopping_;
}

}  // namespace weft::runtime
