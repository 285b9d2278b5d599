#include "ir/mapping.h"

#include <gtest/gtest.h>

#include <random>

#include "ir/rewrite.h"
#include "ir/shape.h"

namespace weft::ir {
namespace {

using Tasks = std::vector<std::vector<int64_t>>;

Tasks tasks_of(const TaskMapping& mapping, int64_t worker) {
  Tasks tasks;
  for (int64_t slot = 0; slot < mapping.slots(); ++slot) {
    tasks.push_back(values_of(mapping.task(worker, unflatten(slot, make_shape(mapping.loops())))));
  }
  return tasks;
}

TEST(TaskMapping, TheOrderOfFactorsDecidesBetweenStridedAndAdjacentTasks) {
  const TaskMapping strided = TaskMapping::repeat({2, 1}) * TaskMapping::spatial({2, 3});
  EXPECT_EQ(strided.to_string(), "repeat(2, 1) * spatial(2, 3)");
  EXPECT_EQ(strided.shape(), (std::vector<int64_t>{4, 3}));
  EXPECT_EQ(strided.workers(), 6);
  EXPECT_EQ(tasks_of(strided, 4), (Tasks{{1, 1}, {3, 1}}));
  EXPECT_EQ(tasks_of(TaskMapping::spatial({2, 3}) * TaskMapping::repeat({2, 1}), 4), (Tasks{{2, 1}, {3, 1}}));
}

TEST(TaskMapping, EveryTaskIsDoneOnceByItsOwner) {
  std::mt19937 random(1);
  const auto factor = [&] {
    const std::vector<int64_t> shape = {1 + static_cast<int64_t>(random() % 3), 1 + static_cast<int64_t>(random() % 3)};
    return random() % 2 == 0 ? TaskMapping::spatial(shape) : TaskMapping::repeat(shape);
  };
  for (int trial = 0; trial < 30; ++trial) {
    const TaskMapping mapping = factor() * factor() * factor();
    std::vector<int32_t> found(mapping.workers() * mapping.slots(), -1);
    for (int32_t worker = 0; worker < mapping.workers(); ++worker) {
      for (const auto& task : tasks_of(mapping, worker)) found.at(task[0] * mapping.shape()[1] + task[1]) = worker;
    }
    EXPECT_EQ(found, mapping.owners()) << mapping.to_string();
  }
}

}  // namespace
}  // namespace weft::ir
