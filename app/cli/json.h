#pragma once

#include "compiler/summary.h"
#include "measure/check.h"
#include "measure/step_times.h"
#include "project/cached_library.h"
#include "project/generate.h"
#include "project/project.h"
#include "project/reduce.h"
#include "report/inspection.h"

// What each command prints under `--json`. docs/command-line.md lists the fields.

namespace weft::cli {

std::string inspect_json(const project::Import& import);
std::string explain_json(const project::Compilation& compilation, const project::Document& document);
std::string kernel_json(const project::Compilation& compilation, const project::Document& document,
                        project::KernelId kernel, const project::Schedule& schedule, const std::string& listing);
std::string tensor_json(const project::TensorValues& tensor);
std::string memory_json(const project::MemoryUse& use);
std::string diff_json(const project::ModelDifferences& differences);
std::string reduce_json(const project::Reduction& reduction);
std::string files_json(const std::vector<std::string>& files);
std::string verify_json(const project::Compilation& compilation, const project::Verification& verification,
                        const std::optional<project::AccuracyTrace>& trace);
std::string tune_json(const project::Compilation& compilation, const project::Document& document,
                      const project::Tuning& tuning);
struct BenchExtras {
  std::optional<project::Comparison> comparison;
  std::string dimension;  ///< Of the sweep.
  std::vector<project::SweepPoint> sweep;
  std::vector<project::StepTime> steps;  ///< Of a language model.
};
std::string bench_json(const project::Compilation& compilation, const project::Document& document,
                       const project::Run& run, const BenchExtras& extras);
std::string advise_json(const advice::Advice& found, const advice::Attempts& attempts);
std::string quantise_json(const quantise::Outcome& outcome, const std::vector<std::string>& files);
std::string preview_json(const project::ExportPreview& preview);
std::string check_json(const project::PluginCheck& check);
std::string export_json(const project::Export& result);
std::string cached_library_json(const project::CachedLibrary& library);
std::string generated_json(const project::Generated& generated);
std::string compare_json(const project::Run& before, const project::Run& after);

}  // namespace weft::cli
