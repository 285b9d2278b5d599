#include "plan/assembler.h"

#include <algorithm>

#include "ir/serialize.h"
#include "ir/shape.h"
#include "support/error.h"
#include "support/hash.h"

namespace weft::plan {
namespace {

codegen::Source source_of(const ir::Kernel& kernel, const Target& target) {
  if (target.backend == Backend::cpu) return codegen::emit_cpu(kernel, target);
  if (target.backend == Backend::cuda) return codegen::emit_cuda(kernel, target);
  std::string bytes = ir::serialize(kernel);
  std::string entry = kernel.name + "_" + digest(bytes);
  return {std::move(bytes), std::move(entry)};
}

}  // namespace

std::vector<EmittedKernel> emit(const std::vector<ir::Kernel>& kernels, const Target& target) {
  std::vector<EmittedKernel> emitted;
  for (const ir::Kernel& kernel : kernels) {
    codegen::Source source = source_of(kernel, target);
    const bool cuda = target.backend == Backend::cuda;
    runtime::EntryPoint description{.entry = source.entry,
                                    .threads = kernel.threads,
                                    .cluster = kernel.cluster,
                                    .shared_bytes = cuda ? codegen::dynamic_shared_bytes(kernel) : kernel.shared_bytes,
                                    .waits = target.capability >= 90 && ir::calls(kernel.body, "wait_for_inputs")};
    emitted.push_back({kernel, std::move(description), std::move(source)});
  }
  return emitted;
}

size_t find_binding(const std::vector<schedule::BufferSource>& bindings, const ir::Buffer& buffer) {
  const auto found = std::find_if(bindings.begin(), bindings.end(),
                                  [&](const schedule::BufferSource& binding) { return binding.buffer == buffer; });
  ensure(found != bindings.end(), "the buffer '{}' has no binding", buffer->name);
  return found - bindings.begin();
}

ir::Expr bytes_of(const ir::Buffer& buffer) { return ir::element_count(buffer->shape) * size_of(buffer->type); }

int32_t Assembler::add_kernel(const runtime::EntryPoint& kernel, const codegen::Source& source) {
  const auto [entry, is_new] = kernel_ids_.emplace(kernel.entry, static_cast<int32_t>(kernels_.size()));
  if (is_new) {
    kernels_.push_back(kernel);
    sources_.push_back(source);
  }
  // Equal text may leave unused shared memory unmentioned.
  int64_t& shared_bytes = kernels_[entry->second].shared_bytes;
  shared_bytes = std::max(shared_bytes, kernel.shared_bytes);
  return entry->second;
}

runtime::BufferId Assembler::add_buffer(const runtime::Buffer& buffer) {
  const auto [entry, is_new] = buffer_ids_.emplace(buffer, static_cast<runtime::BufferId>(buffers_.size()));
  if (is_new) buffers_.push_back(buffer);
  return entry->second;
}

runtime::BufferId Assembler::add_weight(const graph::ConstantPtr& constant, bool looked_up) {
  return add_buffer(
      {runtime::Space::weights, weights_.add(constant, looked_up), 0, expressions.add(ir::Expr(bytes_of(*constant)))});
}

runtime::Launch Assembler::make_launch(const EmittedKernel& kernel, std::vector<runtime::BufferId> buffers) {
  const std::vector<ir::GlobalBuffer>& globals = kernel.ir.globals;
  runtime::Launch launch{.kernel = add_kernel(kernel.description, kernel.source),
                         .buffers = std::move(buffers),
                         .symbols = expressions.add_all(kernel.ir.symbols)};
  for (size_t axis = 0; axis < 3; ++axis) launch.grid[axis] = expressions.add(kernel.ir.grid[axis]);
  for (const ir::TensorMap& map : kernel.ir.tensor_maps) {
    const auto source = std::find_if(globals.begin(), globals.end(),
                                     [&](const ir::GlobalBuffer& global) { return global.buffer == map.source; });
    ensure(source != globals.end(), "a tensor map of {} is over a buffer that the kernel does not take",
           kernel.ir.name);
    const ir::Im2col im2col = map.im2col.value_or(ir::Im2col{});
    launch.tensor_maps.push_back({.source = launch.buffers[source - globals.begin()],
                                  .type = map.source->type,
                                  .offset = expressions.add(map.offset),
                                  .extents = expressions.add_all(map.extents),
                                  .strides = expressions.add_all(map.strides),
                                  .box = map.box,
                                  .swizzle = map.swizzle,
                                  .im2col = map.im2col.has_value(),
                                  .lower = im2col.lower,
                                  .upper = im2col.upper,
                                  .stride = im2col.stride});
  }
  return launch;
}

bool Assembler::never_runs(const EmittedKernel& kernel) const {
  return std::any_of(kernel.ir.grid.begin(), kernel.ir.grid.end(),
                     [&](const ir::Expr& extent) { return expressions.never_positive(extent); });
}

Build Assembler::finish(runtime::Plan plan) && {
  plan.symbols = expressions.symbols();
  plan.expressions = expressions.expressions();
  plan.buffers = std::move(buffers_);
  plan.kernels = std::move(kernels_);
  if (std::ranges::any_of(sources_, codegen::needs_vnni)) plan.architecture = "avx512vnni";
  plan.weight_bytes = weights_.bytes();
  return {std::move(plan), std::move(sources_), weights_.weights()};
}

runtime::Plan plan_for(const Target& target) {
  runtime::Plan plan{.device = "cpu", .architecture = target.architecture};
  if (target.is_gpu()) plan.device = target.backend == Backend::cuda ? "cuda" : "sim";
  return plan;
}

}  // namespace weft::plan
