#include "tuner/client/held_model.h"

#include <atomic>

#include "tuner/client/trial.h"

namespace weft::client {

HeldModel::HeldModel(Worker& worker, plan::Build build, std::vector<graph::Array> inputs, const Progress& progress)
    : worker_(worker), model_(std::move(build)), inputs_(std::move(inputs)), target_(worker.usable_target(progress)) {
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
