#pragma once

#include "tuner/tune.h"

// Running, checking and timing a model. Each operation blocks, reports to its `Progress`, and throws
// `ErrorKind::cancelled` when that is cancelled. Those that measure return the document's new results.

namespace weft::measure {

using compiler::Compilation;
using compiler::CompilationPtr;
using compiler::Decisions;
using compiler::Import;
using compiler::ImportPtr;
using compiler::KernelId;
using compiler::ModelFile;
using compiler::ModelKernel;
using compiler::Schedule;
using compiler::schedule_of;
using compiler::Settings;
using compiler::Tensors;
using tuner::Baseline;
using tuner::Ceilings;
using tuner::device_label;
using tuner::Document;
using tuner::Environment;
using tuner::KernelResults;
using tuner::OutputError;
using tuner::Results;
using tuner::Run;
using tuner::Session;
using tuner::Timing;
using tuner::Verification;

/// Measures the baselines of some kernels (empty takes all), and the device's ceilings.
Results measure_baselines(Session& session, const Compilation& compilation, const Document& document,
                          const std::vector<KernelId>& kernels, const Progress& progress = {});

/// Values for a model, and what it should give for them.
struct Data {
  Tensors inputs;
  std::vector<graph::Array> expected;  ///< For each output; or none.
  std::vector<std::string> notes;      ///< What was converted on the way, and what was not used.
  Tensors partly_expected;             ///< By name, where only some outputs have values.
  bool random = false;
};

/// Reads an `.npz` file, or a folder with `input_N.pb`, `NAME.npy` or one `.npz`, and perhaps `output_N.pb`.
/// Pass its inputs to `import_model` to compile for their shapes.
Data read_data(const ModelFile& model, const std::string& path);
/// The same for a model that may start at some of its tensors, whose values are found by name.
Data read_data(const ModelFile& model, const Settings& settings, const std::string& path);
/// Seeded inputs at the typical shapes. Ids, masks, positions and lengths get values that make sense.
Data random_data(const Import& import);

/// The outputs, in the order of `graph.outputs`.
std::vector<graph::Array> run(Session& session, const Compilation& compilation, const Document& document,
                              const Tensors& inputs, const Progress& progress = {});

/// Compares with `data.expected`, else with ONNX Runtime, else with the unoptimised graph in rule-based CPU kernels.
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

/// Tensors to add to `Decisions::keep_in_float32`. The model was run with them, and its first divergence was gone.
struct Remedy {
  std::set<std::string> tensors;
  bool mends_outputs = false;  ///< Otherwise there is another fault further on.
};

struct AccuracyTrace {
  std::vector<TensorAccuracy> tensors;  ///< In the order that they are computed.
  double limit = 0;
  std::optional<size_t> first_divergence;  ///< The first that overflows, or whose error passes the limit.
  std::optional<Remedy> remedy;            ///< If an output is wrong, and narrow storage is the cause.
};

/// Runs the same kernels as `run`, and compares what each stores with the reference.
AccuracyTrace trace_accuracy(Session& session, const Compilation& compilation, const Document& document,
                             const Data& data, double tolerance = 0, const Progress& progress = {});

/// Times the whole model, and each kernel. Add it to `Results::runs` to keep it. Without `inputs`, it takes random
/// ones.
Run bench(Session& session, const Compilation& compilation, const Document& document, const Progress& progress = {},
          const Tensors& inputs = {});

/// Compares the model with ONNX Runtime on this machine, in turns. Where that is absent, the note says how to install
/// it.
Baseline measure_onnx_runtime(Session& session, const Compilation& compilation, const Document& document,
                              const Progress& progress = {});

}  // namespace weft::measure
