// The engine's control flow.

#include <algorithm>
#include <bit>
#include <chrono>

#include "runtime/engine.h"

namespace weft::runtime {
namespace {

/// A GPU runs a graph of launches far faster than the host can launch them. So a loop that needs nothing of the host
/// goes there this many iterations at a time, and the graphs of this many iterations are kept.
constexpr int64_t iterations_at_once = 32;
constexpr int64_t iterations_kept = 4096;

double microseconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

std::span<const Launch> Engine::launches_of(const Step& step) const {
  return std::span(variant().launches).subspan(step.first, step.count);
}

void Engine::launch(size_t number) {
  const Step& step = variant().steps[number];
  Bound& bound = bounds_[current_][number];
  if (!is_current(bound)) {
    reserve(launches_of(step), step);
    if (bound.sequence) {
      bind(bound.calls, shapes_);
      stamp(bound, shapes_);
    } else {
      bound = prepare(launches_of(step), shapes_);
    }
  }
  if (traced_.empty() || step.count == 0) return bound.sequence->run();
  launch_traced(step, bound);
}

void Engine::launch_traced(const Step& step, const Bound& bound) {
  // Reading the clock would slow a loop of brief steps, so only some of those are timed, and stand for the next ones.
  constexpr double brief_us = 2;
  constexpr int64_t timed_at_first = 4;
  constexpr int64_t timed_one_in = 16;
  const std::span<Traced> traced = std::span(traced_).subspan(step.first, step.count);
  int64_t& brief_runs = traced[0].brief_runs;
  if (brief_runs >= timed_at_first && brief_runs % timed_one_in != 0) {
    bound.sequence->run();
    ++brief_runs;
  } else {
    const double start = traced[0].first_start < 0 ? microseconds_since(trace_start_) : 0;
    const std::vector<Interval> intervals = bound.sequence->trace();
    if (intervals.empty()) return;
    for (size_t i = 0; i < traced.size(); ++i) {
      if (traced[i].first_start < 0) traced[i].first_start = start + intervals[i].start;
      traced[i].latest = intervals[i].end - intervals[i].start;
    }
    brief_runs = intervals.back().end < brief_us ? brief_runs + 1 : 0;
  }
  for (Traced& launch : traced) launch.total += launch.latest;
}

void Engine::give(const Step& step, const int64_t* values) {
  for (size_t i = 0; i < step.symbols.size(); ++i) {
    const Symbol& symbol = plan_.symbols[step.symbols[i]];
    if (values[i] < symbol.min || values[i] > symbol.max) {
      throw Error(Status::wrong_shape, step.text + ": " + outside_range(symbol, values[i]));
    }
    shapes_.assign(step.symbols[i], values[i]);
  }
}

void Engine::start_iteration(const Step& loop, int64_t count) {
  shapes_.assign(loop.symbols[0], count);
  shapes_.assign(loop.symbols[1], count);
}

void Engine::launch_iterations(size_t number, int64_t first, int64_t count) {
  const Step& loop = variant().steps[number];
  const std::span<const Launch> launches = launches_of(variant().steps[number + 1]);
  Bound& bound = unrolled_[{current_, number, first % iterations_kept, count}];
  start_iteration(loop, first);
  if (!is_current(bound)) {
    // Memory must have stopped moving before any address is taken.
    for (int64_t i = 0; i < count; ++i) {
      start_iteration(loop, first + i);
      reserve(launches, loop);
      if (bound.calls.size() < count * launches.size()) add_calls(bound, launches);
    }
    for (int64_t i = count; i-- > 0;) {
      start_iteration(loop, first + i);
      bind(std::span(bound.calls).subspan(i * launches.size(), launches.size()), shapes_);
    }
    for (Call& call : bound.calls) call.follows_previous = true;
    if (!bound.sequence) bound.sequence = queue_.prepare(bound.calls);
    stamp(bound, shapes_);
  }
  bound.sequence->run();
  shapes_.assign(loop.symbols[0], first + count);
}

size_t Engine::iterate(size_t number) {
  const Step& loop = variant().steps[number];
  const bool only_launches = static_cast<size_t>(loop.target) == number + 3 &&
                             variant().steps[number + 1].action == Action::launch &&
                             plan_.expressions[loop.condition].operation == Operation::constant;
  const int64_t most = std::min(limits.iterations, plan_.symbols[loop.symbols[0]].max);
  while (true) {
    const int64_t count = shapes_.symbols()[loop.symbols[0]];
    const int64_t left = shapes_[loop.values[0]] - count;
    if (left <= 0 || shapes_[loop.condition] == 0) return loop.target;
    if (cancelled.load(std::memory_order_relaxed)) {
      throw Error(Status::cancelled,
                  loop.text + ": the run was cancelled after " + std::to_string(count) + " iterations");
    }
    if (count >= most) {
      throw Error(Status::over_limit,
                  loop.text + ": it has not ended after " + std::to_string(most) + " iterations, which is the limit");
    }
    if (!only_launches || model_.device().uses_host_memory()) {
      start_iteration(loop, count);
      return number + 1;
    }
    const auto together = static_cast<uint64_t>(std::min({left, most - count, iterations_at_once}));
    launch_iterations(number, count, static_cast<int64_t>(std::bit_floor(together)));
  }
}

void Engine::follow_steps() {
  const std::vector<Step>& steps = variant().steps;
  auto* const values = reinterpret_cast<int64_t*>(values_.get());
  for (size_t next = 0; next < steps.size();) {
    const size_t number = next++;
    const Step& step = steps[number];
    switch (step.action) {
      case Action::launch: launch(number); break;
      case Action::read:
        reserve(step.from, step);
        queue_.copy(values, address(step.from, shapes_), step.symbols.size() * sizeof(int64_t));
        queue_.end(true);
        give(step, values);
        break;
      case Action::assign:
        for (size_t i = 0; i < step.values.size(); ++i) values[i] = shapes_[step.values[i]];
        give(step, values);
        break;
      case Action::require: shapes_.require(step.condition, step.text); break;
      case Action::copy:
        reserve(step.to, step);
        reserve(step.from, step);
        queue_.copy(address(step.to, shapes_), address(step.from, shapes_), shapes_[plan_.buffers[step.from].bytes]);
        break;
      case Action::jump:
        if (shapes_[step.condition] == 0) next = step.target;
        break;
      case Action::loop:
        shapes_.assign(step.symbols[0], 0);
        next = iterate(number);
        break;
      case Action::repeat: {
        const int32_t count = steps[step.target].symbols[0];
        shapes_.assign(count, shapes_.symbols()[count] + 1);
        next = iterate(step.target);
        break;
      }
    }
  }
}

void Engine::run() {
  if (variant().steps.empty()) return bounds_[current_][0].sequence->run();
  if (queue_.capturing()) {
    throw Error(
        Status::invalid_argument,
        "the stream is being captured, and this model has loops, branches or shapes from data, which need the host");
  }
  try {
    follow_steps();
  } catch (const Error& error) {
    queue_.end(true);
    // What this run has taken should not count against the next one.
    if (error.status() == Status::over_limit || error.status() == Status::out_of_memory) {
      std::fill(growing_.begin(), growing_.end(), Growing());
      ++growths_;
    }
    throw;
  }
}

double Engine::time(int repeats) {
  if (variant().steps.empty()) return bounds_[current_][0].sequence->time(repeats);
  // The host takes part, so its clock is the one that counts.
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < repeats; ++i) run();
  queue_.end(true);
  return microseconds_since(start) / repeats;
}

std::vector<Interval> Engine::trace() {
  if (variant().steps.empty()) return bounds_[current_][0].sequence->trace();
  if (!model_.device().uses_host_memory()) return {};
  traced_.assign(variant().launches.size(), {});
  const std::shared_ptr<void> reset(nullptr, [this](void*) { traced_.clear(); });
  trace_start_ = std::chrono::steady_clock::now();
  run();
  double idle = microseconds_since(trace_start_);
  for (const Traced& launch : traced_) idle = std::max(idle - launch.total, 0.0);
  std::vector<Interval> intervals;
  double end = 0;
  for (size_t i = 0; i < traced_.size(); ++i) {
    if (traced_[i].first_start < 0) continue;
    // In a loop's branch, a launch may first run long after those that follow it.
    const double gap = std::clamp(traced_[i].first_start - end, 0.0, idle);
    idle -= gap;
    intervals.push_back({variant().launches[i].group, end + gap, end + gap + traced_[i].total});
    end = intervals.back().end;
  }
  // As on a GPU, what follows the last launch is shown before the first one of the next run.
  for (Interval& interval : intervals) interval = {interval.group, interval.start + idle, interval.end + idle};
  return intervals;
}

}  // namespace weft::runtime
