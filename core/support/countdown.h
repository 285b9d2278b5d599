#pragma once

#include <cstdint>
#include <mutex>

#include "support/progress.h"

namespace weft {

/// Reports the progress of a stage whose steps take about equally long. Any thread may use it.
class Countdown {
 public:
  Countdown(Progress progress, std::string stage, int64_t steps);

  /// Call it before each step. The estimate of the time left ignores the first, which may compile or load a model.
  void step();

 private:
  Progress progress_;
  std::string stage_;
  int64_t steps_;
  std::mutex mutex_;
  int64_t begun_ = 0;
  Stopwatch since_second_step_;
};

}  // namespace weft
