#include "jobs.h"

namespace weft::workbench {

std::optional<Error> error_of(const std::function<void()>& work) {
  try {
    work();
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return Error(ErrorKind::failed, "there is not enough memory");
  } catch (const std::exception& error) {
    return Error(ErrorKind::failed, error.what());
  }
}

Jobs::Jobs() : thread_([this] { serve(); }) {}

Jobs::~Jobs() {
  abandon();
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void Jobs::start(Work work, std::function<void(const Error&)> failed,
                 std::function<void(const ProgressReport&)> moved) {
  abandon();
  busy_ = true;
  const auto send = [this, generation = generation_](Reply reply) {
    const auto deliver = [this, generation, reply = std::move(reply)] {
      if (generation == generation_) reply();
    };
    QMetaObject::invokeMethod(&receiver_, deliver, Qt::QueuedConnection);
  };
  progress_ = Progress([send, moved = std::move(moved)](const ProgressReport& report) {
    if (moved) send([moved, report] { moved(report); });
  });
  const std::lock_guard lock(mutex_);
  next_ = [this, job = Job{progress_, send}, work = std::move(work), failed = std::move(failed)] {
    Reply last;
    if (const auto error = error_of([&] { last = work(job); })) last = [failed, error] { failed(*error); };
    job.send([this, failed, last = std::move(last)] {
      busy_ = false;
      if (const auto error = error_of(last)) failed(*error);
    });
  };
  wake_.notify_one();
}

void Jobs::abandon() {
  ++generation_;
  busy_ = false;
  progress_.cancel();
  const std::lock_guard lock(mutex_);
  next_ = nullptr;
}

void Jobs::serve() {
  while (true) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return closing_ || next_; });
    if (closing_) return;
    const std::function<void()> job = std::exchange(next_, nullptr);
    lock.unlock();
    job();
  }
}

}  // namespace weft::workbench
