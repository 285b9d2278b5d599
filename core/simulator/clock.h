#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

// Vector clocks. They tell whether synchronisation orders two events, whichever the simulator happened to run first.

namespace weft::simulator {

/// Something whose progress is counted in epochs, from 1: a thread, a warpgroup's tensor cores, an mbarrier.
using Agent = uint32_t;
using Epoch = uint32_t;

/// For each agent, the last epoch whose events are known to have happened. Copies share their numbers.
class Clock {
 public:
  Clock() = default;
  explicit Clock(std::vector<Epoch> epochs) : epochs_(std::make_shared<const std::vector<Epoch>>(std::move(epochs))) {}

  Epoch operator[](Agent agent) const { return epochs_ && agent < epochs_->size() ? (*epochs_)[agent] : 0; }
  bool is_copy_of(const Clock& other) const { return epochs_ == other.epochs_; }

 private:
  friend class ClockUnion;
  std::shared_ptr<const std::vector<Epoch>> epochs_;
};

/// Gathers what several parties know.
class ClockUnion {
 public:
  ClockUnion& add(Agent agent, Epoch epoch) {
    if (agent >= epochs_.size()) epochs_.resize(agent + 1);
    epochs_[agent] = std::max(epochs_[agent], epoch);
    return *this;
  }

  ClockUnion& add(const Clock& clock) {
    // The threads of a warp mostly hold copies of one clock.
    if (!clock.epochs_ || clock.is_copy_of(last_)) return *this;
    last_ = clock;
    const std::vector<Epoch>& theirs = *clock.epochs_;
    if (theirs.size() > epochs_.size()) epochs_.resize(theirs.size());
    for (size_t i = 0; i < theirs.size(); ++i) epochs_[i] = std::max(epochs_[i], theirs[i]);
    return *this;
  }

  Clock clock() const { return Clock(epochs_); }

 private:
  std::vector<Epoch> epochs_;
  Clock last_;
};

}  // namespace weft::simulator
