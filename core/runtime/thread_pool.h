#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace weft::runtime {

/// Threads that share a loop with its caller. Between loops they spin briefly, and then sleep.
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
  void share(int64_t first, int64_t count, Body body, const void* data);
  int64_t chunk(int64_t unclaimed) const;
  void work(int thread);
  bool await_work();
  void stop();

  const int size_;
  const int process_;
  // The loop. A thread reads these only while it holds unfinished iterations, so they cannot change under it.
  Body body_ = nullptr;
  const void* data_ = nullptr;
  int64_t end_ = 0;

  alignas(64) std::atomic<int64_t> unclaimed_ = 0;
  alignas(64) std::atomic<int64_t> unfinished_ = 0;
  alignas(64) std::atomic<bool> busy_ = false;
  std::atomic<int> sleepers_ = 0;
  std::atomic<bool> stopping_ = false;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> helpers_;
};

}  // namespace weft::runtime
