#pragma once

#include <optional>

#include "export/library.h"
#include "plan/build.h"
#include "protocol/jobs.h"
#include "support/error.h"
#include "support/progress.h"

// The front end's side of `weft worker`. Generated code is compiled and run there, and never in this process.

namespace weft::client {

using namespace protocol;  // NOLINT(google-build-using-namespace): this is one end of the protocol.

class Connection;

struct Options {
  /// As the user types it. Empty: the `weft` beside this program. "ssh [OPTION...] HOST" or "srun [OPTION...]": Weft's
  /// worker, started that way. Anything else, and anything that holds "weft worker", is the whole command.
  std::string command;
  std::string cache;   ///< For a worker on this machine; else the user's cache folder.
  std::string target;  ///< "cpu", "cuda", "cuda:sm_80" or "sim". Empty: a usable GPU if there is one, else the CPU.
  int threads = 0;     ///< For `cpu`; 0 uses all.
};

/// Copies this machine's `weft`, with its libraries, into the user's cache folder on the host of an `ssh` worker.
void install(const Options& options, const Progress& progress = {});

/// A build to run. Keep it between runs, so that its weights are computed and sent only once.
struct RemoteBuild {
  explicit RemoteBuild(plan::Build built) : build(std::move(built)) {}

  plan::Build build;
  std::shared_ptr<const std::vector<Piece>> sent;
};

/// An exported library's outputs.
struct LibraryRun {
  std::vector<graph::Array> outputs;
  std::string absence;  ///< Why it was not run, if it was not.
};

/// One worker, which ends with this object. It starts on first use, and again if it was lost. Calls wait for their
/// result, report to `progress`, and throw `ErrorKind::cancelled` soon after it is cancelled. Any thread may call.
class Worker {
 public:
  explicit Worker(Options options);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  /// The same machine, for another target. A remote worker's process serves both, and ends with the last, so that a
  /// front end never holds two of a scheduler's allocations.
  std::unique_ptr<Worker> for_target(const std::string& target, int threads) const;

  /// Build plans for its `target`. The target "cuda" without a GPU throws; "cuda:sm_90" gives an `absence`.
  Device device(const Progress& progress = {});

  /// Compiles the kernels, which needs no device. The result follows `build.plan.kernels`.
  std::vector<Resources> compile(const plan::Build& build, const Progress& progress = {});
  /// Likewise: each kernel's cubin, or its object file; or else its listing.
  std::vector<std::string> binaries(const plan::Build& build, const Progress& progress = {},
                                    Listing listing = Listing::none);
  std::vector<graph::Array> run(RemoteBuild& model, const std::vector<graph::Array>& inputs,
                                const Progress& progress = {});
  Benchmark benchmark(RemoteBuild& model, const std::vector<graph::Array>& inputs, const Progress& progress = {});
  /// Of a language model's plan: see `exporting::time_steps`.
  graph::Array time_steps(RemoteBuild& model, const std::vector<graph::Array>& inputs, const Progress& progress = {});

  /// The bytes of the library.
  std::string link(const plan::Build& build, const exporting::LibrarySource& source, const Progress& progress = {});
  /// Loads a library that `link` returned, and runs it once with the weights file of this machine.
  LibraryRun run_library(const plan::Build& build, const std::string& name, const std::string& library,
                         const std::string& weights_path, const std::vector<graph::Array>& inputs,
                         const Progress& progress = {});

  /// Times oneDNN, cuBLASLt or cuDNN on the workload's anchor, as candidates are timed. `model_weight_bytes` is the
  /// size of all the model's weights, which decides whether caches are cold.
  Baseline baseline(const schedule::Workload& workload, int64_t model_weight_bytes, const Progress& progress = {});

  /// "this machine", the host, or the command.
  const std::string& name() const { return name_; }
  /// What the user should know, though it stopped nothing, such as a login banner. Each is returned once.
  std::vector<std::string> take_warnings();

  /// The asynchronous interface (jobs.h). `done` is called once, on another thread, and must not call this worker.
  /// Once the worker is lost, jobs end as lost too, until a `Describe` starts it again: its device may be another.
  void submit(Job job, std::function<void(Reply)> done, const Progress& cancellation = {});
  /// The job that `device` submits.
  Job description_job() const;

 private:
  friend class HeldModel;

  Target usable_target(const Progress& progress);
  Reply call(const Job& job, const std::string& stage, const Progress& progress);
  Reply call_with_weights(Job job, RemoteBuild& model, const Progress& progress);
  std::shared_ptr<Connection> connection(bool restart);

  struct State;
  Options options_;
  std::string name_;
  std::shared_ptr<State> state_;
};

}  // namespace weft::client
