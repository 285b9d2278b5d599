#pragma once

#include "project/choice.h"
#include "project/session.h"

// All that needs a device. Each operation blocks, reports to its `Progress`, and but for `tune` throws
// `ErrorKind::cancelled` when that is cancelled. Those that measure return the document's new results.

namespace weft::project {

/// A candidate that tuning has just finished with.
struct TuneEvent {
  KernelId kernel = -1;
  Trial trial;
  double seconds = 0;  ///< Since tuning began.
  Results results;     ///< All so far.
};

struct TuneOptions {
  std::vector<KernelId> kernels;  ///< Empty takes all.
  double budget_seconds = 0;      ///< With 0, it ends when more candidates are unlikely to help.
  bool chosen_only = false;       ///< Measures only the default and the chosen candidate, where they have no time yet.
  std::optional<Schedule> schedule;                ///< Measures only this one.
  std::function<void(const TuneEvent&)> listener;  ///< Called on the job's threads, one call at a time.
};

struct Tuning {
  Results results;
  int64_t candidates = 0;  ///< Measured now, and not recalled.
  double seconds = 0;
  bool cancelled = false;
  std::vector<std::string> faults;  ///< Wrong default kernels: faults of Weft's or of a plugin's, to be shown.
};

/// Cancelling it keeps what was found.
Tuning tune(Session& session, const Compilation& compilation, const Document& document, const TuneOptions& options,
            const Progress& progress = {});

/// Checks and times one schedule. It becomes a trial.
Results measure(Session& session, const Compilation& compilation, const Document& document, KernelId kernel,
                const Schedule& schedule, const Progress& progress = {});

/// Measures the baselines of some kernels (empty takes all), and the device's ceilings.
Results measure_baselines(Session& session, const Compilation& compilation, const Document& document,
                          const std::vector<KernelId>& kernels, const Progress& progress = {});

/// Values for a model, and what it should give for them.
struct Data {
  Tensors inputs;
  std::vector<graph::Array> expected;  ///< For each output; or none.
  std::vector<std::string> notes;      ///< What was converted on the way.
};

/// Reads an `.npz` file, or a folder with `input_N.pb`, `NAME.npy` or one `.npz`, and perhaps `output_N.pb`.
/// Pass its inputs to `import_model` to compile for their shapes.
Data read_data(const Model& model, const std::string& path);
/// Seeded inputs at the typical shapes.
Data random_data(const Import& import);

/// The outputs, in the order of `graph.outputs`.
std::vector<graph::Array> run(Session& session, const Compilation& compilation, const Document& document,
                              const Tensors& inputs, const Progress& progress = {});

/// Compares with `data.expected`, else with the unoptimised graph in rule-based CPU kernels.
/// A `tolerance` of 0 takes the precision's own.
Verification verify(Session& session, const Compilation& compilation, const Document& document, const Data& data,
                    double tolerance = 0, const Progress& progress = {});

/// A stored tensor beside the reference's.
struct TensorAccuracy {
  fusion::GroupId group = -1;
  std::string tensor;
  double error = 0;
  double magnitude = 0;   ///< The largest finite one.
  int64_t overflows = 0;  ///< Elements that are infinite or NaN, where the reference's are not.
};

struct AccuracyTrace {
  std::vector<TensorAccuracy> tensors;  ///< In the order that they are computed.
  double limit = 0;
  std::optional<size_t> first_divergence;  ///< The first that overflows, or whose error passes the limit.
};

/// Runs the same kernels as `run`, and compares what each stores with the reference.
AccuracyTrace trace_accuracy(Session& session, const Compilation& compilation, const Document& document,
                             const Data& data, double tolerance = 0, const Progress& progress = {});

/// Times the whole model, and each kernel. Add it to `Results::runs` to keep it.
Run bench(Session& session, const Compilation& compilation, const Document& document, const Progress& progress = {});

/// Times the model in ONNX Runtime on this machine. Where that is absent, the note says how to install it.
Baseline measure_onnx_runtime(Session& session, const Compilation& compilation, const Progress& progress = {});

struct ExportOptions {
  std::string folder;
  std::string name;          ///< Empty takes one from the model's file.
  std::optional<Data> data;  ///< To check it on; else random inputs.
  double tolerance = 0;
};

struct Export {
  std::string folder;
  std::string name;
  std::vector<std::string> files;
  int64_t bytes = 0;
  std::optional<Verification> check;  ///< Of the library itself. Absent if it could not run here, and `note` says why.
  std::string note;
};

/// Builds the library, loads it and checks it. If any of that fails, an earlier export in the folder stays whole.
Export export_library(Session& session, const Compilation& compilation, const Document& document,
                      const ExportOptions& options, const Progress& progress = {});

/// The device's machine code for a candidate: a cubin, or an object file.
std::string compile_candidate(Session& session, const Compilation& compilation, KernelId kernel,
                              const Schedule& schedule, const Progress& progress = {});

}  // namespace weft::project
