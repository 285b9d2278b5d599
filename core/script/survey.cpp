// A depth-first walk of a tuning space. Each run starts at the top of the kernel, but before `launch` a statement can
// only define names. So one that ended before the choice that has changed is skipped, and its definitions are reused.

#include <utility>

#include "script/elaborator.h"

namespace weft::script {

std::optional<Point> Elaborator::survey() {
  if (std::exchange(surveying_, true) && !backtrack()) return std::nullopt;
  place_in_trail_ = 0;
  run([&](const std::string& /*name*/, const std::vector<int64_t>& options) {
    if (point_.choices.size() == forks_.size())
      forks_.push_back({0, options.size(), trail_.size(), bindings_.size(), emitter_.lists().size(), point_.cost});
    return forks_.back().taken;
  });
  return point_;
}

/// Takes the next option of the last fork that has one, and forgets all that came after that fork.
bool Elaborator::backtrack() {
  while (!forks_.empty() && ++forks_.back().taken == forks_.back().options) forks_.pop_back();
  if (forks_.empty()) return false;
  const Fork& fork = forks_.back();
  trail_.resize(fork.trail);
  bindings_.resize(fork.bindings);
  emitter_.lists().resize(fork.lists);
  point_.choices.resize(forks_.size() - 1);
  point_.cost = fork.cost;
  return true;
}

void Elaborator::execute_once(const Clause& clause) {
  const size_t place = place_in_trail_++;
  const size_t choices = point_.choices.size();
  if (place == trail_.size()) trail_.emplace_back();
  if (const Executed& earlier = trail_[place]; earlier.choices <= choices) {
    place_in_trail_ = earlier.next;
    scope_ = earlier.scope;
    returned_ = earlier.returned;
    return;
  }
  trail_[place] = {};
  execute(clause);
  // No run will go into a statement without a choice.
  if (point_.choices.size() == choices) trail_.resize(place_in_trail_ = place + 1);
  trail_[place] = {point_.choices.size(), place_in_trail_, scope_, returned_};
}

}  // namespace weft::script
