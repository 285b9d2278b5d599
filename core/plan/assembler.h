#pragma once

#include "plan/expressions.h"
#include "plan/weights.h"

namespace weft::plan {

/// A lowered kernel, with the text that is compiled for it.
struct EmittedKernel {
  ir::Kernel ir;
  runtime::EntryPoint description;
  codegen::Source source;
};

std::vector<EmittedKernel> emit(const std::vector<ir::Kernel>& kernels, const Target& target);

/// The binding of a kernel's global, by its place among `bindings`.
size_t find_binding(const std::vector<schedule::BufferSource>& bindings, const ir::Buffer& buffer);

ir::Expr bytes_of(const ir::Buffer& buffer);

/// Gathers the tables of a plan, each entry once.
class Assembler {
 public:
  explicit Assembler(ExpressionTable table) : expressions(std::move(table)) {}

  int32_t add_kernel(const runtime::EntryPoint& kernel, const codegen::Source& source);
  runtime::BufferId add_buffer(const runtime::Buffer& buffer);
  runtime::BufferId add_weight(const graph::ConstantPtr& constant, bool looked_up = false);
  /// A launch without its group and dependencies. `buffers` follows the kernel's globals.
  runtime::Launch make_launch(const EmittedKernel& kernel, std::vector<runtime::BufferId> buffers);
  /// Whether the kernel's grid is empty at every point, so that it needs no launch.
  bool never_runs(const EmittedKernel& kernel) const;

  /// `plan` with these tables.
  Build finish(runtime::Plan plan) &&;

  ExpressionTable expressions;

 private:
  WeightTable weights_;
  std::vector<runtime::EntryPoint> kernels_;
  std::vector<codegen::Source> sources_;
  std::map<std::string, int32_t> kernel_ids_;
  std::vector<runtime::Buffer> buffers_;
  std::map<runtime::Buffer, runtime::BufferId> buffer_ids_;
};

/// A plan with nothing in it yet.
runtime::Plan plan_for(const Target& target);

}  // namespace weft::plan
