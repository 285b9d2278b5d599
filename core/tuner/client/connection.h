#pragma once

#include <atomic>
#include <functional>
#include <map>

#include "protocol/stream.h"
#include "tuner/client/address.h"
#include "tuner/client/worker.h"

namespace weft::client {

/// One life of a worker's process. Jobs may be submitted at once: they wait in the stream until it has started.
class Connection {
 public:
  Connection(Address address, const std::string& cache, std::function<void(std::string)> warn);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  /// Jobs without a reply end as lost.
  ~Connection();

  void submit(Job job, std::function<void(Reply)> done, const Progress& cancellation);

  bool lost() const;
  /// Whether the worker has greeted.
  bool started() const { return started_; }
  /// The last that `ssh` or `srun` said while it had not, such as that the job is queued.
  std::string waiting_reason() const;

 private:
  struct Pending {
    std::function<void(Reply)> done;
    Progress cancellation;
  };

  void serve_replies();
  void await_greeting();
  void read_replies();
  [[noreturn]] void explain_failed_start(const std::string& banner);
  void finish(uint64_t id, Reply reply);
  void finish_cancelled();

  Address address_;
  std::function<void(std::string)> warn_;
  Process process_;
  Inbox inbox_;
  Outbox outbox_;
  std::atomic<bool> started_ = false;
  std::atomic<bool> closing_ = false;
  std::atomic<uint64_t> last_id_ = 0;

  mutable std::mutex mutex_;
  std::map<uint64_t, Pending> pending_;
  std::optional<Reply> loss_;
  std::string waiting_reason_;

  std::thread reader_;
};

}  // namespace weft::client
