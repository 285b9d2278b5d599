#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace weft::runtime {

/// Threads that share a loop with its caller. Between loops they spin briefly, and then sleep.
///
/// Each begins with the same part of every loop, so that it finds in its own cache what it wrote in the loop before.
/// One that is done takes from the ends of the others' parts.
class ThreadPool {
 public:
  /// Runs the iterations from `begin` to below `end`. `thread` is 0 for the caller, and under `size()` for all.
  using Body = void (*)(const void* data, int thread, int64_t begin, int64_t end);

  /// The caller is one of `threads`.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return size_; }
  /// Whether this is a copy in a forked child. There the caller works alone, and the pool must not be destroyed.
  bool is_forked() const;
  /// Returns when all iterations are done. Any number of threads may call it: one has the pool's help, and the others
  /// work alone until it is free.
  void run(int64_t count, Body body, const void* data);

 private:
  /// The iterations of a thread's part that nobody has taken, counted from `first_`.
  struct alignas(8) Span {
    uint32_t begin = 0;
    uint32_t end = 0;
  };
  struct alignas(64) Part {
    std::atomic<Span> unclaimed;
  };

  void share(int64_t first, int64_t count, Body body, const void* data);
  void work(int thread);
  bool await_loop(uint64_t& seen);
  void stop();

  const int size_;
  const int process_;
  // The loop. A thread reads these only while it holds unfinished iterations, so they cannot change under it.
  Body body_ = nullptr;
  const void* data_ = nullptr;
  int64_t first_ = 0;

  std::vector<Part> parts_;
  alignas(64) std::atomic<uint64_t> loops_ = 0;
  alignas(64) std::atomic<int64_t> unfinished_ = 0;
  alignas(64) std::atomic<bool> busy_ = false;
  std::atomic<int> sleepers_ = 0;
  std::atomic<bool> stopping_ = false;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> helpers_;
};

}  // namespace weft::runtime
