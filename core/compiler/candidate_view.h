#pragma once

#include "compiler/compilation.h"

namespace weft::compiler {

struct CandidateView {
  std::string script_file;  ///< Empty for the rule-based kernel, as `script` is.
  std::string script;
  std::string ir;
  std::string source;  ///< CUDA C++, or C++.
  std::vector<script::MappingUse> mappings;
  std::string launch;  ///< "grid 2×48, 256 threads, 96 KiB of shared memory".
};

/// Throws `ErrorKind::invalid` with the reason if the schedule does not fit the kernel.
CandidateView view_candidate(const Compilation& compilation, KernelId kernel, const Schedule& schedule);

}  // namespace weft::compiler
