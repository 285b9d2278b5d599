#include "worker/threads_apart.h"

#include <gtest/gtest.h>
#include <pthread.h>

#include <future>
#include <thread>

namespace weft::worker {
namespace {

TEST(ThreadsApart, TakesOneProcessorFromOtherThreadsAndGivesItBack) {
  std::promise<void> end;
  std::jthread other([ended = end.get_future()] { ended.wait(); });
  const auto processors = [&] {
    cpu_set_t allowed;
    pthread_getaffinity_np(other.native_handle(), sizeof allowed, &allowed);
    return CPU_COUNT(&allowed);
  };
  const int all = processors();
  {
    const ThreadsApart apart;
    EXPECT_EQ(processors(), all > 1 ? all - 1 : 1);
  }
  EXPECT_EQ(processors(), all);
  end.set_value();
}

}  // namespace
}  // namespace weft::worker
