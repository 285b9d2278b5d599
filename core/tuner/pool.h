#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "protocol/jobs.h"
#include "tuner/client/worker.h"

namespace weft::tuner {

/// Workers with like devices, as one. A lost worker is started again, and its jobs come back to be sent anew.
/// It is for one thread.
class Pool {
 public:
  /// Waits for the first worker, whose device is the pool's. The others join as they answer.
  Pool(const std::vector<client::Worker*>& workers, const Progress& progress);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  const protocol::Device& device() const { return device_; }
  int64_t jobs_out() const;
  /// How many more jobs would keep the workers busy. On the CPU there is no room until all are back, since preparing
  /// the next would disturb their timing.
  int64_t room() const;

  /// Sends a job to the least busy worker, or, if its time must compare exactly with others', always to the same one.
  /// False if no worker is up.
  bool send(uint64_t ticket, protocol::Job job, bool on_one_device);
  /// Stops the jobs that are out.
  void recall();

  struct Answer {
    uint64_t ticket = 0;
    std::optional<protocol::Reply> reply;  ///< None if the job was recalled, or its worker lost.
  };
  /// What has come back, after waiting a moment if nothing has. Throws when no worker is left, and none returns.
  std::vector<Answer> collect();

  /// Says which worker is awaited, while none is up.
  std::string waiting_for() const;
  std::vector<std::string> take_warnings();

 private:
  enum class State : uint8_t { joining, up, lost, left_out };

  struct Member {
    client::Worker* worker = nullptr;
    State state = State::joining;
    int64_t compilers = 0;  ///< 0 until it has first answered.
    int64_t jobs_out = 0;
    int64_t life = 0;    ///< Counts its starts.
    int64_t losses = 0;  ///< Since it last finished a job.
    Stopwatch since_loss;
    std::string cause;
  };

  struct Letter {
    size_t member = 0;
    int64_t life = 0;
    std::optional<uint64_t> ticket;  ///< None for the answer to `join`.
    protocol::Reply reply;
  };

  /// Callbacks share this, so it may outlive the pool.
  struct Mailbox {
    std::mutex mutex;
    std::condition_variable arrived;
    std::deque<Letter> letters;
  };

  void submit(size_t member, std::optional<uint64_t> ticket, protocol::Job job);
  void join(size_t member);
  void admit(Member& member, const protocol::Reply& reply);
  void lose(Member& member, const std::string& cause);
  void revive();

  protocol::Device device_;
  std::vector<Member> members_;
  std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  Progress jobs_;
  Progress joins_;
  std::vector<std::string> warnings_;
};

}  // namespace weft::tuner
