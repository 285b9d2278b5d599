#pragma once

#include "project/project.h"

// From an import and a document to the kernels that the user should see. Both front ends compile through this, so the
// same project gives the same kernels in each.

namespace weft::project {

/// Among `Requests::forget`, this stands for a project's quantisation, which must be dropped before the import.
inline constexpr std::string_view quantisation_decision = "quantisation";

/// Changes to make to the document, in this order. They name tensors and kernels, which exist only once the model is
/// compiled, so the model is compiled again wherever one change bears on the next.
struct Requests {
  /// Tune for the extents and the trip counts that these inputs lead to.
  std::optional<Tensors> sizes_from;
  Reach reach = Reach::here;
  std::vector<std::string> choices;  ///< As `choice_text` writes them.
  std::vector<std::string> split;
  std::vector<std::string> fuse;
  std::vector<std::string> forget;
  std::vector<std::string> keep_in_float32;
  /// Keep in float32 the tensors that leave float16's range on any of these inputs.
  std::vector<Tensors> calibration;
  std::vector<std::pair<std::string, Schedule>> pins;
};

struct Prepared {
  CompilationPtr compilation;
  std::vector<std::string> notes;  ///< What calibration did, and what was decided to keep an earlier release's kernels.
};

/// Compiles the model with the choices that tuning found, moves an earlier release's pins to today's kernels, makes the
/// requested changes, and adds the cache's measurements to the document. A request that names nothing throws
/// `ErrorKind::invalid`.
Prepared prepare(Session& session, ImportPtr import, Document& document, const Target& target,
                 const Requests& requests = {}, const Progress& progress = {});

/// By its name or its key. Throws `ErrorKind::invalid` if there is none.
KernelId require_kernel(const Compilation& compilation, const std::string& name);

}  // namespace weft::project
