#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <tuple>

#include "runtime/executable.h"

namespace weft::runtime {

/// Follows a variant's steps for one context: it binds launches to shapes and addresses, drives loops and branches, and
/// owns the memory whose size follows from data. Ports are numbered with the inputs first, then the outputs. A plan
/// with state has its states in their place.
class Engine {
 public:
  /// It reads `ports`, where kernels find each port, on every run. All the arguments must outlive it.
  Engine(const Executable& model, Queue& queue, Shapes& shapes, std::byte* arena, const std::vector<void*>& ports);

  /// Chooses the variant for the present shapes, and binds what it can. It sends nothing to the queue.
  void choose();
  void set_up();
  void run();
  /// Of a plan with state: runs those variants in order, as one sequence, each at its own value of the one symbol.
  void run_joined(const std::vector<size_t>& variants, const std::vector<int64_t>& values);
  double time(int repeats);
  std::vector<Interval> trace();

  const Variant& variant() const { return plan_.variants[current_]; }
  /// Where a run leaves an output whose shape follows from data.
  const std::byte* found_output(size_t output) const { return growing_[output].memory.get(); }

  Limits limits;
  std::atomic<bool> cancelled = false;

 private:
  /// Launches with the values that they have for one choice of shapes and addresses.
  struct Bound {
    std::vector<Call> calls;
    std::unique_ptr<Sequence> sequence;
    std::vector<int64_t> symbols;
    std::vector<void*> ports;
    uint64_t growths = 0;
  };

  struct Joined {
    std::vector<Launch> launches;
    Bound bound;
    std::vector<int64_t> values;
  };

  struct Growing {
    Allocation memory;
    int64_t bytes = 0;
  };

  /// What `trace` has seen of a launch, in microseconds.
  struct Traced {
    double first_start = -1;
    double total = 0;
    double latest = 0;
    int64_t brief_runs = 0;  ///< Of a step's first launch: how many times in a row the step was brief.
  };

  Growing* growing_of(const Buffer& buffer);
  void reserve(BufferId id, const Step& step);
  void reserve(std::span<const Launch> launches, const Step& step);
  void* address(BufferId id, const Shapes& at);
  void add_calls(Bound& bound, std::span<const Launch> launches) const;
  bool is_current(const Bound& bound) const;
  void bind(std::span<Call> calls, const Shapes& at);
  void stamp(Bound& bound, const Shapes& at) const;
  Bound prepare(std::span<const Launch> launches, const Shapes& at);

  std::span<const Launch> launches_of(const Step& step) const;
  void follow_steps();
  void launch(size_t number);
  void launch_traced(const Step& step, const Bound& bound);
  void give(const Step& step, const int64_t* values);
  /// Starts the next iteration of the loop at `number`, if it has one. Returns the step to go on from.
  size_t iterate(size_t number);
  void start_iteration(const Step& loop, int64_t count);
  void launch_iterations(size_t number, int64_t first, int64_t count);

  const Executable& model_;
  const Plan& plan_;
  Queue& queue_;
  Shapes& shapes_;
  std::byte* arena_;
  const std::vector<void*>& ports_;

  size_t current_ = 0;
  std::vector<std::vector<Bound>> bounds_;  ///< For each variant and step. A variant without steps has one.
  /// Several iterations of a loop as one sequence: by variant, step, first iteration and number of iterations.
  std::map<std::tuple<size_t, size_t, int64_t, int64_t>, Bound> unrolled_;
  std::map<std::vector<size_t>, Joined> joined_;
  std::vector<Traced> traced_;  ///< During `trace`, one for each launch.
  std::chrono::steady_clock::time_point trace_start_;

  std::vector<Growing> growing_;  ///< One for each output, and then the plan's.
  uint64_t growths_ = 0;
  Allocation values_;  ///< Host memory for what a step reads or assigns.
};

}  // namespace weft::runtime
