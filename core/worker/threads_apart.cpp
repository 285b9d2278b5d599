#include "worker/threads_apart.h"

#include <unistd.h>

#include <string>

#include "support/file.h"

namespace weft::worker {

ThreadsApart::ThreadsApart() {
  const int own = sched_getcpu();
  if (own < 0 || sched_getaffinity(0, sizeof allowed_, &allowed_) != 0 || CPU_COUNT(&allowed_) < 2) return;
  cpu_set_t others = allowed_;
  CPU_CLR(own, &others);
  for (const std::string& name : list_folder("/proc/self/task")) {
    const pid_t thread = std::stoi(name);
    if (thread != gettid() && sched_setaffinity(thread, sizeof others, &others) == 0) moved_.push_back(thread);
  }
}

ThreadsApart::~ThreadsApart() {
  for (const pid_t thread : moved_) sched_setaffinity(thread, sizeof allowed_, &allowed_);
}

}  // namespace weft::worker
