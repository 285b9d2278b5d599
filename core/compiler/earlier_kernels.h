#pragma once

#include "compiler/compilation.h"

// A project names kernels by their keys, and a release with new passes changes some of those. This finds what the
// first release's kernels have become, so that their pins and chosen schedules carry over.

namespace weft::compiler {

struct EarlierKernel {
  std::string name;
  std::string key;
  std::vector<KernelId> successors;  ///< The kernels that have its anchors now.
};

/// The kernels that the first release made of the same model under the same decisions, less those that still exist.
/// It optimises and fuses the graph again, so ask only if a project holds keys that the compilation lacks.
std::vector<EarlierKernel> earlier_kernels(const Compilation& compilation, const Decisions& decisions);

/// An earlier kernel's schedule as its successor takes it, if it can.
std::optional<Schedule> carried(const Compilation& compilation, const ModelKernel& successor, Schedule schedule);

/// Moves each pin of an earlier kernel to those of its successors that can run the schedule. Returns whether any moved.
/// If a pin moves to only some of them, `gaps` gets a sentence for each of the others.
bool carry_pins(const Compilation& compilation, Decisions& decisions, std::vector<std::string>* gaps = nullptr);

/// Folding norms divides the repeats of a matmul: the first or the last layer may stay as it was. With its earlier key,
/// that one would keep a project's pin or schedule to itself. This gives it a new key, so they are carried to all.
void renew_divided_keys(Compilation& compilation);

/// How documents name a workload's kernel on that target.
std::string kernel_key(const schedule::Workload& workload, const Target& target);
bool has_kernel(const Compilation& compilation, const std::string& key);

}  // namespace weft::compiler
