#pragma once

#include <functional>
#include <memory>
#include <string>

namespace weft {

class Stopwatch {
 public:
  Stopwatch();
  double seconds() const;

 private:
  double start_;
};

/// Where a long job stands.
struct ProgressReport {
  std::string stage;         ///< "Compiling kernels".
  double fraction = -1;      ///< Of the stage, from 0 to 1; negative if unknown.
  double seconds_left = -1;  ///< An estimate; negative if unknown.
};

/// The tie between a long job and whoever started it. Copies share their state, and any thread may use them.
class Progress {
 public:
  Progress();
  /// `listener` is called on the job's threads, one call at a time.
  explicit Progress(std::function<void(const ProgressReport&)> listener);

  /// Safe in a signal handler.
  void cancel() const;
  void pause() const;
  void resume() const;
  bool cancelled() const;
  bool paused() const;

  /// Waits while the job is paused, and throws `ErrorKind::cancelled` once it is cancelled.
  void checkpoint() const;
  void report(std::string stage, double fraction = -1, double seconds_left = -1) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace weft
