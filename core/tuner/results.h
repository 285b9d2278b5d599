#pragma once

#include <map>
#include <optional>

#include "compiler/candidates.h"

// What was measured. Times are in microseconds.

namespace weft::tuner {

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

/// The median of repeated measurements, and their spread.
struct Timing {
  double median = 0;
  double low = 0;
  double high = 0;
  bool operator==(const Timing&) const = default;
};

enum class Outcome : uint8_t {
  untried,
  measured,  ///< Checked and timed.
  checked,   ///< Right, on a device that gives no time.
  rejected,  ///< It does not fit the problem or the device.
  failed,    ///< It did not compile, crashed, hung or gave a wrong result.
};
std::string_view name_of(Outcome outcome);

/// What became of one candidate.
struct Trial {
  Schedule schedule;
  Outcome outcome = Outcome::untried;
  std::string reason;        ///< If it was rejected or failed.
  Timing time;               ///< If it was measured.
  int64_t registers = 0;     ///< Of a thread. This and the next two are 0 where unknown.
  int64_t shared_bytes = 0;  ///< Of a block.
  double occupancy = 0;      ///< From 0 to 1.
  double sustained_us = 0;   ///< Its time at the GPU's power limit, if that was measured. It then outranks `time`.
  bool operator==(const Trial&) const = default;
};

enum class Verdict : uint8_t { faster, same, slower };
std::string_view name_of(Verdict verdict);

/// A subject's time against another's, from runs in turns (measure/comparison.h).
struct Comparison {
  double ratio = 1;  ///< The subject's time over the other's, so that less is faster.
  double low = 1;    ///< With `high`, the interval that holds the true ratio.
  double high = 1;
  double other_us = 0;
  int64_t pairs = 0;
  bool decided = false;  ///< Otherwise the time ran out while the interval was still wide.

  double us() const { return ratio * other_us; }
  /// Said of the subject.
  Verdict verdict() const { return high < 1 ? Verdict::faster : low > 1 ? Verdict::slower : Verdict::same; }
  bool operator==(const Comparison&) const = default;
};

/// "1.20× faster (1.15 to 1.25): 650 µs against 780 µs". It completes "The model is …".
std::string describe(const Comparison& comparison);

/// Another way to do the work of a kernel, or of the whole model.
struct Baseline {
  std::string name;          ///< "untuned", "unfused", "roofline", or a library: "oneDNN", "ONNX Runtime".
  std::optional<double> us;  ///< Absent if there is none, and `note` says why.
  bool estimate = false;     ///< Computed, not measured.
  std::string note;
  std::optional<Comparison> comparison;  ///< Of Weft against it, if they were timed in turns.
  bool operator==(const Baseline&) const = default;
};

/// "NVIDIA H100 80GB HBM3", or a processor's name with its threads. Times of different labels do not compare.
std::string device_label(const Target& target);

struct KernelResults {
  std::string device;         ///< Its label.
  std::vector<Trial> trials;  ///< In the order that they were tried.
  std::vector<Baseline> baselines;
  /// For each template of the trials, what its text was: "built-in", or the hash of a plugin's.
  std::map<std::string, std::string> templates;
};

/// What a device was measured to reach: the lines of a roofline.
struct Ceilings {
  std::string device;
  double flops_per_second = 0;
  double bytes_per_second = 0;
  double cache_bytes = 0;             ///< A kernel that touches no more may find it all in a cache,
  double cache_bytes_per_second = 0;  ///< and move it at this rate.
};

/// What one group adds to a run.
struct KernelTime {
  std::string name;
  std::vector<std::string> nodes;  ///< The model's, by name.
  std::string schedule;
  double us = 0;
  bool operator==(const KernelTime&) const = default;
};

/// When a launch ran, since its run began.
struct Span {
  int64_t kernel = 0;  ///< Into `Run::kernels`.
  double start_us = 0;
  double end_us = 0;
  bool operator==(const Span&) const = default;
};

/// One timing of the whole model.
struct Run {
  std::string label;        ///< The user's name for it; at first, when it was made.
  std::string device;       ///< Its label.
  std::string description;  ///< "fp16, batch=1, sequence=128".
  double median_us = 0;
  double p99_us = 0;
  int64_t memory_bytes = 0;         ///< Weights and arena.
  std::vector<KernelTime> kernels;  ///< One for each group.
  std::vector<Baseline> baselines;  ///< Of the whole model.
  std::string fingerprint;          ///< Of the program that was timed; may be empty.
  std::vector<Span> timeline;       ///< Of one typical run, from which `kernels` have their times; may be empty.
  bool operator==(const Run&) const = default;
};

struct OutputError {
  std::string name;
  double error = 0;    ///< ‖actual − expected‖ / ‖expected‖.
  double largest = 0;  ///< The largest difference of one element.
  double limit = 0;    ///< Of `error`.
  bool passed = false;
  std::string note;  ///< Why it failed, if the numbers do not say.
};

struct Verification {
  std::string reference;  ///< What it was compared with, as a phrase.
  std::vector<OutputError> outputs;
  std::string fingerprint;  ///< Of the program that was verified, once a document keeps it.

  bool passed() const;
  double error() const;  ///< The largest of the outputs'.
};

/// A kernel's best time, at a moment of a search when that changed.
struct TuningPoint {
  double seconds = 0;
  std::string kernel;  ///< Its key.
  double us = 0;
};

struct TuningCurve {
  std::string device;  ///< Its label.
  double seconds = 0;  ///< When the last candidate was measured.
  std::vector<TuningPoint> points;
};

/// A try at setting a choice point (graph/choices.h) the other way, in all repeats of its layer.
struct ChoiceTrial {
  std::string kind;
  bool on = false;  ///< What was tried.
  std::vector<std::string> tensors;
  bool kept = false;
  std::optional<Comparison> comparison;  ///< Of the whole model, after against before, if it came to that.
  std::string note;                      ///< Why it was not kept, if the comparison does not say.
  bool operator==(const ChoiceTrial&) const = default;
};

/// Copies are cheap.
struct Results {
  /// The GPU that was last measured on. It stands in for the device on a machine that lacks it.
  std::optional<Target> device;
  std::optional<Ceilings> ceilings;
  std::map<std::string, std::shared_ptr<const KernelResults>> kernels;  ///< By `ModelKernel::key`.
  std::map<std::string, Schedule>
      chosen;  ///< By `ModelKernel::key`. With it, a project exports the same kernels anywhere.
  std::vector<Run> runs;
  TuningCurve curve;                         ///< Of the latest search.
  std::optional<Verification> verification;  ///< The latest.
  /// By `choice_context`, in the order that they were tried. `compile` applies those that were kept.
  std::map<std::string, std::vector<ChoiceTrial>> choices;
};

/// Kernels of two runs that cover the same nodes of the model. Either side may be empty.
struct MatchedKernels {
  std::vector<size_t> before;  ///< Into `Run::kernels`.
  std::vector<size_t> after;
  double before_us = 0;
  double after_us = 0;
};

/// The smallest sets of kernels that share no node with another set; the largest change in time first.
std::vector<MatchedKernels> compare_runs(const Run& before, const Run& after);

}  // namespace weft::tuner
