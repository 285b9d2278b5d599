#include "tuner/client/connection.h"

#include <csignal>

#include "tuner/client/worker.h"

namespace weft::client {
namespace {

constexpr double tick = 0.05;  // Seconds between looks at cancellations.
constexpr size_t longest_banner = 1 << 16;
constexpr int command_not_found = 127;

bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

/// What to tell the user when `ssh` has said this.
std::string ssh_advice(std::string_view errors) {
  if (contains(errors, "Permission denied (") || contains(errors, "Too many authentication failures")) {
    return "the host refused your SSH key. Weft cannot ask for a password: add the key to ssh-agent, or open a "
           "ControlMaster connection first";
  }
  if (contains(errors, "Host key verification failed")) {
    return "the host's key is unknown or has changed. Connect once with ssh in a terminal";
  }
  return "";
}

}  // namespace

Connection::Connection(Address address, const std::string& cache, std::function<void(std::string)> warn)
    : address_(std::move(address)),
      warn_(std::move(warn)),
      process_(address_.command),
      inbox_(process_.output(), process_.errors()),
      outbox_(process_.input()) {
  outbox_.send(encode(Job{.request = Setup{.local = address_.local, .cache = address_.local ? cache : ""}}));
  reader_ = std::thread([this] { serve_replies(); });
}

Connection::~Connection() {
  closing_ = true;
  process_.close_input();
  reader_.join();
  if (started_ && process_.wait_for(2)) return;
  // Asked in this way, `srun` withdraws its job.
  process_.kill(SIGTERM);
  process_.wait_for(0.5);
}

void Connection::submit(Job job, std::function<void(Reply)> done, const Progress& cancellation) {
  job.id = ++last_id_;
  std::string message = encode(job);
  std::unique_lock lock(mutex_);
  if (loss_) {
    Reply loss = *loss_;
    lock.unlock();
    done(std::move(loss));
    return;
  }
  outbox_.send(std::move(message));
  pending_.emplace(job.id, Pending{std::move(done), cancellation});
}

bool Connection::lost() const {
  const std::lock_guard lock(mutex_);
  return loss_.has_value();
}

std::string Connection::waiting_reason() const {
  const std::lock_guard lock(mutex_);
  return waiting_reason_;
}

void Connection::serve_replies() {
  Reply loss = failure(Status::lost, "the worker was closed");
  try {
    await_greeting();
    read_replies();
  } catch (const NotInstalled& error) {
    loss = failure(Status::not_installed, error.what());
  } catch (const std::exception& error) {
    const char* event = started_ ? "lost" : "cannot start";
    loss = failure(Status::lost, fmt::format("{} the worker on {}: {}", event, address_.name, error.what()));
  }
  process_.close_input();
  std::map<uint64_t, Pending> orphans;
  {
    const std::lock_guard lock(mutex_);
    loss_ = loss;
    orphans.swap(pending_);
  }
  for (auto& [id, orphan] : orphans) orphan.done(loss);
}

void Connection::await_greeting() {
  std::string banner;
  std::string line;
  for (Stopwatch watch; !contains(line, greeting_start);) {
    if (closing_) return;
    if (!line.empty()) banner += line + "\n";
    finish_cancelled();
    const std::optional<std::string> next = inbox_.line(tick);
    line = next.value_or("");
    const std::string errors = inbox_.error_text();
    // A scheduler's queue may take any time.
    if (contains(errors, "srun: ")) watch = {};
    const bool endless = banner.size() + inbox_.unread().size() > longest_banner || watch.seconds() > silence_limit;
    if (!contains(line, greeting_start) && (endless || (!next && inbox_.ended())))
      explain_failed_start(banner + inbox_.unread());
    const std::lock_guard lock(mutex_);
    waiting_reason_ = errors.substr(errors.rfind('\n') + 1);
  }
  const size_t start = line.find(greeting_start);
  banner = excerpt(banner + line.substr(0, start), 200);
  if (!banner.empty()) {
    warn_(
        fmt::format("skipped a login banner, or the output of a start-up file, on {}: \"{}\"", address_.name, banner));
  }
  line.erase(0, start);

  if (line != greeting()) {
    const std::string message =
        fmt::format("{} has Weft {}, and this is {}", address_.name, excerpt(line.substr(greeting_start.size())),
                    greeting().substr(greeting_start.size()));
    if (!address_.ssh.empty()) throw NotInstalled(message);
    fail(ErrorKind::failed, "{}. Update Weft there. For a worker given as \"ssh HOST\", Weft offers to install itself",
         message);
  }
  started_ = true;
}

void Connection::explain_failed_start(const std::string& banner) {
  const std::optional<ExitStatus> status = process_.wait_for(inbox_.ended() ? 1 : 0);
  if (status && status->code == command_not_found && !address_.ssh.empty()) {
    throw NotInstalled(fmt::format("{} has no Weft", address_.name));
  }
  const std::string errors = inbox_.error_text();
  std::string message = ssh_advice(errors);
  if (message.empty()) message = status ? "the command ended with " + to_string(*status) : "no worker answered";
  if (!errors.empty()) message += "\n" + errors;
  if (!excerpt(banner).empty()) {
    message += fmt::format("\nIn place of a worker's greeting came a login banner or other text: \"{}\"",
                           excerpt(banner, 200));
  }
  throw Error(ErrorKind::failed, message);
}

void Connection::read_replies() {
  while (!closing_) {
    finish_cancelled();
    if (const std::optional<std::string> message = inbox_.frame(tick)) {
      Reply reply = decode_reply(*message);
      const uint64_t id = reply.id;
      finish(id, std::move(reply));
    } else if (inbox_.ended() && !closing_) {
      const std::optional<ExitStatus> status = process_.wait_for(1);
      const std::string errors = inbox_.error_text();
      fail(ErrorKind::failed, "it ended{}{}", status ? " with " + to_string(*status) : "",
           errors.empty() ? "" : "\n" + errors);
    } else if (!address_.local && inbox_.silence() > silence_limit) {
      fail(ErrorKind::failed, "it has been silent for {} s", silence_limit);
    }
  }
}

void Connection::finish(uint64_t id, Reply reply) {
  std::unique_lock lock(mutex_);
  const auto entry = pending_.extract(id);
  lock.unlock();
  if (entry) entry.mapped().done(std::move(reply));
}

void Connection::finish_cancelled() {
  std::vector<uint64_t> cancelled;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [id, pending] : pending_) {
      if (pending.cancellation.cancelled()) cancelled.push_back(id);
    }
  }
  for (const uint64_t id : cancelled) {
    outbox_.send(encode(Job{.request = Cancel{id}}));
    finish(id, failure(Status::failed, "cancelled", ErrorKind::cancelled));
  }
}

}  // namespace weft::client
