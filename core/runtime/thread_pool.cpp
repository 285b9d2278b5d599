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

/// Chunks shrink as a part drains, so there are few of them, and the threads end together.
int64_t chunk(int64_t unclaimed) { return std::max<int64_t>(1, unclaimed / 3); }

/// Longer than the gaps between a model's kernels, and short enough that an idle service uses no processor.
constexpr std::chrono::microseconds spin_time{1000};

}  // namespace

ThreadPool::ThreadPool(int threads) : size_(std::max(threads, 1)), process_(getpid()), parts_(size_) {
  try {
    for (int thread = 1; thread < size_; ++thread) {
      helpers_.emplace_back([this, thread] {
        for (uint64_t seen = 0; await_loop(seen);) work(thread);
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

void ThreadPool::run(int64_t count, Body body, const void* data) {
  for (int64_t first = 0, taken = 0; first < count; first += taken) {
    const int64_t left = count - first;
    if (size_ > 1 && left > 1 && !busy_.exchange(true, std::memory_order_acquire)) {
      taken = std::min<int64_t>(left, UINT32_MAX);
      share(first, taken, body, data);
      busy_.store(false, std::memory_order_release);
    } else {
      taken = size_ == 1 ? left : chunk(left / size_);
      body(data, 0, first, first + taken);
    }
  }
}

void ThreadPool::share(int64_t first, int64_t count, Body body, const void* data) {
  body_ = body;
  data_ = data;
  first_ = first;
  unfinished_.store(count, std::memory_order_relaxed);
  const auto start = [&](int thread) { return static_cast<uint32_t>((count * thread + size_ - 1) / size_); };
  for (int thread = 0; thread < size_; ++thread) {
    parts_[thread].unclaimed.store({start(thread), start(thread + 1)}, std::memory_order_release);
  }
  // Sequentially consistent, as the sleeper's side is: it sees this loop, or this thread sees it.
  ++loops_;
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
  for (int distance = 0; distance < size_; ++distance) {
    std::atomic<Span>& unclaimed = parts_[(thread + distance) % size_].unclaimed;
    // A span left over from an earlier loop is harmless: if the exchange succeeds, it is also this loop's.
    for (Span span = unclaimed.load(std::memory_order_relaxed); span.begin < span.end;) {
      const auto count = static_cast<uint32_t>(chunk(span.end - span.begin));
      const bool own = distance == 0;
      const Span rest = own ? Span{span.begin + count, span.end} : Span{span.begin, span.end - count};
      if (!unclaimed.compare_exchange_weak(span, rest, std::memory_order_acquire, std::memory_order_relaxed)) continue;
      const int64_t begin = first_ + (own ? span.begin : rest.end);
      body_(data_, thread, begin, begin + count);
      unfinished_.fetch_sub(count, std::memory_order_release);
      span = unclaimed.load(std::memory_order_relaxed);
    }
  }
}

bool ThreadPool::await_loop(uint64_t& seen) {
  const auto called = [&] { return loops_ != seen || stopping_; };
  if (!spin_until(called, spin_time)) {
    std::unique_lock lock(mutex_);
    ++sleepers_;
    // Once only: a thread that wakes too late for one loop should be spinning when the next comes.
    if (!called()) wake_.wait(lock);  // NOLINT(bugprone-spuriously-wake-up-functions)
    --sleepers_;
  }
  seen = loops_;
  return !stopping_;
}

}  // namespace weft::runtime
