#pragma once

#include "protocol/stream.h"
#include "support/process.h"
#include "worker/messages.h"

namespace weft::worker {

/// A copy of this program that does a worker's risky jobs, one at a time. It starts on first use, and again after it
/// has died.
class Child {
 public:
  explicit Child(Setup setup) : setup_(std::move(setup)) {}

  /// Its death gives `Status::lost` with the cause, and `last_exit` then tells how it ended. Cancelling kills it.
  Reply call(const Job& job, const Progress& progress);
  void stop();

  ExitStatus last_exit() const { return last_exit_; }

 private:
  Setup setup_;
  std::optional<Process> process_;
  std::optional<Inbox> inbox_;
  ExitStatus last_exit_;
};

/// While it exists, a child dies of SIGALRM after so many seconds.
class Deadline {
 public:
  explicit Deadline(double seconds);
  Deadline(const Deadline&) = delete;
  Deadline& operator=(const Deadline&) = delete;
  ~Deadline();
};

}  // namespace weft::worker
