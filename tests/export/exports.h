#pragma once

#include <gtest/gtest.h>

#include "export/package.h"
#include "runtime/sample_plan.h"
#include "support/error.h"
#include "support/process.h"

namespace weft::testing_export {

/// The output of a command that must succeed.
inline std::string output_of(const Command& command, const ProcessOptions& options = {}) {
  const ProcessResult result = run_process(command, {}, 0, options);
  EXPECT_TRUE(result.status.ok()) << quote_command(command) << "\n" << result.output << result.errors;
  return result.output;
}

/// The plan of sample_plan.h, with weights that count up from `first`.
inline plan::Build sample_build(const std::string& device = "cpu", double first = 0) {
  std::vector<double> weights(testing_runtime::max_rows * testing_runtime::columns);
  std::iota(weights.begin(), weights.end(), first);
  const char* kernel = R"(
    extern "C" void add_rows(void* const* globals, const long* symbols, void*, long begin, long end) {
      for (long i = begin * 4; i < end * 4 && i < symbols[0] * 4; ++i) {
        ((float*)globals[2])[i] = ((float*)globals[0])[i] + ((float*)globals[1])[i];
      }
    })";
  return {testing_runtime::sample_plan(device, device == "cpu" ? host_cpu().architecture : "sm_90"),
          {{kernel, "add_rows"}},
          {{0, graph::make_constant(graph::Array::of(DType::f32, {std::ssize(weights)}, weights))}}};
}

/// Does the work of both the front end and the worker. Kernels for `cuda` are the mock driver's.
inline std::vector<std::string> export_to(const std::string& folder, const std::string& name, const plan::Build& build,
                                          const Command& flags = {}, const exporting::Manifest& manifest = {}) {
  exporting::Package package(folder, name);
  const exporting::LibrarySource source = package.write_sources(build);
  const TemporaryFolder scratch;
  std::vector<std::string> kernels(build.sources.size(), "cubin0");
  for (size_t i = 0; i < kernels.size() && build.plan.device == "cpu"; ++i) {
    write_file(scratch / "kernel.cpp", build.sources[i].text);
    Command command = codegen::compiler_flags(host_cpu());
    command.insert(command.begin(), {"c++", "-c", "kernel.cpp"});
    command.insert(command.end(), flags.begin(), flags.end());
    output_of(command, {.folder = scratch.path()});
    kernels[i] = read_file(scratch / "kernel.o");
  }
  const exporting::Toolchain toolchain{.cache = join_path(parent_path(executable_path()), "runtimes"), .flags = flags};
  return package.commit(exporting::link_library(source, kernels, toolchain), manifest);
}

inline std::vector<graph::Array> run_export(const std::string& folder, const std::string& name,
                                            const graph::Array& input) {
  return exporting::run_library(join_path(folder, "lib" + name + ".so"), name, join_path(folder, name + ".weights"),
                                {input});
}

}  // namespace weft::testing_export
