#include "schedule/harness.h"

#include <algorithm>

#include "graph/evaluate.h"
#include "plan/sim_device.h"
#include "runtime/executable.h"
#include "runtime/shared_library.h"
#include "support/error.h"
#include "support/process.h"

namespace weft::schedule::test {
namespace {

using graph::Array;
using graph::TensorId;

bool matches(const Candidate& candidate, const std::string& wanted) {
  const Command words = split_command(to_string(candidate));
  const Command needed = split_command(wanted);
  return candidate.rejection.empty() && std::all_of(needed.begin(), needed.end(), [&](const std::string& word) {
           return std::count(words.begin(), words.end(), word) > 0;
         });
}

plan::Build build_plan(const graph::Graph& graph, const Trial& trial) {
  bool matched = false;
  const auto choose = [&](const Workload& workload) {
    const std::vector<Candidate> all = candidates(workload, trial.target, trial.registry);
    const auto found =
        std::find_if(all.begin(), all.end(), [&](const Candidate& x) { return matches(x, trial.wanted); });
    matched = matched || found != all.end();
    return found == all.end() ? all.front() : *found;
  };
  plan::Build build =
      plan::build(graph, fusion::partition(graph, trial.target, trial.registry), trial.target, trial.registry, choose);
  ensure(matched, "no group has a live candidate `{}`", trial.wanted);
  return build;
}

runtime::SharedLibrary compile(const plan::Build& build, const Target& target) {
  const TemporaryFolder folder;
  Command command = codegen::compiler_flags(target);
  command.insert(command.begin(), {"c++", "-shared", "-o", folder / "kernels.so"});
  for (const codegen::Source& source : build.sources)
    write_file(command.emplace_back(folder / (source.entry + ".cpp")), source.text);
  const ProcessResult result = run_process(command);
  ensure(result.status.ok(), "{}", result.errors);
  return runtime::SharedLibrary(folder / "kernels.so");
}

std::vector<Array> inputs_of(const graph::Graph& graph, const Trial& trial) {
  std::vector<Array> inputs = trial.inputs;
  for (size_t i = inputs.size(); i < graph.inputs.size(); ++i) {
    const graph::Tensor& tensor = graph[graph.inputs[i].tensor];
    inputs.push_back(Array::random(tensor.type, ir::values_of(tensor.shape, trial.symbols), 100 + i));
  }
  return inputs;
}

std::vector<runtime::TensorRef> tensors_of(const std::vector<Array>& arrays) {
  std::vector<runtime::TensorRef> tensors;
  for (const Array& array : arrays)
    tensors.push_back({const_cast<std::byte*>(array.bytes().data()), array.type(), array.shape()});
  return tensors;
}

}  // namespace

TensorId Model::input(DType type, ir::Shape shape) {
  for (const ir::Expr& extent : shape) {
    if (ir::is_symbol(extent) && std::count(graph.symbols.begin(), graph.symbols.end(), extent) == 0)
      graph.symbols.push_back(extent);
  }
  return build.input("input" + std::to_string(graph.inputs.size()), type, std::move(shape));
}

TensorId Model::weight(DType type, const std::vector<int64_t>& shape, double scale) {
  return build.constant(Array::random(type, shape, graph.tensors.size(), scale));
}

TensorId Model::relu(TensorId x) {
  return build.elementwise("relu", build[x].type, {x},
                           [](const auto& elements) { return ir::maximum(elements[0], 0); });
}

TensorId Model::convolve(TensorId x, TensorId filter, int64_t stride, int64_t pad, int64_t groups, int64_t dilation) {
  return build.convolution(x, filter, {{stride, stride}, {dilation, dilation}, {pad, pad}, {pad, pad}, groups});
}

void Model::output(TensorId tensor) { build.output("output" + std::to_string(graph.outputs.size()), tensor); }

Target small_hopper(int64_t processors) {
  Target target = typical_gpu("sm_90", Backend::sim);
  target.processors = processors;
  return target;
}

std::vector<Array> run(const graph::Graph& graph, const Trial& trial) {
  return run(graph, build_plan(graph, trial), trial);
}

std::vector<Array> run(const graph::Graph& graph, const plan::Build& build, const Trial& trial) {
  std::optional<runtime::SharedLibrary> library;
  if (!trial.target.is_gpu()) library = compile(build, trial.target);
  std::vector<runtime::Code> code;
  for (const codegen::Source& source : build.sources)
    code.push_back({source.text, library ? library->find(source.entry) : nullptr});
  const auto model =
      std::make_shared<runtime::Executable>(library ? runtime::open_cpu() : plan::open_sim(), build.plan, code);
  plan::compute_weights(build,
                        [&](int64_t offset, std::span<const std::byte> bytes) { model->write_weights(offset, bytes); });

  std::vector<Array> outputs;
  for (const graph::Port& port : graph.outputs) {
    const std::span bytes =
        outputs.emplace_back(graph[port.tensor].type, ir::values_of(graph[port.tensor].shape, trial.symbols))
            .mutable_bytes();
    std::fill(bytes.begin(), bytes.end(), std::byte{0xFF});  // NaN in every float type
  }
  const std::vector<Array> inputs = inputs_of(graph, trial);
  std::vector<runtime::OutputBuffer> buffers;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::span bytes = outputs[i].mutable_bytes();
    buffers.push_back({bytes.data(), build.plan.outputs[i].found ? 0 : std::ssize(bytes)});
  }
  runtime::Context context(model);
  context.run_into(tensors_of(inputs), buffers);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const runtime::Port& port = build.plan.outputs[i];
    if (!port.found && context.shapes().shape(port) == outputs[i].shape()) continue;
    const Array written = std::exchange(outputs[i], Array(port.type, context.shapes().shape(port)));
    const std::span bytes = outputs[i].mutable_bytes();
    if (std::ssize(bytes) > buffers[i].capacity) {
      context.fetch(i, {bytes.data(), std::ssize(bytes)});
    } else {
      std::ranges::copy(written.bytes().first(bytes.size()), bytes.begin());
    }
  }
  return outputs;
}

std::vector<Array> expected_of(const graph::Graph& graph, const Trial& trial) {
  return graph::evaluate(graph, inputs_of(graph, trial), trial.symbols);
}

double error_of(const graph::Graph& graph, const Trial& trial) {
  const std::vector<Array> actual = run(graph, trial);
  const std::vector<Array> expected = expected_of(graph, trial);
  double worst = 0;
  for (size_t i = 0; i < actual.size(); ++i) worst = std::max(worst, graph::relative_error(actual[i], expected[i]));
  return worst;
}

std::vector<std::string> live_candidates(const graph::Graph& graph, const Target& target, const std::string& schedule) {
  const script::Registry& registry = script::Registry::built_in();
  const fusion::Partition partition = fusion::partition(graph, target, registry);
  std::vector<std::string> texts;
  for (const fusion::Group& group : partition.groups) {
    for (const Candidate& candidate : candidates(extract(graph, partition, group), target, registry)) {
      if (matches(candidate, schedule)) texts.push_back(to_string(candidate));
    }
    if (!texts.empty()) return texts;
  }
  fail(ErrorKind::internal, "no group has a live candidate of {}", schedule);
}

std::vector<std::string> spread(const std::vector<std::string>& all, size_t count) {
  std::vector<std::string> chosen;
  for (size_t i = 0; i < all.size(); i += (all.size() + count - 1) / count) chosen.push_back(all[i]);
  return chosen;
}

}  // namespace weft::schedule::test
