#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "support/progress.h"

// Messages over a byte stream. A worker begins with one line of greeting. Then each frame is a marker, a length, a
// checksum, the message and a line feed, which `srun` waits for before it passes anything on.

namespace weft::protocol {

/// An end that hears nothing for this many seconds, not even an empty frame, takes the other for lost.
inline constexpr double silence_limit = 60;

inline constexpr int protocol_version = 4;
inline constexpr std::string_view greeting_start = "weft-worker ";
/// "weft-worker 0.1.0 protocol 1".
std::string greeting();
/// "0.1.0".
std::string weft_version();

/// False if the reader has gone.
bool write_frame(int descriptor, std::string_view message);

/// The reading end of a stream. It also collects the writer's error stream, if it is given one.
class Inbox {
 public:
  explicit Inbox(int descriptor, int errors = -1) : descriptor_(descriptor), errors_(errors) {}

  /// Each waits for about `seconds` at most.
  std::optional<std::string> line(double seconds);
  /// Passes over empty frames. Throws `ErrorKind::failed`, quoting it, for anything that is no frame.
  std::optional<std::string> frame(double seconds);

  bool ended() const { return descriptor_ < 0; }
  double silence() const { return last_heard_.seconds(); }
  /// What was read, and not yet returned.
  const std::string& unread() const { return buffer_; }
  /// The last of the error stream, without surrounding space. After the end it waits a moment for the rest.
  std::string error_text();

 private:
  bool read_more(double seconds);
  std::optional<std::string> take_frame();

  int descriptor_;
  int errors_;
  std::string buffer_;
  std::string error_text_;
  Stopwatch last_heard_;
};

/// The writing end, which never makes its callers wait, and keeps an idle stream alive with empty frames.
class Outbox {
 public:
  explicit Outbox(int descriptor);
  Outbox(const Outbox&) = delete;
  Outbox& operator=(const Outbox&) = delete;
  /// Drops what is unsent. A write that is under way must be able to end.
  ~Outbox();

  void send(std::string message);

 private:
  void write_all(int descriptor);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::string> queue_;
  bool closing_ = false;
  std::thread thread_;
};

/// The start of a text from elsewhere, made fit for a message.
std::string excerpt(std::string_view text, size_t limit = 400);

}  // namespace weft::protocol
