#include "worker/benchmark.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <span>
#include <utility>

#include "codegen/stamps.h"
#include "support/progress.h"
#include "worker/timing.h"

namespace weft::worker {
namespace {

using Timeline = std::vector<Span>;

constexpr size_t slot_bytes = codegen::stamp_slots * sizeof(uint64_t);
constexpr double warm_up_seconds = 0.1;
constexpr size_t most_traces = 64;

void warm_up(runtime::Context& context) {
  for (const Stopwatch watch; watch.seconds() < warm_up_seconds;) context.time(1);
}

double length_of(const Timeline& timeline) {
  return timeline.empty() ? 0 : std::ranges::max(timeline, {}, &Span::end).end;
}

/// The run whose length is nearest to `length`. Of those that are about as near, the one whose launches are the nearest
/// to their own medians, so that no kernel is blamed for an interruption.
Timeline typical_of(const std::vector<Timeline>& runs, double length) {
  if (runs.empty()) return {};
  const auto duration = [](const Timeline& run, size_t i) { return i < run.size() ? run[i].end - run[i].start : 0; };
  std::vector<double> medians;
  for (size_t launch = 0; launch < runs[0].size(); ++launch) {
    std::vector<double> durations;
    durations.reserve(runs.size());
    for (const Timeline& run : runs) durations.push_back(duration(run, launch));
    medians.push_back(quantile(durations, 0.5));
  }
  return *std::ranges::min_element(runs, {}, [&](const Timeline& run) {
    double distance = 2 * std::abs(length_of(run) - length);
    for (size_t i = 0; i < medians.size(); ++i) distance += std::abs(duration(run, i) - medians[i]);
    return distance;
  });
}

/// Each launch's time in all the iterations of a loop that lasts `length`, going by the last iteration.
std::vector<double> times_in(std::span<const Stamp> loop, double length) {
  std::vector<double> times;
  for (const Stamp& stamp : loop) {
    // It may have started early, to wait for those that end before it.
    uint64_t start = stamp.start;
    for (const Stamp& other : loop) {
      if (std::pair(other.end, &other) < std::pair(stamp.end, &stamp)) start = std::max(start, other.end);
    }
    times.push_back(static_cast<double>((stamp.end - start) * stamp.count) / 1000);
  }
  // The first to end may have waited for the iteration before, whose ends are overwritten.
  double& first = times[std::ranges::min_element(loop, {}, &Stamp::end) - loop.begin()];
  const double left = length - (std::reduce(times.begin(), times.end()) - first);
  if (left > 0) first = std::min(first, left);
  // The last iteration may be the longest, as when a cache grows.
  const double busy = std::reduce(times.begin(), times.end());
  for (double& time : times) time *= busy > length ? length / busy : 1;
  return times;
}

/// Times many runs, and traces some among them, since a device's speed drifts with its load, and within a second. With
/// no trace to give, `trace_one` returns an empty one.
Benchmark time_and_trace(runtime::Context& context, const std::function<Timeline()>& trace_one) {
  constexpr size_t most_runs = 2000;
  warm_up(context);
  std::vector<double> times;
  const auto wants_more = [&](double seconds) {
    return times.size() < 3 || (times.size() < 10 && seconds < 5) || (times.size() < most_runs && seconds < 1);
  };
  std::vector<Timeline> traces;
  bool can_trace = true;
  for (const Stopwatch watch; wants_more(watch.seconds());) {
    const double done = std::max(watch.seconds(), static_cast<double>(times.size()) / most_runs);
    if (can_trace && times.size() > traces.size() && static_cast<double>(traces.size()) < done * most_traces) {
      can_trace = !traces.emplace_back(trace_one()).empty();
    }
    times.push_back(context.time(1));
  }
  const double median = quantile(times, 0.5);
  return {median, quantile(times, 0.99), std::ssize(times), typical_of(traces, median)};
}

}  // namespace

std::vector<Span> timeline_of(const std::vector<Stamp>& stamps, double run_us) {
  if (stamps.empty()) return {};
  const uint64_t origin = std::ranges::min(stamps, {}, &Stamp::first_start).first_start;
  const auto since_origin = [&](uint64_t time) { return static_cast<double>(time - origin) / 1000; };
  const double overhead = std::max(run_us - since_origin(std::ranges::max(stamps, {}, &Stamp::end).end), 0.0);
  Timeline timeline;
  for (auto next = stamps.begin(); next != stamps.end();) {
    const auto end = next->count < 2
                         ? next + 1
                         : std::find_if(next, stamps.end(), [](const Stamp& stamp) { return stamp.count < 2; });
    const std::span<const Stamp> loop(std::exchange(next, end), end);
    double now = overhead + since_origin(std::ranges::min(loop, {}, &Stamp::first_start).first_start);
    const double length = overhead + since_origin(std::ranges::max(loop, {}, &Stamp::end).end) - now;
    if (loop.size() == 1) {
      timeline.push_back({loop[0].group, now, now + length});
      continue;
    }
    const std::vector<double> times = times_in(loop, length);
    const double gap = (length - std::reduce(times.begin(), times.end())) / static_cast<double>(loop.size() - 1);
    for (size_t i = 0; i < loop.size(); ++i) {
      timeline.push_back({loop[i].group, now, now + times[i]});
      now = timeline.back().end + gap;
    }
  }
  return timeline;
}

Stamps::Stamps(runtime::Device& device, runtime::Plan& plan) : device_(&device) {
  std::vector<runtime::Launch*> launches;
  for (runtime::Variant& variant : plan.variants) {
    for (runtime::Launch& launch : variant.launches) launches.push_back(&launch);
    may_loop_.resize(launches.size(), !variant.steps.empty());
  }
  memory_ = device.allocate(launches.size() * slot_bytes);
  device.fill(memory_.get(), {}, launches.size() * slot_bytes);
  for (runtime::Launch* launch : launches) {
    launch->symbols.push_back(static_cast<runtime::ExprId>(plan.expressions.size()));
    plan.expressions.push_back({.value = reinterpret_cast<intptr_t>(memory_.get() + groups_.size() * slot_bytes)});
    groups_.push_back(launch->group);
  }
}

std::vector<Span> Stamps::trace(runtime::Context& context) const {
  // Without steps, every launch runs and overwrites its stamps, so the run can follow the others undisturbed.
  if (std::ranges::count(may_loop_, true) > 0) device_->fill(memory_.get(), {}, groups_.size() * slot_bytes);
  const double run_us = context.time(1);
  std::vector<uint64_t> times(groups_.size() * codegen::stamp_slots);
  device_->copy(times.data(), memory_.get(), groups_.size() * slot_bytes);
  std::vector<Stamp> stamps;
  for (size_t launch = 0; launch < groups_.size(); ++launch) {
    const auto slots = std::span(times).subspan(launch * codegen::stamp_slots, codegen::stamp_slots);
    if (slots[0] == 0) continue;  // It did not run.
    Stamp& stamp = stamps.emplace_back(
        Stamp{groups_[launch], slots[0], slots[0], std::ranges::max(slots.first(codegen::stamp_ends + 1))});
    // A plan without steps runs once more, ahead of the clock, when it is timed.
    if (!may_loop_[launch] || slots.back() == 0) continue;
    stamp.first_start = ~slots[codegen::stamp_ends + 1];
    stamp.count = slots.back();
  }
  return timeline_of(stamps, run_us);
}

Benchmark benchmark(runtime::Context& context) {
  return time_and_trace(context, [&] {
    Timeline timeline;
    for (const runtime::Interval& launch : context.trace())
      timeline.push_back({launch.group, launch.start, launch.end});
    return timeline;
  });
}

Benchmark trace(runtime::Context& context, const Stamps& stamps) {
  return time_and_trace(context, [&] { return stamps.trace(context); });
}

Benchmark time_turn(runtime::Context& context, double seconds) {
  std::vector<double> times;
  for (const Stopwatch watch; times.empty() || watch.seconds() < seconds;) times.push_back(context.time(1));
  // The first run finds the caches full of the other side's data, and the threads asleep.
  if (times.size() > 1) times.erase(times.begin());
  return {.median = quantile(times, 0.5), .runs = std::ssize(times)};
}

}  // namespace weft::worker
