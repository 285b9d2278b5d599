#include <algorithm>
#include <chrono>
#include <tuple>

#include "runtime/device.h"
#include "runtime/error.h"
#include "runtime/processor.h"
#include "runtime/thread_pool.h"

namespace weft::runtime {
namespace {

using Entry = void (*)(void* const* globals, const int64_t* symbols, void* shared, int64_t begin, int64_t end);

double microseconds_of(const auto& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

/// Each thread's scratch memory. A queue runs one sequence at a time, so they share it.
struct Scratch {
  Allocation memory;
  int64_t bytes = 0;  ///< For one thread.
};

class CpuSequence : public Sequence {
 public:
  CpuSequence(ThreadPool& pool, const Scratch& scratch, std::span<const Call> calls)
      : pool_(pool), scratch_(scratch), calls_(calls) {}

  void run() override {
    for (const Call& call : calls_) run_call(call);
  }

  double time(int repeats) override {
    const auto run_all = [&] {
      for (int i = 0; i < repeats; ++i) run();
    };
    return microseconds_of(run_all) / repeats;
  }

  std::vector<Interval> trace() override {
    std::vector<Interval> intervals(calls_.size());
    const auto start = std::chrono::steady_clock::now();
    double now = 0;
    for (size_t i = 0; i < calls_.size(); ++i) {
      run_call(calls_[i]);
      const double end = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
      intervals[i] = {calls_[i].launch->group, now, end};
      now = end;
    }
    return intervals;
  }

 private:
  void run_call(const Call& call) {
    if (call.empty()) return;
    current_ = &call;
    pool_.run(call.grid[0] * call.grid[1] * call.grid[2], run_blocks, this);
  }

  static void run_blocks(const void* data, int thread, int64_t begin, int64_t end) {
    const auto& self = *static_cast<const CpuSequence*>(data);
    const Call& call = *self.current_;
    std::byte* scratch = self.scratch_.memory.get() + thread * self.scratch_.bytes;
    reinterpret_cast<Entry>(call.function)(call.addresses.data(), call.symbols.data(), scratch, begin, end);
  }

  ThreadPool& pool_;
  const Scratch& scratch_;
  std::span<const Call> calls_;
  const Call* current_ = nullptr;
};

class CpuQueue : public Queue {
 public:
  CpuQueue(Device& device, ThreadPool& pool) : device_(device), pool_(pool) {}

  std::unique_ptr<Sequence> prepare(std::span<const Call> calls) override {
    int64_t bytes = 0;
    for (const Call& call : calls) bytes = std::max(bytes, aligned_size(call.kernel->shared_bytes));
    if (!scratch_.memory || bytes > scratch_.bytes) {
      scratch_ = {device_.allocate(bytes * pool_.size()), bytes};
      device_.fill(scratch_.memory.get(), {}, bytes * pool_.size());  // Or the first run would wait for its pages.
    }
    return std::make_unique<CpuSequence>(pool_, scratch_, calls);
  }

 private:
  Device& device_;
  ThreadPool& pool_;
  Scratch scratch_;
};

class CpuDevice : public Device {
 public:
  explicit CpuDevice(int threads) : pool_(std::make_unique<ThreadPool>(threads)) {}

  ~CpuDevice() override {
    if (pool_->is_forked()) std::ignore = pool_.release();
  }

  void check(const Plan& plan) const override {
    if (plan.device != "cpu") throw Error(Status::wrong_device, "the plan is for " + plan.device + ", not for cpu");
    if (!processor_runs(plan.architecture)) {
      throw Error(Status::wrong_device, "the kernels use " + plan.architecture +
                                            " instructions, which this processor lacks; export for a lower level");
    }
  }

  Function load(const EntryPoint& kernel, const Code& code) override {
    if (code.entry == nullptr) throw Error(Status::invalid_argument, "kernel " + kernel.entry + " has no code");
    return {Function(), code.entry};
  }

  std::unique_ptr<Queue> make_queue() override { return std::make_unique<CpuQueue>(*this, *pool_); }

 private:
  std::unique_ptr<ThreadPool> pool_;
};

}  // namespace

std::shared_ptr<Device> open_cpu(int threads) {
  return std::make_shared<CpuDevice>(threads > 0 ? threads : usable_processors());
}

}  // namespace weft::runtime
