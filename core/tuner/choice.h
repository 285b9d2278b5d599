#pragma once

#include "tuner/document.h"

// Which candidate each kernel runs. Nothing here needs a device.

namespace weft::tuner {

enum class Basis : uint8_t { untuned, tuned, pinned };
std::string_view name_of(Basis basis);

struct Choice {
  Schedule schedule;
  Basis basis = Basis::untuned;
  std::optional<Timing> time;  ///< Absent until it is measured on the compilation's target.
  std::optional<Timing> untuned_time;
};

/// The pinned schedule, else the one that the results chose, else the default.
Choice choice_of(const Compilation& compilation, const Document& document, KernelId kernel);
/// Whether tuning has anything to choose from.
bool has_alternatives(const ModelKernel& kernel);
/// Every candidate: those that were tried, in that order, then the others.
std::vector<Trial> trials_of(const Compilation& compilation, const Document& document, KernelId kernel);
/// Those that were measured for the kernel; else none.
std::vector<Baseline> baselines_of(const Compilation& compilation, const Document& document, KernelId kernel);

/// The decisions with one more pin. Throws `ErrorKind::invalid` with the reason if the schedule does not fit.
Decisions pin(const Compilation& compilation, Decisions decisions, KernelId kernel, const Schedule& schedule);

/// Sums over all groups. Each is absent unless every kernel has a time.
struct Totals {
  std::optional<double> us;
  std::optional<double> untuned_us;
};
Totals totals_of(const Compilation& compilation, const Document& document);

/// Stands for the program that the model becomes: its weights, the device, and each kernel with its chosen schedule.
std::string fingerprint(const Compilation& compilation, const Document& document);
/// The document's latest run of that program; else null.
const Run* current_run(const Compilation& compilation, const Document& document);
/// The document's verification, if it is of that program.
std::optional<Verification> verification_of(const Compilation& compilation, const Document& document);

}  // namespace weft::tuner
