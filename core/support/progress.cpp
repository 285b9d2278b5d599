#include "support/progress.h"

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

#include "support/error.h"

namespace weft {
namespace {

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

}  // namespace

Stopwatch::Stopwatch() : start_(now()) {}

double Stopwatch::seconds() const { return now() - start_; }

struct Progress::State {
  std::atomic<bool> cancelled = false;
  std::atomic<bool> paused = false;
  std::mutex mutex;
  std::function<void(const ProgressReport&)> listener;
};

Progress::Progress() : state_(std::make_shared<State>()) {}

Progress::Progress(std::function<void(const ProgressReport&)> listener) : Progress() {
  state_->listener = std::move(listener);
}

void Progress::cancel() const { state_->cancelled = true; }
void Progress::pause() const { state_->paused = true; }
void Progress::resume() const { state_->paused = false; }
bool Progress::cancelled() const { return state_->cancelled; }
bool Progress::paused() const { return state_->paused; }

void Progress::checkpoint() const {
  // A signal handler could not notify a condition variable.
  while (paused() && !cancelled()) std::this_thread::sleep_for(std::chrono::milliseconds(50));
  if (cancelled()) fail(ErrorKind::cancelled, "cancelled");
}

void Progress::report(std::string stage, double fraction, double seconds_left) const {
  if (!state_->listener) return;
  const std::lock_guard lock(state_->mutex);
  state_->listener({std::move(stage), fraction, seconds_left});
}

}  // namespace weft
