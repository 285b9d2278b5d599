#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "runtime/plan.h"

// What the runtime needs of a machine. Most callers want only `open_cpu` or `open_cuda`, and then executable.h.

namespace weft::runtime {

/// Device memory, aligned to 256 bytes and unwritten.
using Allocation = std::shared_ptr<std::byte>;
/// A `CUstream`. Other devices ignore it.
using Stream = void*;

/// A compiled kernel.
struct Code {
  std::string_view image;  ///< A cubin; for `sim`, serialised IR. It is needed only while it loads.
  void* entry = nullptr;   ///< On the CPU, the function itself, which must stay loaded.
};

/// A loaded kernel. Only the device that made it knows its type.
using Function = std::shared_ptr<void>;

/// A launch with its expressions evaluated.
struct Call {
  const Launch* launch = nullptr;
  const EntryPoint* kernel = nullptr;
  void* function = nullptr;
  std::array<int64_t, 3> grid = {};
  std::vector<void*> addresses;  ///< Of the launch's buffers.
  std::vector<int64_t> sizes;    ///< Their bytes.
  std::vector<int64_t> symbols;

  struct View {
    void* address = nullptr;
    std::vector<int64_t> extents;
    std::vector<int64_t> strides;
  };
  std::vector<View> views;  ///< Of the launch's tensor maps.

  bool follows_previous = false;  ///< It depends on the call before it, whatever its launch says.
  uint64_t revision = 0;          ///< Grows whenever one of the values above changes.

  bool empty() const { return grid[0] < 1 || grid[1] < 1 || grid[2] < 1; }
};

/// When a launch ran, in microseconds since its run began.
struct Interval {
  int32_t group = 0;
  double start = 0;
  double end = 0;
};

/// Calls, made ready to run many times on one queue. It sees the values that they have when it runs.
class Sequence {
 public:
  virtual ~Sequence() = default;
  virtual void run() = 0;
  /// The mean microseconds of `repeats` runs back to back.
  virtual double time(int repeats) = 0;
  /// Runs once, and tells when each call ran. A device whose launches the host cannot watch does neither.
  virtual std::vector<Interval> trace() { return {}; }
};

/// Work that happens in order, for one thread at a time. The defaults suit a device that works before it returns.
class Queue {
 public:
  virtual ~Queue() = default;
  /// The calls must outlive the result, and the result must not outlive the queue.
  virtual std::unique_ptr<Sequence> prepare(std::span<const Call> calls) = 0;

  /// Sends the work that follows to that stream, or to the queue's own, after all of the queue's earlier work.
  virtual void begin(std::optional<Stream> /*stream*/) {}
  /// Whether that work is recorded into a graph of the caller's, in which case nothing may wait for it.
  virtual bool capturing() const { return false; }
  /// Either side may be host memory.
  virtual void copy(void* to, const void* from, size_t bytes);
  virtual void end(bool /*wait*/) {}
  /// Remembers the work so far under a small number, so that the host can wait for it while later work runs.
  virtual void mark(size_t /*number*/) {}
  virtual void wait_for(size_t /*number*/) {}
};

/// A range of addresses, each page of which has memory only while it is mapped.
class Reservation {
 public:
  virtual ~Reservation() = default;
  virtual std::byte* address() const = 0;
  virtual int64_t page_bytes() const = 0;
  /// Throws `Status::out_of_memory`.
  virtual void map(int64_t page) = 0;
  /// No work that uses the page may be pending.
  virtual void unmap(int64_t page) = 0;
};

/// Safe to use from several threads. The defaults suit a device that works in host memory.
class Device {
 public:
  virtual ~Device() = default;
  /// Throws if this device cannot run the plan's kernels.
  virtual void check(const Plan& plan) const = 0;
  virtual Function load(const EntryPoint& kernel, const Code& code) = 0;
  virtual std::unique_ptr<Queue> make_queue() = 0;

  virtual bool uses_host_memory() const { return true; }
  /// What kernels need of a tensor's address, beyond its elements' own alignment.
  virtual size_t alignment() const { return 1; }
  /// Whether kernels can reach an address that a caller says is the device's.
  virtual bool reaches(const void* /*address*/) const { return true; }
  virtual Allocation allocate(size_t bytes);
  virtual std::unique_ptr<Reservation> reserve(int64_t bytes);
  /// Host memory that a queue can copy to without waiting.
  virtual Allocation allocate_pinned(size_t bytes) { return Device::allocate(bytes); }
  /// Either side may be host memory. This and `fill` return when they are done.
  virtual void copy(void* to, const void* from, size_t bytes);
  virtual void fill(void* to, std::byte value, size_t bytes);
};

/// This machine's processor. With 0 threads, it uses as many as its affinity and its control group allow.
std::shared_ptr<Device> open_cpu(int threads = 0);
/// Throws `Status::no_driver` without a driver or a GPU. It works in the GPU's primary context.
std::shared_ptr<Device> open_cuda(int ordinal = 0);

struct GpuProperties {
  std::string name;
  int capability = 0;  ///< 90 for sm_90.
  int processors = 0;
  int max_threads = 0;
  int64_t shared_bytes = 0;  ///< The most that one block may use.
  int64_t l2_bytes = 0;
  int driver_version = 0;  ///< 13000 for CUDA 13.0.
};

/// Throws as `open_cuda` does, but makes no context.
GpuProperties describe_gpu(int ordinal = 0);
/// The most blocks, up to the portable 8, that can form a cluster when each takes a whole multiprocessor. A partition
/// of a GPU may have fewer than the whole. It is 1 before sm_90.
int largest_cluster(int ordinal = 0);

}  // namespace weft::runtime
