#include "pipeline/compiled.h"

#include <algorithm>

#include "plan/sim_device.h"
#include "runtime/model.h"
#include "runtime/shared_library.h"
#include "support/error.h"
#include "support/file.h"
#include "support/process.h"

namespace weft::test {
namespace {

runtime::SharedLibrary compile(const plan::Build& build, const Target& target) {
  const TemporaryFolder folder;
  Command command = codegen::compiler_flags(target);
  command.insert(command.begin(), {"c++", "-shared", "-o", folder / "kernels.so"});
  for (const codegen::Source& source : build.sources) {
    write_file(command.emplace_back(folder / (source.entry + ".cpp")), source.text);
  }
  const ProcessResult result = run_process(command);
  ensure(result.status.ok(), "{}", result.errors);
  return runtime::SharedLibrary(folder / "kernels.so");
}

std::vector<runtime::Tensor> views_of(std::vector<graph::Array>& arrays) {
  std::vector<runtime::Tensor> tensors;
  tensors.reserve(arrays.size());
  for (graph::Array& array : arrays) tensors.push_back({array.mutable_bytes().data(), array.type(), array.shape()});
  return tensors;
}

}  // namespace

std::vector<graph::Array> run_build(const plan::Build& build, const Target& target, std::vector<graph::Array> inputs) {
  std::optional<runtime::SharedLibrary> library;
  if (!target.is_gpu()) library = compile(build, target);
  std::vector<runtime::Code> code;
  code.reserve(build.sources.size());
  for (const codegen::Source& source : build.sources) {
    code.push_back({source.text, library ? library->find(source.entry) : nullptr});
  }
  const auto model =
      std::make_shared<runtime::Model>(library ? runtime::open_cpu(2) : plan::open_sim(), build.plan, code);
  plan::compute_weights(build,
                        [&](int64_t offset, std::span<const std::byte> bytes) { model->write_weights(offset, bytes); });

  runtime::Shapes shapes(build.plan);
  shapes.set_inputs(views_of(inputs));
  std::vector<graph::Array> outputs;
  for (const runtime::Port& port : build.plan.outputs) {
    std::ranges::fill(outputs.emplace_back(port.type, shapes.shape(port)).mutable_bytes(), std::byte{0xFF});
  }
  runtime::Context(model).run(views_of(inputs), views_of(outputs));
  return outputs;
}

}  // namespace weft::test
