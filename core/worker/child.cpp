#include "worker/child.h"

#include <unistd.h>

#include <cmath>
#include <csignal>

namespace weft::worker {

Reply Child::call(const Job& job, const Progress& progress) {
  if (process_ && process_->wait_for(0)) stop();
  if (!process_) {
    // By this name it is the same program even after an upgrade has replaced the file.
    process_.emplace(Command{"/proc/self/exe", "worker"});
    inbox_.emplace(process_->output(), process_->errors());
    write_frame(process_->input(), encode(Job{.request = setup_}));
    while (!inbox_->line(1) && !inbox_->ended()) continue;  // The greeting.
  }
  write_frame(process_->input(), encode(job));
  // A job that is about to end is cheaper to wait for than a new process is to start.
  constexpr double grace = 0.3;
  for (const Stopwatch watch; !inbox_->ended();) {
    if (const std::optional<std::string> message = inbox_->frame(0.05)) return decode_reply(*message);
    if (progress.cancelled() && watch.seconds() > grace) {
      stop();
      progress.checkpoint();
    }
  }
  last_exit_ = process_->wait();
  const std::string errors = excerpt(inbox_->error_text());
  stop();
  if (last_exit_.signal == SIGALRM) return failure(Status::lost, "it did not finish in time");
  return failure(Status::lost,
                 fmt::format("it ended with {}{}", to_string(last_exit_), errors.empty() ? "" : ": " + errors));
}

void Child::stop() {
  inbox_.reset();
  process_.reset();
}

Deadline::Deadline(double seconds) { alarm(static_cast<unsigned>(std::ceil(seconds))); }

Deadline::~Deadline() { alarm(0); }

}  // namespace weft::worker
