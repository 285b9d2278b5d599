#include "tuner/client/held_model.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "tuner/client/trial.h"

namespace weft::client {
namespace {

/// On a GPU, long enough for a clear difference to be decided without a reload. On a CPU one placement can itself look
/// like a clear difference, so even the shortest comparison must see several.
double least_seconds_in_one_place(const Target& target) { return target.is_gpu() ? 0.2 : 0.01; }

/// A large model would take long to load, and both of its copies might not fit.
bool is_worth_moving(const runtime::Plan& plan) { return plan.weight_bytes + plan.arena_bytes < int64_t{128} << 20; }

}  // namespace

HeldModel::HeldModel(Worker& worker, plan::Build build, std::vector<graph::Array> inputs, const Progress& progress)
    : worker_(worker),
      model_(std::move(build)),
      inputs_(std::move(inputs)),
      target_(worker.usable_target(progress)),
      seconds_until_reload_(is_worth_moving(model_.build.plan) ? least_seconds_in_one_place(target_) : HUGE_VAL) {
  static std::atomic<uint64_t> count = 0;
  name_ = std::to_string(++count);
  load(progress);
}

HeldModel::~HeldModel() {
  worker_.submit({target_, Release{name_}}, [](const Reply&) {});
}

void HeldModel::load(const Progress& progress) {
  const Run request = {.module = module_of(model_.build), .inputs = inputs_, .hold = name_};
  worker_.call_with_weights({target_, request}, model_, progress);
}

double HeldModel::time(double seconds, const Progress& progress) {
  if (seconds_until_reload_ <= 0) {
    const Stopwatch watch;
    load(progress);  // The worker frees the old copy after it has made the new one, which therefore lies elsewhere.
    seconds_until_reload_ = std::max(least_seconds_in_one_place(target_), watch.seconds());
  }
  seconds_until_reload_ -= seconds;
  const auto ask = [&] { return worker_.call({target_, TimeHeld{name_, seconds}}, "", progress); };
  Reply reply = ask();
  if (reply.status == Status::missing_weights) {  // The worker, or its executor, has started again.
    load(progress);
    reply = ask();
  }
  expect_done(reply);
  return reply.benchmark.median;
}

}  // namespace weft::client
