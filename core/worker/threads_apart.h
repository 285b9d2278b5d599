#pragma once

#include <sched.h>

#include <vector>

namespace weft::worker {

/// While it exists, the process's other threads stay off the processor of the thread that made it.
///
/// Linux may wake a thread on its waker's processor, and take over 100 ms to part them. That is longer than a kernel is
/// timed for, and two threads on one processor read twice too slow. Whole models are timed without this: beside a busy
/// process, it made their paired comparisons less reliable.
class ThreadsApart {
 public:
  ThreadsApart();
  ThreadsApart(const ThreadsApart&) = delete;
  ThreadsApart& operator=(const ThreadsApart&) = delete;
  ~ThreadsApart();

 private:
  cpu_set_t allowed_ = {};
  std::vector<pid_t> moved_;
};

}  // namespace weft::worker
