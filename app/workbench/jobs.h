#pragma once

#include <QObject>
#include <condition_variable>
#include <optional>
#include <thread>

#include "support/error.h"
#include "support/progress.h"

namespace weft::workbench {

/// Runs one job at a time on a thread of its own. A new job cancels the one before it, and nothing that an earlier job
/// sends reaches the GUI thread any more.
class Jobs {
 public:
  /// Runs on the GUI thread.
  using Reply = std::function<void()>;

  struct Job {
    Progress progress;
    std::function<void(Reply)> send;
  };

  /// Runs on the jobs' thread, so it holds copies of what it reads. What it returns is its last reply.
  using Work = std::function<Reply(const Job&)>;

  Jobs();
  Jobs(const Jobs&) = delete;
  Jobs& operator=(const Jobs&) = delete;
  /// Cancels the job, and waits for it.
  ~Jobs();

  /// `failed` gets whatever the work throws, cancellation included.
  void start(Work work, std::function<void(const Error&)> failed,
             std::function<void(const ProgressReport&)> moved = {});
  /// Cancels the job, and drops its replies.
  void abandon();

  bool busy() const { return busy_; }
  /// The latest job's, to pause or cancel it.
  const Progress& progress() const { return progress_; }

 private:
  void serve();

  QObject receiver_;
  uint64_t generation_ = 0;
  bool busy_ = false;
  Progress progress_;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::function<void()> next_;
  bool closing_ = false;
  std::thread thread_;
};

/// Runs `work`, and returns whatever it throws as an `Error`.
std::optional<Error> error_of(const std::function<void()>& work);

}  // namespace weft::workbench
