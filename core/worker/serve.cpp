#include "worker/serve.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <ctime>

#include "support/allocator.h"
#include "worker/executor.h"
#include "worker/nvrtc.h"
#include "worker/supervisor.h"

namespace weft::worker {
namespace {

constexpr int first_free_descriptor = 3;

std::atomic<bool> asked_to_stop = false;

std::optional<Job> next_job(Inbox& inbox, bool may_be_silent) {
  while (!asked_to_stop) {
    if (const std::optional<std::string> message = inbox.frame(0.5)) return decode_job(*message);
    if (inbox.ended() || (!may_be_silent && inbox.silence() > silence_limit)) break;
  }
  return std::nullopt;
}

std::string answer(uint64_t id, const std::function<Reply()>& work) {
  Reply reply;
  try {
    reply = work();
  } catch (...) {
    reply = current_failure();
  }
  reply.id = id;
  return encode(reply);
}

/// An executor or a compiler.
[[noreturn]] void serve_as_child(const Setup& setup, Inbox& inbox, int input, int output) {
  prctl(PR_SET_NAME, setup.role == Role::executor ? "weft-executor" : "weft-compiler");
  // An executor that waited for a processor between two launches would count the wait in a kernel's time.
  if (setup.role == Role::compiler) setpriority(PRIO_PROCESS, 0, std::min(getpriority(PRIO_PROCESS, 0) + 10, 19));
  const rlimit no_core = {};
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(SIGALRM, SIG_DFL);
  // Even in the middle of a kernel that hangs, it ends with its supervisor.
  std::thread([input] {
    pollfd stream = {input, POLLRDHUP, 0};
    while (poll(&stream, 1, -1) < 0) continue;
    _exit(0);
  }).detach();

  Executor executor(setup);
  while (const std::optional<Job> job = next_job(inbox, true)) {
    write_frame(output, answer(job->id, [&] {
                  return setup.role == Role::executor ? executor.serve(*job) : serve_compiler(*job);
                }));
  }
  _exit(0);
}

/// Gives each job a thread, which spends its life waiting for compilers and for the executor.
class Server {
 public:
  Server(const Setup& setup, int output) : supervisor_(setup), outbox_(output) {}

  void accept(Job job) {
    const std::lock_guard lock(mutex_);
    if (const auto* cancel = std::get_if<Cancel>(&job.request)) {
      if (running_.contains(cancel->job)) running_[cancel->job].cancel();
      return;
    }
    const Progress progress = running_[job.id];
    std::thread([this, progress, job = std::move(job)]() mutable { work(std::move(job), progress); }).detach();
  }

  /// Cancels all jobs, and gives them a moment to kill their compilers.
  void stop() {
    std::unique_lock lock(mutex_);
    for (const auto& [id, progress] : running_) progress.cancel();
    finished_.wait_for(lock, std::chrono::milliseconds(700), [&] { return running_.empty(); });
  }

 private:
  void work(Job job, const Progress& progress) {
    const uint64_t id = job.id;
    std::string reply = answer(id, [&] { return supervisor_.serve(std::move(job), progress); });
    try {
      // A job that failed because the worker is being stopped must come back as lost, and not as failed.
      if (!progress.cancelled() && !asked_to_stop) outbox_.send(std::move(reply));
    } catch (const Error& error) {
      outbox_.send(answer(id, [&] { return failure(Status::failed, error.what(), error.kind()); }));
    }
    const std::lock_guard lock(mutex_);
    running_.erase(id);
    finished_.notify_all();
  }

  Supervisor supervisor_;
  Outbox outbox_;
  std::mutex mutex_;
  std::condition_variable finished_;
  std::map<uint64_t, Progress> running_;
};

/// Listing a large cache takes a while, so it is done at most once an hour.
void tidy_cache(const std::string& cache) {
  const std::string stamp = join_path(cache, "pruned");
  if (file_status(stamp).modified / 1'000'000'000 > std::time(nullptr) - 3600) return;
  write_file(stamp, "");
  enforce_limit(cache);
}

bool is_read_only(const std::string& cache) {
  const auto is_open = [&](const char* part) { return is_writable(join_path(cache, part)); };
  return !std::ranges::all_of(std::array{".", "binaries", "locks", "scratch", "weights"}, is_open);
}

[[noreturn]] void serve_as_supervisor(Setup setup, Inbox& inbox, int output) {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) std::signal(signal, [](int) { asked_to_stop = true; });
  if (setup.cache.empty()) setup.cache = default_cache_folder();
  std::optional<TemporaryFolder> private_cache;
  if (is_read_only(setup.cache)) setup.cache = private_cache.emplace().path();
  std::optional<Scratch> scratch(setup.cache);
  setup.scratch = scratch->path();
  tidy_cache(setup.cache);
  Server server(setup, output);
  int status = 0;
  try {
    while (std::optional<Job> job = next_job(inbox, setup.local)) server.accept(std::move(*job));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "weft worker: %s\n", error.what());
    status = 1;
  }
  server.stop();
  scratch.reset();
  private_cache.reset();
  // Threads may still wait on a stream that nobody reads. The children end when they see this process go.
  _exit(status);
}

}  // namespace

int serve(int gpu) {
  if (isatty(STDIN_FILENO) != 0) {
    std::fputs("weft worker serves another Weft (see --worker), and not a terminal: leave out ssh's -t\n", stderr);
    return 2;
  }
  // The protocol moves to descriptors of its own, so that nothing that a library prints can get into it.
  const int input = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, first_free_descriptor);
  const int output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, first_free_descriptor);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  std::signal(SIGPIPE, SIG_IGN);
  try {
    write_stream(output, greeting() + "\n");
    Inbox inbox(input);
    const std::optional<Job> first = next_job(inbox, false);
    if (!first) return 0;
    if (!std::holds_alternative<Setup>(first->request)) fail(ErrorKind::failed, "the first message is no setup");
    Setup setup = std::get<Setup>(first->request);
    // An executor's buffers must get fresh pages, as an exported library's do, or its times would differ.
    if (setup.role != Role::executor) keep_freed_memory();
    if (setup.role != Role::supervisor) serve_as_child(setup, inbox, input, output);
    setup.gpu = gpu;
    serve_as_supervisor(std::move(setup), inbox, output);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "weft worker: %s\n", error.what());
    return 1;
  }
}

}  // namespace weft::worker
