#include "support/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "support/error.h"

namespace weft {
namespace {

struct Ends {
  Descriptor ours;
  Descriptor theirs;
};

/// A socket, unlike a pipe, can be written without the risk of SIGPIPE.
Ends make_input() {
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail(ErrorKind::failed, "socketpair: {}", system_error_text());
  }
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

Ends make_output() {
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail(ErrorKind::failed, "pipe: {}", system_error_text());
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

std::vector<char*> pointers_to(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_with(const std::vector<std::string>& settings) {
  std::vector<std::string> all = settings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name(*entry, std::strcspn(*entry, "=") + 1);
    const auto replaces = [&](const std::string& setting) { return setting.starts_with(name); };
    if (std::none_of(settings.begin(), settings.end(), replaces)) all.emplace_back(*entry);
  }
  return all;
}

int spawn(const Command& command, const ProcessOptions& options, std::array<int, 3> streams) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int stream = 0; stream < 3; ++stream) posix_spawn_file_actions_adddup2(&actions, streams[stream], stream);
  if (!options.folder.empty()) posix_spawn_file_actions_addchdir_np(&actions, options.folder.c_str());

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigaddset(&signals, SIGPIPE);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  const std::vector<std::string> environment = environment_with(options.environment);
  pid_t id = -1;
  const int error = posix_spawnp(&id, command[0].c_str(), &actions, &attributes, pointers_to(command).data(),
                                 pointers_to(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  errno = error;
  if (error != 0) fail(ErrorKind::failed, "cannot start {}: {}", command[0], system_error_text());
  return id;
}

ExitStatus decode_status(int status) {
  return WIFSIGNALED(status) ? ExitStatus{.signal = WTERMSIG(status)} : ExitStatus{.code = WEXITSTATUS(status)};
}

/// Takes what a ready stream holds, and retires the stream at its end.
void drain(pollfd& stream, std::string& text) {
  if (stream.revents == 0) return;
  std::array<char, 1 << 16> piece;
  const ssize_t count = TEMP_FAILURE_RETRY(read(stream.fd, piece.data(), piece.size()));
  if (count > 0) text.append(piece.data(), count);
  if (count <= 0) stream.fd = -1;
}

}  // namespace

std::string to_string(ExitStatus status) {
  if (status.signal != 0) return fmt::format("signal {} ({})", status.signal, strsignal(status.signal));
  return fmt::format("exit status {}", status.code);
}

Process::Process(const Command& command, const ProcessOptions& options) {
  if (command.empty()) fail(ErrorKind::invalid, "the command is empty");
  Ends input = make_input();
  Ends output = make_output();
  Ends errors = make_output();
  id_ = spawn(command, options, {input.theirs.get(), output.theirs.get(), errors.theirs.get()});
  input_ = std::move(input.ours);
  output_ = std::move(output.ours);
  errors_ = std::move(errors.ours);
}

Process::~Process() {
  kill();
  wait();
}

void Process::close_input() { shutdown(input_.get(), SHUT_RDWR); }

void Process::kill(int signal) {
  if (!status_) ::kill(-id_, signal);
}

ExitStatus Process::wait() {
  if (!status_) {
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(id_, &status, 0));
    status_ = decode_status(status);
  }
  return *status_;
}

std::optional<ExitStatus> Process::wait_for(double seconds) {
  const Stopwatch watch;
  for (useconds_t pause = 200; !status_; pause = std::min(2 * pause, 20'000U)) {
    int status = 0;
    if (waitpid(id_, &status, WNOHANG) != 0) status_ = decode_status(status);
    if (status_ || watch.seconds() >= seconds) break;
    usleep(pause);
  }
  return status_;
}

ProcessResult run_process(const Command& command, std::string_view input, double timeout, const ProcessOptions& options,
                          const Progress& progress) {
  Process process(command, options);
  ProcessResult result;
  const Stopwatch watch;
  std::array<pollfd, 3> streams = {
      {{process.input(), POLLOUT, 0}, {process.output(), POLLIN, 0}, {process.errors(), POLLIN, 0}}};
  while (streams[1].fd >= 0 || streams[2].fd >= 0) {
    if (progress.cancelled()) progress.checkpoint();
    if (timeout > 0 && watch.seconds() > timeout) break;
    if (poll(streams.data(), streams.size(), 100) <= 0) continue;
    if (streams[0].revents != 0) {
      const ssize_t count = send(process.input(), input.data(), input.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
      if (count > 0) input.remove_prefix(count);
      if (input.empty() || (count < 0 && errno != EAGAIN)) {
        process.close_input();
        streams[0].fd = -1;
      }
    }
    drain(streams[1], result.output);
    drain(streams[2], result.errors);
  }
  result.timed_out = timeout > 0 && !process.wait_for(timeout - watch.seconds());
  if (result.timed_out) process.kill();
  result.status = process.wait();
  return result;
}

bool write_stream(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    ssize_t count = send(descriptor, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno == ENOTSOCK) count = write(descriptor, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (errno == EAGAIN) {
      pollfd stream = {descriptor, POLLOUT, 0};
      poll(&stream, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

std::string find_program(const std::string& name) {
  const auto runs = [](const std::string& path) { return access(path.c_str(), X_OK) == 0 && !is_folder(path); };
  if (name.find('/') != std::string::npos) return runs(name) ? name : "";
  const std::string folders = environment_variable("PATH");
  for (size_t begin = 0; begin < folders.size();) {
    const size_t end = std::min(folders.find(':', begin), folders.size());
    if (std::string path = join_path(folders.substr(begin, end - begin), name); runs(path)) return path;
    begin = end + 1;
  }
  return "";
}

Command split_command(std::string_view text) {
  Command words;
  bool in_word = false;
  char quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (quote == 0 && std::isspace(static_cast<unsigned char>(letter)) != 0) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (quote != 0 && letter == quote) {
      quote = 0;
    } else if (quote == 0 && (letter == '\'' || letter == '"')) {
      quote = letter;
    } else {
      words.back() += letter == '\\' && quote != '\'' && i + 1 < text.size() ? text[++i] : letter;
    }
  }
  if (quote != 0) fail(ErrorKind::invalid, "a quote is not closed in the command: {}", text);
  return words;
}

std::string quote_command(const Command& command) {
  constexpr std::string_view plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:@,";
  std::string text;
  for (const std::string& word : command) {
    if (!text.empty()) text += ' ';
    if (!word.empty() && word.find_first_not_of(plain) == std::string::npos) {
      text += word;
      continue;
    }
    text += '\'';
    for (const char letter : word) text += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
    text += '\'';
  }
  return text;
}

}  // namespace weft
