#include "project/export.h"

#include "compiler/candidates.h"
#include "compiler/points.h"
#include "export/package.h"
#include "measure/generation.h"
#include "measure/parts.h"
#include "project/project.h"
#include "support/file.h"
#include "support/hash.h"
#include "tuner/packing.h"

namespace weft::project {
namespace {

/// With a variant for each point of the ranges.
plan::Build build_all_points(Session& session, const Compilation& compilation, const Document& document,
                             const Progress& progress) {
  if (compilation.import->decoder) return build_entries(session, compilation, document, progress);
  const std::vector<CompilationPtr> others = other_points(compilation, document.settings, document.decisions, progress);
  if (others.empty()) return build_model(compilation, document, progress);
  std::vector<TunedPoint> points = {{&compilation, document}};
  for (const CompilationPtr& other : others) {
    points.push_back({other.get(), document});
    points.back().document.results = session.recall(*other, document, progress);
  }
  share_packing(points);
  std::vector<plan::Build> builds;
  for (const TunedPoint& point : points) builds.push_back(build_model(*point.compilation, point.document, progress));
  return plan::merge(builds);
}

exporting::Manifest manifest_of(const Compilation& compilation, const Export& result) {
  const ModelFile& model = *compilation.import->model;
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

void require_passed(const Verification& check, const Data& data) {
  for (const OutputError& output : check.outputs) {
    if (output.passed) continue;
    const std::string cause =
        output.note.empty() ? fmt::format("its error is {:.1e}, and the limit is {:.1e}", output.error, output.limit)
                            : output.note;
    fail(ErrorKind::failed, "nothing was exported, since the library's output '{}' differs from {}: {}{}", output.name,
         check.reference, cause, data.random ? ". The inputs were random; give real ones with --data" : "");
  }
}

}  // namespace

Export export_library(Session& session, const Compilation& compilation, const Document& document,
                      const ExportOptions& options, const Progress& progress) {
  if (compilation.target.backend == Backend::sim) {
    fail(ErrorKind::invalid, "the simulator's kernels cannot be exported: choose the target cpu or cuda");
  }
  Export result{options.folder, options.name};
  if (result.name.empty()) result.name = exporting::library_name(file_stem(compilation.import->model->path));
  const Data data = options.data ? *options.data : random_data(*compilation.import);
  const std::vector<graph::Array> inputs = compilation.import->decoder ? measure::trial_inputs(*compilation.import)
                                                                       : ordered_inputs(compilation.graph, data.inputs);
  exporting::Package package(result.folder, result.name);

  client::Worker& compiler = session.parts().compiler_for(compilation.target, progress);
  const plan::Build build = build_all_points(session, compilation, document, progress);
  const exporting::LibrarySource source = package.write_sources(build, [&](double fraction) {
    progress.checkpoint();
    progress.report("Packing weights", fraction);
  });
  compilation.import->model->require_unchanged();
  const std::string library = compiler.link(build, source, progress);
  const client::LibraryRun trial =
      compiler.run_library(build, result.name, library, package.weights_path(), inputs, progress);
  if (trial.absence.empty()) {
    result.check =
        compilation.import->decoder
            ? check_trial(session, compilation, document, trial.outputs, options.tolerance, progress)
            : check_outputs(session, compilation, document, data, trial.outputs, options.tolerance, progress);
    require_passed(*result.check, data);
  } else {
    result.note = "not run: " + trial.absence;
  }

  progress.checkpoint();
  const exporting::Manifest manifest = manifest_of(compilation, result);
  compilation.import->model->require_unchanged();
  result.files = package.commit(library, manifest);
  for (const std::string& file : result.files) result.bytes += file_status(join_path(result.folder, file)).size;
  return result;
}

std::string compile_candidate(Session& session, const Compilation& compilation, KernelId id, const Schedule& schedule,
                              const Progress& progress, MachineCode form) {
  const ModelKernel& kernel = compilation.kernels[id];
  const Target& target = compilation.target;
  if (target.backend == Backend::sim)
    fail(ErrorKind::invalid, "the simulator has no machine code: choose the target cuda");
  if (form == MachineCode::ptx && !target.is_gpu()) fail(ErrorKind::invalid, "only a GPU's kernels have PTX");
  const protocol::Listing listing = form == MachineCode::binary ? protocol::Listing::none
                                    : form == MachineCode::ptx ? protocol::Listing::ptx : protocol::Listing::assembly;
  schedule::Program program = schedule::lower(kernel.workload, require_candidate(compilation, kernel, schedule), target,
                                              compilation.registry, schedule::Weights::on_device);
  program.setup.clear();
  const plan::Build build = plan::build_alone(kernel.workload, program, target);
  const std::vector<std::string> binaries = session.parts().compiler_for(target, progress).binaries(build, progress, listing);
  if (binaries.empty()) fail(ErrorKind::invalid, "{} has nothing to compute, and so no machine code", kernel.name);
  return binaries.back();  // Any earlier kernels only prepare this one's operands.
}

}  // namespace weft::project
