#include "tuner/pool.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace weft::tuner {
namespace {

using protocol::Reply;
using protocol::Status;

/// With a pause that doubles up to 15 s, a worker has about two minutes to return.
constexpr int64_t most_losses = 14;

double pause_after(int64_t losses) { return std::min(0.1 * std::exp2(losses - 1), 15.0); }

std::string summary_of(const protocol::Device& device) {
  if (!device.absence.empty()) return fmt::format("no usable device ({})", device.absence);
  return fmt::format("{} ({}, {} processors; {})", device.target.name, device.target.architecture,
                     device.target.processors, device.toolchain);
}

}  // namespace

Pool::Pool(const std::vector<client::Worker*>& workers, const Progress& progress) {
  ensure(!workers.empty(), "tuning needs a worker");
  device_ = workers[0]->device(progress);
  if (device_.target.backend == Backend::sim)
    fail(ErrorKind::invalid, "the simulator reports no times, so it cannot tune");
  if (!device_.absence.empty()) {
    fail(ErrorKind::failed, "cannot measure {} kernels on {}: {}", device_.target.architecture, workers[0]->name(),
         device_.absence);
  }
  for (client::Worker* worker : workers) members_.push_back({.worker = worker});
  members_[0].state = State::up;
  members_[0].compilers = device_.compilers;
  for (size_t member = 1; member < members_.size(); ++member) join(member);
}

Pool::~Pool() {
  jobs_.cancel();
  joins_.cancel();
}

void Pool::submit(size_t member, std::optional<uint64_t> ticket, protocol::Job job) {
  const auto deliver = [mailbox = mailbox_, member, life = members_[member].life, ticket](Reply reply) {
    const std::lock_guard lock(mailbox->mutex);
    mailbox->letters.push_back({member, life, ticket, std::move(reply)});
    mailbox->arrived.notify_one();
  };
  try {
    members_[member].worker->submit(std::move(job), deliver, ticket ? jobs_ : joins_);
  } catch (const Error& error) {
    deliver(protocol::failure(Status::lost, error.what()));
  }
}

void Pool::join(size_t member) {
  members_[member].state = State::joining;
  ++members_[member].life;
  submit(member, std::nullopt, members_[member].worker->description_job());
}

void Pool::admit(Member& member, const Reply& reply) {
  if (reply.status != Status::done && member.compilers > 0) {
    lose(member, reply.message);
  } else if (reply.status == Status::done && summary_of(reply.device) == summary_of(device_)) {
    member.state = State::up;
    member.compilers = reply.device.compilers;
  } else {
    member.state = State::left_out;
    member.cause = reply.status != Status::done
                       ? reply.message
                       : fmt::format("it has {}, unlike {}", summary_of(reply.device), summary_of(device_));
    warnings_.push_back(fmt::format("left out the worker on {}: {}", member.worker->name(), member.cause));
  }
}

void Pool::lose(Member& member, const std::string& cause) {
  if (member.state == State::up) warnings_.push_back(cause);
  member.state = ++member.losses > most_losses ? State::left_out : State::lost;
  member.since_loss = {};
  member.cause = cause;
}

void Pool::revive() {
  for (size_t number = 0; number < members_.size(); ++number) {
    const Member& member = members_[number];
    if (member.state == State::lost && member.since_loss.seconds() > pause_after(member.losses)) join(number);
  }
  if (std::all_of(members_.begin(), members_.end(), [](const Member& m) { return m.state == State::left_out; })) {
    fail(ErrorKind::failed, "no worker is left: {}\nWhat was measured is kept, and the next run goes on from there",
         members_[0].cause);
  }
}

int64_t Pool::jobs_out() const {
  int64_t count = 0;
  for (const Member& member : members_) count += member.jobs_out;
  return count;
}

int64_t Pool::room() const {
  const bool in_batches = !device_.target.is_gpu();
  if (in_batches && jobs_out() > 0) return 0;
  int64_t count = 0;
  for (const Member& member : members_) {
    const int64_t capacity = in_batches ? 3 * member.compilers : 2 * member.compilers + 2;
    if (member.state == State::up) count += std::max<int64_t>(0, capacity - member.jobs_out);
  }
  return count;
}

bool Pool::send(uint64_t ticket, protocol::Job job, bool on_one_device) {
  const auto load = [&](const Member& member) {
    if (member.state != State::up) return HUGE_VAL;
    return on_one_device ? 0 : static_cast<double>(member.jobs_out + 1) / static_cast<double>(member.compilers);
  };
  const auto chosen = std::min_element(members_.begin(), members_.end(),
                                       [&](const Member& a, const Member& b) { return load(a) < load(b); });
  if (chosen->state != State::up) return false;
  ++chosen->jobs_out;
  submit(chosen - members_.begin(), ticket, std::move(job));
  return true;
}

void Pool::recall() { std::exchange(jobs_, {}).cancel(); }

std::vector<Pool::Answer> Pool::collect() {
  std::deque<Letter> letters;
  {
    std::unique_lock lock(mailbox_->mutex);
    mailbox_->arrived.wait_for(lock, std::chrono::milliseconds(100), [&] { return !mailbox_->letters.empty(); });
    letters.swap(mailbox_->letters);
  }
  std::vector<Answer> answers;
  for (Letter& letter : letters) {
    Member& member = members_[letter.member];
    if (!letter.ticket) {
      admit(member, letter.reply);
      continue;
    }
    --member.jobs_out;
    const Status status = letter.reply.status;
    const bool lost = status == Status::lost || status == Status::not_installed;
    if (lost && member.state == State::up && letter.life == member.life) lose(member, letter.reply.message);
    if (status == Status::done) member.losses = 0;
    Answer& answer = answers.emplace_back(Answer{*letter.ticket});
    if (!lost && (status != Status::failed || letter.reply.error != ErrorKind::cancelled))
      answer.reply = std::move(letter.reply);
  }
  revive();
  return answers;
}

std::string Pool::waiting_for() const {
  const auto in_state = [&](auto test) {
    return std::find_if(members_.begin(), members_.end(), [&](const Member& m) { return test(m.state); });
  };
  if (in_state([](State state) { return state == State::up; }) != members_.end()) return "";
  const auto awaited = in_state([](State state) { return state != State::left_out; });
  return awaited != members_.end() ? awaited->worker->name() : "";
}

std::vector<std::string> Pool::take_warnings() {
  for (const Member& member : members_) {
    for (std::string& warning : member.worker->take_warnings()) warnings_.push_back(std::move(warning));
  }
  return std::exchange(warnings_, {});
}

}  // namespace weft::tuner
