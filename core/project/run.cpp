// Running, timing and exporting a whole model.

#include <ctime>
#include <unordered_map>

#include "export/package.h"
#include "project/candidates.h"
#include "project/parts.h"
#include "project/points.h"
#include "support/file.h"
#include "support/hash.h"

namespace weft::project {
namespace {

std::string time_of_day() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%d %H:%M:%S", &local)};
}

plan::Build build_model(const Compilation& compilation, const Document& document, const Progress& progress) {
  progress.report("Generating kernels");
  plan::Build build = build_plan(compilation, document, compilation.graph, compilation.partition);
  progress.checkpoint();
  return build;
}

/// With a variant for each point of the ranges.
plan::Build build_all_points(Session& session, const Compilation& compilation, const Document& document,
                             const Progress& progress) {
  const std::vector<CompilationPtr> others = other_points(compilation, document, progress);
  if (others.empty()) return build_model(compilation, document, progress);
  std::vector<TunedPoint> points = {{&compilation, document}};
  for (const CompilationPtr& other : others) {
    points.push_back({other.get(), document});
    points.back().document.results = session.recall(*other, document);
  }
  share_packing(points);
  std::vector<plan::Build> builds;
  for (const TunedPoint& point : points) builds.push_back(build_model(*point.compilation, point.document, progress));
  return plan::merge(builds);
}

exporting::Manifest manifest_of(const Compilation& compilation, const Export& result) {
  const Model& model = *compilation.import->model;
  exporting::Manifest manifest{.model_hash = model.hash, .reference = result.note};
  Hasher data;
  for (const std::string& file : model.onnx.data_files) data.add(map_file(file).bytes());
  if (!model.onnx.data_files.empty()) manifest.data_hash = data.digest();
  manifest.options = {{"precision", std::string(name_of(compilation.precision))},
                      {"architecture", compilation.target.architecture}};
  for (const onnx::BoundDimension& dimension : compilation.import->onnx.dimensions) {
    manifest.options["dim " + dimension.name] = to_string(dimension.extent);
  }
  if (result.check) {
    manifest.error = result.check->error();
    manifest.reference = result.check->reference;
  }
  return manifest;
}

void require_passed(const Verification& check) {
  for (const OutputError& output : check.outputs) {
    if (output.passed) continue;
    const std::string cause =
        output.note.empty() ? fmt::format("its error is {:.1e}, and the limit is {:.1e}", output.error, output.limit)
                            : output.note;
    fail(ErrorKind::failed, "nothing was exported, since the library's output '{}' differs from {}: {}", output.name,
         check.reference, cause);
  }
}

}  // namespace

plan::Build build_plan(const Compilation& compilation, const Document& document, const graph::Graph& graph,
                       const fusion::Partition& partition) {
  std::unordered_map<std::string_view, KernelId> ids;
  for (KernelId id = 0; id < std::ssize(compilation.kernels); ++id) ids[compilation.kernels[id].workload.key] = id;
  return plan::build(
      graph, partition, compilation.target, compilation.registry, [&](const schedule::Workload& workload) {
        const auto id = ids.find(workload.key);
        if (id == ids.end()) return schedule::reference_candidate(workload, compilation.target);
        return candidate_of(compilation.kernels[id->second], choice_of(compilation, document, id->second).schedule);
      });
}

std::vector<graph::Array> run(Session& session, const Compilation& compilation, const Document& document,
                              const Tensors& inputs, const Progress& progress) {
  const std::vector<graph::Array> ordered = ordered_inputs(compilation.graph, inputs);
  worker::Worker& runner = session.parts().runner_for(compilation.target, progress);
  worker::Model model(build_model(compilation, document, progress));
  return runner.run(model, ordered, progress);
}

Run bench(Session& session, const Compilation& compilation, const Document& document, const Progress& progress) {
  if (compilation.target.backend == Backend::sim) fail(ErrorKind::invalid, "the simulator measures no times");
  worker::Worker& runner = session.parts().runner_for(compilation.target, progress);
  worker::Model model(build_model(compilation, document, progress));
  const worker::Benchmark times =
      runner.benchmark(model, ordered_inputs(compilation.graph, random_data(*compilation.import).inputs), progress);

  Run run{.label = time_of_day(),
          .device = device_label(compilation.target),
          .description = describe(compilation),
          .median_us = times.median,
          .p99_us = times.p99,
          .memory_bytes = model.build.plan.weight_bytes + model.build.plan.arena_bytes};
  for (fusion::GroupId group = 0; group < std::ssize(compilation.kernel_of); ++group) {
    const KernelId id = compilation.kernel_of[group];
    run.kernels.push_back({compilation.kernels[id].name, node_names(compilation, group),
                           to_string(choice_of(compilation, document, id).schedule)});
  }
  for (size_t launch = 0; launch < times.launches.size(); ++launch) {
    run.kernels.at(times.groups[launch]).us += times.launches[launch];
  }
  return run;
}

Export export_library(Session& session, const Compilation& compilation, const Document& document,
                      const ExportOptions& options, const Progress& progress) {
  if (compilation.target.backend == Backend::sim) {
    fail(ErrorKind::invalid, "the simulator's kernels cannot be exported: choose the target cpu or cuda");
  }
  Export result{options.folder, options.name};
  if (result.name.empty()) result.name = exporting::library_name(file_stem(compilation.import->model->path));
  const Data data = options.data ? *options.data : random_data(*compilation.import);
  const std::vector<graph::Array> inputs = ordered_inputs(compilation.graph, data.inputs);
  exporting::Package package(result.folder, result.name);

  worker::Worker& compiler = session.parts().compiler_for(compilation.target, progress);
  const plan::Build build = build_all_points(session, compilation, document, progress);
  const exporting::LibrarySource source = package.write_sources(build, [&](double fraction) {
    progress.checkpoint();
    progress.report("Packing weights", fraction);
  });
  const std::string library = compiler.link(build, source, progress);
  const worker::LibraryRun trial =
      compiler.run_library(build, result.name, library, package.weights_path(), inputs, progress);
  if (trial.absence.empty()) {
    result.check = check_outputs(session, compilation, document, data, trial.outputs, options.tolerance, progress);
    require_passed(*result.check);
  } else {
    result.note = "not run: " + trial.absence;
  }

  progress.checkpoint();
  result.files = package.commit(library, manifest_of(compilation, result));
  for (const std::string& file : result.files) result.bytes += file_status(join_path(result.folder, file)).size;
  return result;
}

std::string compile_candidate(Session& session, const Compilation& compilation, KernelId id, const Schedule& schedule,
                              const Progress& progress) {
  const Kernel& kernel = compilation.kernels[id];
  const Target& target = compilation.target;
  if (target.backend == Backend::sim)
    fail(ErrorKind::invalid, "the simulator has no machine code: choose the target cuda");
  schedule::Program program = schedule::lower(kernel.workload, require_candidate(compilation, kernel, schedule), target,
                                              compilation.registry, schedule::Weights::on_device);
  program.setup.clear();
  const plan::Build build = plan::build_alone(kernel.workload, program, target);
  const std::vector<std::string> binaries = session.parts().compiler_for(target, progress).binaries(build, progress);
  if (binaries.empty()) fail(ErrorKind::invalid, "{} has nothing to compute, and so no machine code", kernel.name);
  return binaries.back();  // Any earlier kernels only prepare this one's operands.
}

}  // namespace weft::project
