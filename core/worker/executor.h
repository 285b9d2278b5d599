#pragma once

#include <list>
#include <map>

#include "runtime/executable.h"
#include "runtime/shared_library.h"
#include "worker/messages.h"

namespace weft::worker {

/// The only process that opens the device and runs generated code. It keeps what later jobs are likely to need again,
/// and nothing that they could not make anew.
class Executor {
 public:
  explicit Executor(Setup setup);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  Reply serve(const Job& job);

 private:
  struct Loaded;
  struct Held;
  struct Fixture;

  Reply describe_gpu();
  int64_t largest_cluster(int capability);
  Reply measure(const Measure& request);
  Reply run(const Run& request);
  Reply run_library(const RunLibrary& request);

  void forget();
  void open_device(const Target& target);
  std::unique_ptr<Loaded> load(const Module& module, bool stamped = false) const;
  Fixture& fixture_for(const Problem& problem);
  Measurement try_candidate(const Measure& request, Fixture& fixture);

  Setup setup_;
  Target target_;
  std::shared_ptr<runtime::Device> device_;
  std::shared_ptr<runtime::Device> gpu_;  ///< Keeps the context that was made to describe it, which is slow to make.
  std::list<Fixture> fixtures_;           ///< The last used first.
  std::string model_key_;
  std::unique_ptr<Loaded> model_;
  std::map<std::string, std::unique_ptr<Held>> held_;  ///< Until the front end releases them.
};

/// Where a worker keeps the weights that it was sent: a local one only for its own life, since they are cheap to send.
std::string weights_folder(const Setup& setup);

}  // namespace weft::worker
