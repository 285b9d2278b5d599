#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/file.h"
#include "support/progress.h"

// Child processes. A command is a program, looked for on the PATH, and its arguments: no shell ever reads it.

namespace weft {

using Command = std::vector<std::string>;

struct ExitStatus {
  int code = 0;
  int signal = 0;  ///< The one that killed it, or 0.

  bool ok() const { return code == 0 && signal == 0; }
};

/// "exit status 1", or "signal 11 (Segmentation fault)".
std::string to_string(ExitStatus status);

struct ProcessOptions {
  std::string folder;                    ///< To run in; else the current one.
  std::vector<std::string> environment;  ///< "NAME=value", on top of this process's.
};

/// A child in a process group of its own, so the terminal's Ctrl-C leaves its end to its owner.
class Process {
 public:
  /// Throws `ErrorKind::failed` if the program cannot start.
  explicit Process(const Command& command, const ProcessOptions& options = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  /// Kills the child's group if it still runs.
  ~Process();

  int id() const { return id_; }
  /// The other ends of the child's standard streams.
  int input() const { return input_.get(); }
  int output() const { return output_.get(); }
  int errors() const { return errors_.get(); }

  /// The child reads the end of its input, and a thread that waits to write there is released.
  void close_input();
  /// Signals the child's group. Not to be called while another thread waits.
  void kill(int signal = 9);
  ExitStatus wait();
  std::optional<ExitStatus> wait_for(double seconds);

 private:
  int id_ = -1;
  Descriptor input_;
  Descriptor output_;
  Descriptor errors_;
  std::optional<ExitStatus> status_;
};

struct ProcessResult {
  ExitStatus status;
  std::string output;
  std::string errors;
  bool timed_out = false;
};

/// Runs a command to its end, or kills it after `timeout` seconds if that is not 0. Cancelling kills it, and throws.
ProcessResult run_process(const Command& command, std::string_view input = {}, double timeout = 0,
                          const ProcessOptions& options = {}, const Progress& progress = {});

/// Writes all of `bytes` to a stream. False if its reader has gone.
bool write_stream(int descriptor, std::string_view bytes);

/// Where the PATH has a program, or "".
std::string find_program(const std::string& name);

/// The words of a command as a user types it. Quotes and backslashes group, and nothing expands.
Command split_command(std::string_view text);
/// Text that `split_command`, or a POSIX shell, reads as exactly these words.
std::string quote_command(const Command& command);

}  // namespace weft
