#include "worker/gate.h"

#include "support/error.h"

namespace weft::worker {

Gate::Pass::Pass(Gate& gate, int places, const Progress& progress) : gate_(gate), places_(places) {
  if (places == 0) return;
  std::unique_lock lock(gate.mutex_);
  const auto ticket = gate.queue_.insert(gate.queue_.end(), this);
  const auto admitted = [&] { return gate.queue_.front() == this && gate.free_ >= places; };
  while (!admitted() && !progress.cancelled()) gate.changed_.wait_for(lock, std::chrono::milliseconds(100));
  gate.queue_.erase(ticket);
  gate.changed_.notify_all();
  if (progress.cancelled()) fail(ErrorKind::cancelled, "cancelled");
  gate.free_ -= places;
}

Gate::Pass::~Pass() {
  const std::lock_guard lock(gate_.mutex_);
  gate_.free_ += places_;
  gate_.changed_.notify_all();
}

}  // namespace weft::worker
