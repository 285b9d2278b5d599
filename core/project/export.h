#pragma once

#include "export/manifest.h"
#include "measure/measure.h"

namespace weft::project {

struct ExportOptions {
  std::string folder;
  std::string name;                   ///< Empty takes one from the model's file.
  std::optional<measure::Data> data;  ///< To check it on; else random inputs.
  double tolerance = 0;
  bool weights_only = false;  ///< Packs the weights for the library that the folder has, and compiles nothing.
};

struct Export {
  std::string folder;
  std::string name;
  std::vector<std::string> files;
  int64_t bytes = 0;
  std::optional<measure::Verification>
      check;  ///< Of the library itself. Absent if it could not run here, and `note` says why.
  std::string note;
  std::vector<exporting::TargetRecord> targets;  ///< The preferred first. `check` is of the first that ran.
};

/// The model, compiled for one of a library's targets.
struct ExportTarget {
  const compiler::Compilation* compilation = nullptr;
  const measure::Document* document = nullptr;
};

/// Builds the library, loads it and checks it. If any of that fails, an earlier export in the folder stays whole.
Export export_library(measure::Session& session, const compiler::Compilation& compilation,
                      const measure::Document& document, const ExportOptions& options, const Progress& progress = {});
/// Likewise for several targets, of which the library takes the best that its machine runs.
Export export_library(measure::Session& session, const std::vector<ExportTarget>& targets, const ExportOptions& options,
                      const Progress& progress = {});

enum class MachineCode : uint8_t {
  binary,
  assembly,  ///< On a GPU, SASS.
  ptx,
};

/// The device's machine code for a candidate: a cubin, or an object file.
std::string compile_candidate(measure::Session& session, const compiler::Compilation& compilation,
                              compiler::KernelId kernel, const compiler::Schedule& schedule,
                              const Progress& progress = {}, MachineCode form = MachineCode::binary);

}  // namespace weft::project
