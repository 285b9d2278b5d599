#include "support/countdown.h"

#include <algorithm>
#include <utility>

namespace weft {

Countdown::Countdown(Progress progress, std::string stage, int64_t steps)
    : progress_(std::move(progress)), stage_(std::move(stage)), steps_(steps) {}

void Countdown::step() {
  progress_.checkpoint();
  const std::lock_guard lock(mutex_);
  const auto done = static_cast<double>(begun_++);
  const auto all = static_cast<double>(std::max(steps_, begun_));
  if (begun_ == 2) since_second_step_ = {};
  progress_.report(stage_, done / all, begun_ > 2 ? (all - done) * since_second_step_.seconds() / (done - 1) : -1);
}

}  // namespace weft
