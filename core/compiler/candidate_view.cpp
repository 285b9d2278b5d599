#include "compiler/candidate_view.h"

#include "codegen/codegen.h"
#include "compiler/candidates.h"
#include "ir/print.h"
#include "schedule/lower.h"
#include "support/error.h"
#include "support/units.h"

namespace weft::compiler {
namespace {

std::string launch_text(const ir::Kernel& kernel, const Target& target) {
  std::string grid = ir::to_string(kernel.grid[0]);
  const size_t rank = kernel.grid[2].as_integer() != 1 ? 3 : kernel.grid[1].as_integer() != 1 ? 2 : 1;
  for (size_t axis = 1; axis < rank; ++axis) grid += "×" + ir::to_string(kernel.grid[axis]);

  std::string text = target.is_gpu() ? fmt::format("grid {}, {} threads", grid, kernel.threads) : grid + " tasks";
  if (kernel.cluster > 1) text += fmt::format(", clusters of {}", kernel.cluster);
  if (kernel.shared_bytes > 0) {
    text += fmt::format(", {} of {} memory", format_value(static_cast<double>(kernel.shared_bytes), Unit::bytes),
                        target.is_gpu() ? "shared" : "scratch");
  }
  return text;
}

}  // namespace

CandidateView view_candidate(const Compilation& compilation, KernelId id, const Schedule& schedule) {
  const ModelKernel& kernel = compilation.kernels[id];
  const Target& target = compilation.target;
  schedule::Program program =
      schedule::lower(kernel.workload, require_candidate(compilation, kernel, schedule), target, compilation.registry);

  CandidateView view{.mappings = std::move(program.mappings)};
  if (const script::Template* source = compilation.registry.find(schedule.name)) {
    view.script_file = source->file;
    view.script = source->source;
  }
  for (const ir::Kernel& lowered : program.kernels) {
    const bool first = view.ir.empty();
    view.ir += (first ? "" : "\n") + ir::to_string(lowered);
    view.source +=
        (first ? "" : "\n") + (target.is_gpu() ? codegen::emit_cuda : codegen::emit_cpu)(lowered, target).text;
    view.launch += (first ? "" : "; then ") + launch_text(lowered, target);
  }
  return view;
}

}  // namespace weft::compiler
