#pragma once

#include <vector>

#include "target/target.h"

// A GPU that is kept busy with large matmuls lowers its clock to stay within its power limit. The schedule that takes
// the least energy is then the fastest, and only a long run shows which that is.

namespace weft::tuner {

/// What a workload asks of the device.
struct Load {
  double flops = 0;         ///< Of one launch.
  double microseconds = 0;  ///< Of one launch; 0 if it has not been timed.
  double weight = 0;        ///< What all its launches add to the model's time.
};

/// Which of a model's workloads are worth such runs, the heaviest first. None, unless the model would reach the limit.
std::vector<size_t> worth_sustaining(const std::vector<Load>& loads, const Target& target);

}  // namespace weft::tuner
