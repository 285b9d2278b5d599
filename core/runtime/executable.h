#pragma once

#include <map>

#include "runtime/device.h"
#include "runtime/error.h"
#include "runtime/shapes.h"

namespace weft::runtime {

/// A plan on a device, with its kernels and its weights. Once those are written, any number of threads may share it.
class Executable {
 public:
  /// `code` follows `plan.kernels`.
  Executable(std::shared_ptr<Device> device, Plan plan, std::span<const Code> code);

  void write_weights(int64_t offset, std::span<const std::byte> bytes);
  /// Instead of writing the weight that starts at `offset`: has kernels read it from this memory.
  void place_weight(int64_t offset, Allocation memory) { placed_[offset] = std::move(memory); }

  const Plan& plan() const { return plan_; }
  Device& device() const { return *device_; }

 private:
  friend class Engine;
  std::byte* weight(int64_t offset) const;

  std::shared_ptr<Device> device_;
  Plan plan_;
  std::vector<Function> functions_;
  Allocation weights_;
  std::map<int64_t, Allocation> placed_;
};

/// What ends a run whose data leads too far, with `Status::over_limit`.
struct Limits {
  int64_t bytes = int64_t{8} << 30;  ///< Of the memory for all tensors whose size is found during the run.
  int64_t iterations = 10'000'000;   ///< Of a loop, each time that it runs.
};

/// Room for an output whose shape the caller need not know.
struct OutputBuffer {
  void* data = nullptr;
  int64_t capacity = 0;  ///< In bytes.
  Memory memory = Memory::host;
};

/// The memory and the launches of one run at a time. A run of a plan without steps allocates nothing; one with steps
/// allocates only where it goes further than the runs before it.
class Context {
 public:
  explicit Context(std::shared_ptr<const Executable> model);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  /// The system hands out host memory as it is first touched. This takes it now, so that no run waits for it.
  void claim_memory();

  /// Runs the plan's `setup`, if it has one, and waits. Call it again when the constant inputs' values change.
  void set_up(std::span<const TensorRef> inputs, std::span<const TensorRef> outputs);

  /// Tensors follow the plan's ports, and may differ on every call; `Shapes` gives the outputs' shapes. With any in
  /// host memory it returns when the outputs are written, and otherwise when the work is in the stream. Without a
  /// stream it uses its own, and waits.
  void run(std::span<const TensorRef> inputs, std::span<const TensorRef> outputs, std::optional<Stream> stream = {});
  /// Likewise; `shapes()` then has the outputs' shapes. It returns false if one did not fit, which `fetch` still gives.
  bool run_into(std::span<const TensorRef> inputs, std::span<const OutputBuffer> outputs,
                std::optional<Stream> stream = {});
  /// Copies an output that did not fit in the last run. It waits, as `run` does.
  void fetch(size_t output, const OutputBuffer& buffer, std::optional<Stream> stream = {});
  /// Those of the last run.
  const Shapes& shapes() const;

  void set_limits(const Limits& limits);
  /// Starts the random operators' numbers anew. The seed is 0 at first.
  void seed(uint64_t seed);
  /// Ends the run in progress at its next iteration of a loop, with `Status::cancelled`. Any thread may call it.
  void cancel();

  /// Microseconds for one run, on the device's clock, as the mean of `repeats` runs back to back (for a plan with
  /// steps, on the host's). It repeats the last run without its copies from and to the host, so that run's tensors must
  /// still exist.
  double time(int repeats);
  /// Likewise repeats it once, as `Sequence::trace` does. A launch in a loop has one interval for all its iterations.
  std::vector<Interval> trace();
  /// Those of the last run's variant.
  const std::vector<Launch>& launches() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft::runtime
