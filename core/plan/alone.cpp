#include "plan/assembler.h"
#include "plan/build.h"
#include "support/error.h"

namespace weft::plan {
namespace {

using runtime::BufferId;
using runtime::Space;

class ChainPlanner {
 public:
  ChainPlanner(const schedule::Workload& workload, const schedule::Program& program, const Target& target,
               const ir::SymbolValues& symbols)
      : workload_(workload),
        program_(program),
        target_(target),
        assembler_(ExpressionTable(symbols)),
        plan_(plan_for(target)) {
    add_ports(workload.graph.inputs, Space::input, plan_.inputs);
    add_ports(workload.graph.outputs, Space::output, plan_.outputs);
  }

  Build plan(const Chain& chain) && {
    std::vector<std::vector<BufferId>> turns(1);
    for (const schedule::BufferSource& binding : program_.bindings) turns[0].push_back(locate(binding));
    while (std::ssize(turns) < std::min(chain.weight_copies, chain.length)) turns.push_back(copy_weights(turns[0]));

    append(emit(program_.setup, target_), turns[0], plan_.setup.launches);
    const std::vector<EmittedKernel> kernels = emit(program_.kernels, target_);
    runtime::Variant& variant = plan_.variants.emplace_back();
    for (int run = 0; run < chain.length; ++run) append(kernels, turns[run % turns.size()], variant.launches);
    return std::move(assembler_).finish(std::move(plan_));
  }

 private:
  void add_ports(const std::vector<graph::Port>& ports, Space space, std::vector<runtime::Port>& described) {
    for (const graph::Port& port : ports) {
      const ir::Expr& span = workload_.layouts.at(port.tensor).span;
      const DType type = workload_.graph[port.tensor].type;
      const ir::Expr bytes = span * size_of(type);
      ports_[port.tensor] = {space, std::ssize(described), 0, assembler_.expressions.add(bytes)};
      described.push_back(
          {port.name, type, {assembler_.expressions.add(span)}, assembler_.expressions.upper_bound(bytes)});
    }
  }

  BufferId add_scratch(const ir::Buffer& buffer) {
    const ir::Expr bytes = bytes_of(buffer);
    const BufferId id = assembler_.add_buffer({Space::arena, plan_.arena_bytes, 0, assembler_.expressions.add(bytes)});
    plan_.arena_bytes += runtime::aligned_size(assembler_.expressions.upper_bound(bytes));
    return id;
  }

  BufferId locate(const schedule::BufferSource& binding) {
    if (binding.weight) return assembler_.add_weight(binding.weight);
    return binding.tensor < 0 ? add_scratch(binding.buffer) : assembler_.add_buffer(ports_.at(binding.tensor));
  }

  std::vector<BufferId> copy_weights(const std::vector<BufferId>& originals) {
    std::vector<BufferId> buffers = originals;
    for (const ir::Kernel& kernel : program_.kernels) {
      for (const ir::GlobalBuffer& global : kernel.globals) {
        const size_t binding = find_binding(program_.bindings, global.buffer);
        if (!global.constant || buffers[binding] != originals[binding]) continue;
        buffers[binding] = add_scratch(global.buffer);
        plan_.setup.copies.push_back({buffers[binding], originals[binding]});
      }
    }
    return buffers;
  }

  void append(const std::vector<EmittedKernel>& kernels, const std::vector<BufferId>& bound,
              std::vector<runtime::Launch>& launches) {
    for (const EmittedKernel& kernel : kernels) {
      if (assembler_.never_runs(kernel)) continue;
      std::vector<BufferId> buffers;
      for (const ir::GlobalBuffer& global : kernel.ir.globals)
        buffers.push_back(bound[find_binding(program_.bindings, global.buffer)]);
      runtime::Launch launch = assembler_.make_launch(kernel, std::move(buffers));
      if (!launches.empty()) launch.dependencies = {static_cast<int32_t>(launches.size() - 1)};
      launches.push_back(std::move(launch));
    }
  }

  const schedule::Workload& workload_;
  const schedule::Program& program_;
  const Target& target_;
  Assembler assembler_;
  runtime::Plan plan_;
  std::map<graph::TensorId, runtime::Buffer> ports_;
};

}  // namespace

Build build_alone(const schedule::Workload& workload, const schedule::Program& program, const Target& target,
                  const Chain& chain, const std::map<std::string, int64_t>& symbols) {
  ensure(chain.length >= 1, "a chain of {} runs", chain.length);
  Build build = ChainPlanner(workload, program, target, symbols).plan(chain);
  // A pack may read an earlier one as a constant, before its wait.
  for (const runtime::Launch& launch : build.plan.setup.launches) build.plan.kernels[launch.kernel].waits = false;
  return build;
}

}  // namespace weft::plan
